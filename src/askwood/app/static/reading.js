// The questions that an ambiguous file asks, and the form of all reading options.

import { createElement, createField, createSelect } from "./ui.js";

const DETECTED = ["", "As detected"];
const OPTIONS = {
  sheet: ["Sheet"],
  header_row: ["Row of column names", null, "0 if there is none"],
  decimal: ["Decimal mark", [DETECTED, [".", "Point: 1.5"], [",", "Comma: 1,5"]]],
  dates: ["Date order", [DETECTED, ["dmy", "Day, month, year"], ["mdy", "Month, day, year"], ["ymd", "Year, month, day"]]],
  separator: ["Separator", [DETECTED, [",", "Comma"], [";", "Semicolon"], ["tab", "Tab"], ["|", "Bar"]]],
  encoding: ["Text encoding", null, "Such as utf-8 or cp1252"],
  missing_codes: ["Codes for a blank", null, "Such as -9,-99, or none"],
};

/** `saveOptions({ options, ambiguity })` posts a change and renders the result. */
export function createReadingMessages({ problem, notices, answered, reading }, saveOptions) {
  const messages = problem ? [problem] : notices;
  const ambiguities = { ...answered };
  for (const { ambiguity } of messages) if (ambiguity) ambiguities[ambiguity.parameter] ??= ambiguity;

  function createQuestion(ambiguity) {
    const { parameter, question, choices } = ambiguity;
    const selected = reading[parameter] ?? ambiguity.default;
    const createChoice = ([value, label], index) => {
      const options = { [parameter]: value === ambiguity.default ? null : value };
      const attributes = { id: `choice-${parameter}-${index}`, "aria-pressed": String(value === selected) };
      return createElement("button", { ...attributes, click: () => saveOptions({ options, ambiguity }) }, label);
    };
    return createElement(
      "div",
      { class: parameter in reading ? "note question answered" : "note question", role: "group", "aria-label": question },
      createElement("strong", {}, question),
      createElement("div", { class: "row" }, Object.entries(choices).map(createChoice)),
    );
  }

  const createNote = ({ text }) => createElement("p", { class: "note", role: problem && "alert" }, text);
  return [Object.values(ambiguities).map(createQuestion), messages.filter(({ ambiguity }) => !ambiguity).map(createNote)];
}

export function createReadingForm({ problem, reading }, saveOptions, excludedNames = []) {
  const names = Object.keys(OPTIONS).filter((name) => !excludedNames.includes(name));

  function createOptionField(name) {
    const [label, choices, hint] = OPTIONS[name];
    const number = name === "header_row" && { type: "number", min: 0 };
    const control = choices
      ? createSelect({ name }, choices, reading[name])
      : createElement("input", { name, value: reading[name], placeholder: DETECTED[1], ...number });
    return createField(label, control, hint);
  }

  function submitForm(event) {
    event.preventDefault();
    const getValue = (control) => (control.type === "number" ? control.valueAsNumber : control.value);
    const controls = names.map((name) => event.target.elements[name]);
    const options = Object.fromEntries(controls.map((control) => [control.name, control.value ? getValue(control) : null]));
    return saveOptions({ options });
  }

  return createElement(
    "details",
    { open: Boolean(problem && !problem.ambiguity) },
    createElement("summary", { id: "reading-summary" }, "Change how the file is read"),
    createElement(
      "form",
      { class: "card", submit: submitForm },
      createElement("div", { class: "grid" }, names.map(createOptionField)),
      createElement("button", {}, "Read it again"),
    ),
  );
}
