// The training and validation scores with their chart, and the final score.

import { createElement, createSvgElement, formatCount } from "../ui.js";

const CHART = { width: 260, height: 160, left: 46, right: 250, top: 10, bottom: 122 };
const MAX_TICK_COUNT = 6;

function createChart(history, series) {
  const points = series.flatMap((name) => history.map((entry) => ({ value: entry[name], text: entry[`${name}_text`] })));
  points.sort((first, second) => first.value - second.value);
  const [low, high] = [points[0], points.at(-1)];
  const getX = (index) => CHART.left + 8 + ((CHART.right - CHART.left - 8) * index) / Math.max(history.length - 1, 3);
  const getY = (value) => CHART.bottom - (CHART.bottom - CHART.top) * (high.value > low.value ? (value - low.value) / (high.value - low.value) : 0.5);
  const createText = (x, y, anchor, text) => createSvgElement("text", { x, y, "text-anchor": anchor }, text);
  const createGridLine = ({ value, text }) => [
    createSvgElement("line", { x1: CHART.left, x2: CHART.right, y1: getY(value), y2: getY(value) }),
    createText(CHART.left - 4, getY(value) + 4, "end", text),
  ];
  const createSeries = (name) => createSvgElement(
    "g",
    { class: name },
    createSvgElement("polyline", { points: history.map((entry, index) => `${getX(index)},${getY(entry[name])}`).join(" ") }),
    history.map((entry, index) => createSvgElement("circle", { cx: getX(index), cy: getY(entry[name]), r: index === history.length - 1 ? 4.5 : 2.5 })),
  );
  const tickStep = Math.ceil(history.length / MAX_TICK_COUNT);
  const createTick = (entry, index) => (history.length - 1 - index) % tickStep === 0 && createText(getX(index), CHART.bottom + 19, "middle", entry.leaf_count);
  const summary = series.map((name) => `${name} from ${history[0][`${name}_text`]} to ${history.at(-1)[`${name}_text`]}`).join(", ");
  return createSvgElement(
    "svg",
    { class: "tree-chart", viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": `Scores after each edit: ${summary}` },
    createGridLine(low),
    high.text !== low.text && createGridLine(high),
    series.map(createSeries),
    history.map(createTick),
    createText((CHART.left + CHART.right) / 2, CHART.height - 3, "middle", "leaves after each edit"),
  );
}

/** Return the best earlier tree that is smaller, worse in training and better in validation. */
function findBetterSmallerTree({ history, higher_is_better: higherIsBetter }) {
  const sign = higherIsBetter ? 1 : -1;
  const current = history.at(-1);
  return history
    .filter((entry) => entry.leaf_count < current.leaf_count && sign * (current.training - entry.training) > 0)
    .filter((entry) => sign * (entry.validation - current.validation) > 0 && entry.validation_text !== current.validation_text)
    .sort((first, second) => sign * (second.validation - first.validation))[0];
}

const describeMetric = ({ metric, title }) => (metric === "rmse" ? "typical error (RMSE)" : title);

export function createScorePanel({ scores, row_counts: rowCounts }) {
  const current = scores.history.at(-1);
  const series = rowCounts.validation ? ["training", "validation"] : ["training"];
  const createFigure = (name) => createElement(
    "p",
    { class: name },
    createElement("span", { class: "tree-series" }, name === "training" ? "Training" : "Validation"),
    createElement("strong", { id: `tree-${name}-score` }, current[`${name}_text`]),
    createElement("span", { class: "small muted" }, formatCount(rowCounts[name], "row")),
  );
  const better = rowCounts.validation > 0 && findBetterSmallerTree(scores);
  const explanation = rowCounts.validation
    ? "The tree is built from the training rows. The validation rows show how it does on others."
    : "The table is too small to keep rows aside, so this does not show how the tree does on new rows.";
  return [
    createElement(
      "div",
      {},
      createElement("h2", {}, "Scores"),
      createElement("p", { class: "small muted" }, `By ${describeMetric(scores)}: ${scores.higher_is_better ? "higher" : "lower"} is better.`),
      createElement("div", { class: "tree-figures" }, series.map(createFigure)),
    ),
    createChart(scores.history, series),
    better
      ? createElement(
        "p",
        { class: "note small" },
        createElement("strong", {}, "A sign of overfitting. "),
        `With ${formatCount(better.leaf_count, "leaf", "leaves")}, the validation score was better: ${better.validation_text}. The extra questions fit the training rows, but not other rows.`,
      )
      : createElement("p", { class: "small muted" }, explanation),
  ];
}

function describeBias({ tested_tree_count: testedCount }) {
  return testedCount > 1
    ? `You have tested ${testedCount} trees on these rows. After the first, your choices can fit the test rows too, so this score may be too good. It is not saved with the model.`
    : "The rows were divided anew after you began, so you may have seen some of these test rows. This score may be too good, and is not saved with the model.";
}

export function createFinalScore(view, evaluateTree) {
  const { final, row_counts: { test: testCount } } = view;
  const heading = createElement("h2", {}, "Final score");
  const createText = (text, className) => createElement("p", { class: className }, text);
  const notes = view.notes.map((note) => createText(note, "small muted"));
  if (testCount === 0) return [heading, createText("There is none, since every row of this small table is used to build the tree.", "muted"), notes];
  const rows = formatCount(testCount, "test row");
  if (final === null) {
    return [
      heading,
      view.tested_tree_count
        ? createText("The tree has changed since you saw a final score. You can test it again, but the new score may be too good.", "note")
        : createText(`${rows} were kept out of everything above. They give a fair score only once, so finish the tree first.`),
      createText(createElement("button", { id: "tree-final", class: "primary", click: evaluateTree }, view.tested_tree_count ? "Test again" : "Show the final score")),
      notes,
    ];
  }
  const guess = view.classes.length ? "the most common answer" : "the average";
  return [
    heading,
    createElement(
      "div",
      { id: "tree-final", tabindex: -1 },
      createText(final.score, "figure"),
      createText(
        `That is its ${describeMetric(view.scores)} on ${rows}. On ${view.population} it is likely ${final.low} to ${final.high}. ` +
        `Always guessing ${guess} gives ${final.baseline}, so the tree ${final.beats_baseline ? "beats" : "does not clearly beat"} guessing.`,
      ),
      !final.is_unbiased && createText(describeBias(view), "note"),
    ),
    notes,
  ];
}
