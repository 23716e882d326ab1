// Screen 5: change the answers of one case, and predict the rows of a second file.

import { uploadFile } from "../api.js";
import { createBars } from "../charts.js";
import { createFilePicker } from "../files.js";
import { coalesceCalls, createSourceChoice, renderLearnFirst } from "../learned.js";
import { createReadingForm, createReadingMessages } from "../reading.js";
import {
  catchErrors, createElement, createField, createHeading, createNextLink, createNotices,
  createReproduction, createSelect, createTable, formatCount, setChildren, showError,
} from "../ui.js";

const TITLE = "Try it";
const VISIBLE_INPUT_COUNT = 6;
const MAX_SELECT_OPTIONS = 500;

export async function render(container, { api, getLink }) {
  const { inputs, case: values, target_title: targetTitle, ...state } = await api.get("predict/state");
  if (!state.source) return renderLearnFirst(container, TITLE, state, getLink);
  const outcome = createElement("div", { id: "outcome", "aria-live": "polite" }, "Working it out…");
  const details = createElement("div");
  const reproduction = createElement("div");
  const secondFile = createElement("div");

  const updatePrediction = coalesceCalls(async () => {
    outcome.classList.add("pending");
    const explanation = await api.post("predict/case", { case: values });
    outcome.classList.remove("pending");
    showError("");
    setChildren(outcome, describeOutcome(explanation));
    setChildren(details, describeReasons(explanation), createNotices(explanation.notices));
    setChildren(reproduction, createReproduction(explanation.reproduction));
  });
  const fields = inputs.map((input) =>
    createInputField(input, values[input.name], (value) => {
      values[input.name] = value;
      return updatePrediction();
    }),
  );
  const otherFields = fields.slice(VISIBLE_INPUT_COUNT);

  function renderSecondFile(file) {
    const saveOptions = async (body) => renderSecondFile(await api.post("predict/reading", body));
    const removeFile = async () => {
      renderSecondFile(await api.post("predict/remove-file"));
      secondFile.querySelector("button").focus();
    };
    async function useFile(upload) {
      renderSecondFile(await uploadFile(api.getUrl("predict/file"), upload));
      secondFile.querySelector("h3").focus();
    }
    if (!file.name) {
      const hint = "It needs the columns that are asked for above. You get it back with a prediction for each row.";
      return setChildren(secondFile, createFilePicker("Choose a file to predict", hint, useFile));
    }
    const download = createElement("a", { class: "button primary", href: api.getUrl("predict/download"), download: true }, "Download the predictions");
    setChildren(
      secondFile,
      createElement(
        "div",
        { class: "card" },
        createElement("h3", { tabindex: -1 }, file.name, !file.problem && `: ${formatCount(file.row_count, "row")}`),
        createReadingMessages(file, saveOptions),
        !file.problem && createTable("First predictions", file.column_names, file.first_rows),
        createElement("p", { class: "row" }, !file.problem && download, createElement("button", { click: removeFile }, "Use another file")),
        createReadingForm(file, saveOptions, ["missing_codes"]),
        !file.problem && createReproduction(file.reproduction),
      ),
    );
  }

  setChildren(
    container,
    createHeading(TITLE, "Change an answer, and see the prediction and its reasons move."),
    createSourceChoice(state, (source) => api.post("predict/source", { source }).then(() => render(container, { api, getLink }))),
    createElement(
      "div",
      { class: "two-panes" },
      createElement(
        "section",
        { class: "card" },
        createElement("h2", {}, "Answers"),
        !fields.length && createElement("p", {}, "No column helped to predict this, so every case gets the same prediction."),
        fields.slice(0, VISIBLE_INPUT_COUNT),
        otherFields.length > 0 &&
          createElement("details", {}, createElement("summary", {}, `${formatCount(otherFields.length, "more answer")}, of less importance`), otherFields),
      ),
      createElement("section", { class: "card sticky" }, createElement("h2", {}, targetTitle), outcome, details),
    ),
    reproduction,
    createElement("h2", {}, "Predict a whole file"),
    secondFile,
    createNextLink(getLink("quiz"), "Next: make the quiz"),
  );
  catchErrors(updatePrediction)();
  api.get("predict/predictions").then(renderSecondFile, (error) => showError(error.message));
}

function describeOutcome({ prediction, probabilities, interval }) {
  return [
    createElement("p", { class: "figure" }, prediction),
    interval && createElement("p", {}, `Likely between ${interval[0]} and ${interval[1]}. Such a range holds the true value ${interval[2]} of the time.`),
    probabilities.length > 0 && createBars(probabilities),
  ];
}

function describeReasons({ prediction, probabilities, reasons }) {
  const largest = Math.max(...reasons.map(([, effect]) => Math.abs(effect)));
  function createReason([text, effect, amount]) {
    let direction = amount;
    if (probabilities.length) direction = `${effect > 0 ? "points to" : "points away from"} “${prediction}”`;
    if (probabilities.length === 2 && effect < 0) direction = `points to “${probabilities.find(([label]) => label !== prediction)[0]}”`;
    const bar = createElement("span", { style: { width: `${(100 * Math.abs(effect)) / largest}%` } });
    return createElement(
      "li",
      { class: effect < 0 && "against" },
      createElement("span", {}, text),
      createElement("span", { class: "small muted" }, direction),
      createElement("span", { class: "bar" }, bar),
    );
  }
  return reasons.length > 0 && [createElement("h3", {}, "Why"), createElement("ul", { class: "reasons" }, reasons.map(createReason))];
}

/** An empty control gives null, which is a missing value. */
function createInputField({ title, kind, unit, levels, labels, low, high }, value, setValue) {
  if (kind === "multi-select") {
    const updateOptions = () => setValue(levels.filter((_, index) => boxes[index].checked));
    const boxes = levels.map((level) => createElement("input", { type: "checkbox", checked: Boolean(value?.includes(level)), change: updateOptions }));
    return createElement("fieldset", {}, createElement("legend", {}, title), boxes.map((box, index) => createField(labels[index], box)));
  }
  if (levels.length && levels.length <= MAX_SELECT_OPTIONS) {
    const change = (event) => setValue(levels[event.target.value] ?? null);
    const options = [["", "(blank)"], ...labels.map((label, index) => [index, label])];
    return createField(title, createSelect({ change }, options, levels.indexOf(value)));
  }
  if (kind === "text") {
    const input = (event) => setValue(event.target.value || null);
    return createField(title, createElement("textarea", { rows: 3, placeholder: "(blank)", input }, value));
  }
  if (levels.length || kind === "date") {
    const change = (event) => setValue(event.target.value || null);
    return createField(title, createElement("input", { type: kind === "date" ? "date" : "text", value, change }));
  }
  const step = kind === "whole number" ? 1 : "any";
  const number = createElement("input", { type: "number", step, value, placeholder: "(blank)", input: () => setNumber(number, slider) });
  const slider = createElement("input", { type: "range", min: low, max: high, step, value, "aria-label": `${title}, slider`, input: () => setNumber(slider, number) });

  function setNumber(source, copy) {
    let number = Number.isFinite(source.valueAsNumber) ? source.valueAsNumber : null;
    if (source === slider && step === "any") {
      const decimals = 2 - Math.floor(Math.log10(high - low));
      number = Number(number.toFixed(Math.min(Math.max(decimals, 0), 100)));
    }
    copy.value = number ?? "";
    return setValue(number);
  }
  const field = createField(unit === "%" ? `${title} (0.5 is 50%)` : unit ? `${title} (${unit})` : title, number);
  field.classList.add("with-slider");
  if (low !== null && high > low) field.append(slider);
  return field;
}
