// The controls that change the selected node's split: threshold, categories and side of blanks.

import { createElement, createField, createSelect, createSvgElement, formatCount, setChildren } from "../ui.js";

const CURVE_HEIGHT = 40;

/** `adjustSplit(values, amend)` sends an edit, and resolves once the view is updated. */
export function createSplitControls(adjustSplit) {
  let view;
  let thresholds = [];
  let pendingThreshold;
  let isSending = false;
  let hasMoved = false; // since the slider took focus: all its moves are then one step to undo
  let movedScript;

  // The slider is never replaced, since that would end a drag.
  const slider = createElement("input", {
    id: "tree-threshold",
    type: "range",
    min: 0,
    input: moveThreshold,
    blur: () => { hasMoved = false; },
    pointerdown: () => { hasMoved = false; },
  });
  const sliderLabel = createElement("label", { for: slider.id });
  const curve = createSvgElement("svg", { class: "tree-curve", preserveAspectRatio: "none", "aria-hidden": "true" });
  const hint = createElement("span", { class: "small muted" }, "The curve shows the gain at each threshold.");
  const sliderField = createElement("div", { class: "tree-slider" }, sliderLabel, curve, slider, hint);
  const fields = createElement("div", { class: "tree-fields" });
  const element = createElement("div", { class: "tree-controls" }, sliderField, fields);

  /** Keep one request in flight, and then send only the latest position. */
  async function moveThreshold() {
    pendingThreshold = thresholds[slider.valueAsNumber].threshold;
    if (isSending) return;
    isSending = true;
    try {
      while (pendingThreshold !== undefined) {
        const threshold = pendingThreshold;
        pendingThreshold = undefined;
        await adjustSplit({ threshold }, hasMoved && movedScript === view.reproduction.python);
        hasMoved = true;
        movedScript = view.reproduction.python;
      }
    } finally {
      isSending = false;
      pendingThreshold = undefined;
    }
  }

  /** If the server refuses `values`, show the unchanged split again. */
  const submitValues = (values) => adjustSplit(values).catch((error) => {
    drawControls();
    throw error;
  });

  function drawSlider({ subject, left, gain_text: gain }) {
    const distances = thresholds.map((entry) => Math.abs(entry.left_count - left.row_count));
    const index = distances.indexOf(Math.min(...distances));
    slider.max = thresholds.length - 1;
    if (pendingThreshold === undefined) slider.value = index;
    slider.ariaValueText = `${left.text}: ${formatCount(left.row_count, "row")} go left, gain ${gain}`;
    setChildren(sliderLabel, `Move the threshold of “${subject}”: `, createElement("strong", {}, left.text));
    const maxGain = Math.max(...thresholds.map((entry) => entry.gain)) || 1;
    const points = thresholds.map((entry, x) => `${x},${CURVE_HEIGHT - ((CURVE_HEIGHT - 2) * entry.gain) / maxGain}`);
    curve.setAttribute("viewBox", `0 0 ${slider.max} ${CURVE_HEIGHT}`);
    setChildren(
      curve,
      createSvgElement("polygon", { points: `0,${CURVE_HEIGHT} ${points.join(" ")} ${slider.max},${CURVE_HEIGHT}` }),
      createSvgElement("polyline", { points: points.join(" ") }),
      createSvgElement("line", { x1: index, x2: index, y1: 0, y2: CURVE_HEIGHT }),
    );
  }

  function createCategoryField({ subject, categories, arguments: { categories: selected } }) {
    const createCheckbox = ({ label, row_count: rowCount }, index) => {
      const toggleCategory = ({ target }) => submitValues({
        categories: target.checked ? [...selected, label] : selected.filter((other) => other !== label),
      });
      const checkbox = createElement("input", { id: `tree-category-${index}`, type: "checkbox", checked: selected.includes(label), change: toggleCategory });
      return createElement("label", {}, checkbox, label, createElement("span", { class: "small muted" }, `(${rowCount.toLocaleString("en")})`));
    };
    return createElement(
      "fieldset",
      { class: "tree-categories" },
      createElement("legend", {}, `Answers to “${subject}” that go left`),
      createElement("div", {}, categories.map(createCheckbox)),
    );
  }

  function drawControls() {
    const { split } = view;
    thresholds = split?.thresholds ?? [];
    sliderField.hidden = thresholds.length < 2;
    if (!sliderField.hidden) drawSlider(split);
    const createExactField = () => createField("Exact threshold", createElement("input", {
      id: "tree-exact-threshold",
      type: "number",
      step: "any",
      value: Number(split.arguments.threshold.toPrecision(15)),
      change: ({ target }) => (target.value === "" ? drawControls() : submitValues({ threshold: target.valueAsNumber })),
    }));
    const createMissingField = () => createField("Blanks go", createSelect(
      { id: "tree-missing", change: ({ target }) => submitValues({ missing: target.value }) },
      [["left", "left"], ["right", "right"]],
      split.arguments.missing,
    ));
    const scrollTop = fields.querySelector(".tree-categories > div")?.scrollTop;
    setChildren(
      fields,
      split?.categories && createCategoryField(split),
      split?.is_number && createExactField(),
      split?.has_blanks && split.arguments.missing !== "only" && createMissingField(),
    );
    fields.querySelector(".tree-categories > div")?.scrollTo(0, scrollTop ?? 0);
    element.hidden = sliderField.hidden && !fields.firstChild;
  }

  return {
    element,
    update(nextView) {
      view = nextView;
      drawControls();
    },
  };
}
