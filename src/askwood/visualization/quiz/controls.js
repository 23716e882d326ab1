// A control factory takes a column, an `onAnswer` callback and the previous answer, if any.
// An answer is { value, text }. `value` is the encoded value, NaN for missing, null for "don't know",
// or the indices of the selected options. `text` is its display form.
const MAX_CHOICES_WITHOUT_SEARCH = 12;
const MAX_SHORT_LABEL_LENGTH = 12;
const MAX_THRESHOLD_RATIO = 10;
const RANGE_MARGIN = 0.25; // fraction of the usual range by which a value may exceed it unconfirmed

function createChoiceButton(answer, onAnswer, previous, label = answer.text) {
  const isSelected = previous?.text === answer.text && Object.is(previous.value, answer.value);
  const attributes = { type: "button", dir: "auto", "data-value": answer.value, click: () => onAnswer(answer) };
  return createElement("button", { ...attributes, "aria-pressed": isSelected ? "true" : undefined }, label);
}

function createEndLabels(ends) {
  const labels = ends?.map((end) => createElement("span", { dir: "auto" }, end));
  return labels && createElement("p", { class: "ends", "aria-hidden": "true" }, labels);
}

/** Two large buttons. `answers` is [no, yes]. */
function createButtonPair(answers, onAnswer, previous) {
  const buttons = answers.toReversed().map((answer) => createChoiceButton(answer, onAnswer, previous));
  return createElement("div", { class: "choices pair" }, buttons);
}

/** A row of numbers. Typing a digit presses its button, with 0 for 10. */
function createRatingControl({ steps, ends, rated }, onAnswer, previous) {
  if (!ends && String(steps) === "0,1") {
    const answers = ["no", "yes"].map((key, value) => ({ value, text: `${formatMessage(key)} (${value})` }));
    return createButtonPair(answers, onAnswer, previous);
  }
  ends ??= rated ? [formatMessage("low"), formatMessage("high")] : null;
  const buttons = steps.map((value, index) => {
    const text = rated ? `${value} / ${steps.at(-1)}` : String(value);
    const button = createChoiceButton({ value, text }, onAnswer, previous, String(value));
    const endLabel = ends?.[[0, steps.length - 1].indexOf(index)];
    if (endLabel) button.setAttribute("aria-label", `${value}, ${endLabel}`);
    if (value >= 0 && value <= (steps[0] ? 10 : 9)) button.ariaKeyShortcuts = String(value % 10);
    button.style.setProperty("--strength", index / Math.max(steps.length - 1, 1));
    return button;
  });
  const narrowStepCount = steps.length > 7 ? Math.ceil(steps.length / 2) : steps.length;
  const style = `--steps: ${steps.length}; --narrow-steps: ${narrowStepCount}`;
  const className = narrowStepCount < steps.length ? "rating wraps" : "rating";
  return createElement("div", { class: className, style }, buttons, createEndLabels(ends));
}

/** Short labels fit two to a row, even on a phone. */
function createChoiceList(labels, choices) {
  const isShort = labels.length > 4 && labels.every((label) => label.length <= MAX_SHORT_LABEL_LENGTH);
  return createElement("div", { class: isShort ? "choices short" : "choices" }, choices);
}

function getLabelledAnswers({ labels }) {
  return labels.map((text, value) => ({ value, text }));
}

function createScaleControl(column, onAnswer, previous) {
  const answers = getLabelledAnswers(column), lastIndex = column.stepCount - 1;
  if (answers.length > MAX_CHOICES_WITHOUT_SEARCH) return createSearchList(answers, [], onAnswer, previous);
  const buttons = answers.map((answer, index) => {
    const endLabel = column.ends?.[[0, lastIndex].indexOf(index)];
    const label = endLabel ? `${answer.text} – ${endLabel}` : answer.text;
    const button = createChoiceButton(answer, onAnswer, previous, label);
    const isStep = index <= lastIndex; // later answers, such as "Not sure", are off the scale
    button.style.setProperty("--strength", isStep ? index / Math.max(lastIndex, 1) : 0);
    return button;
  });
  return createElement("div", { class: "choices ordered" }, buttons);
}

function createYesNoControl(column, onAnswer, previous) {
  const answers = getLabelledAnswers(column).map(({ value, text }) => {
    const isTranslatable = /^(y|n|yes|no|true|false)$/i.test(text);
    return { value, text: isTranslatable ? formatMessage(value ? "yes" : "no") : text };
  });
  return createButtonPair(answers, onAnswer, previous);
}

function createCategoryControl(column, onAnswer, previous) {
  const other = { value: NaN, text: formatMessage("something_else") }, answers = getLabelledAnswers(column);
  if (answers.length > MAX_CHOICES_WITHOUT_SEARCH) {
    const { shares } = column.features[0];
    return createSearchList(answers.sort((a, b) => shares[b.value] - shares[a.value]), [other], onAnswer, previous);
  }
  const buttons = [...answers, other].map((answer) => createChoiceButton(answer, onAnswer, previous));
  return createChoiceList(column.labels, buttons);
}

/** A search box that lists the first few matching `answers`, followed by `pinnedAnswers`. */
function createSearchList(answers, pinnedAnswers, onAnswer, previous) {
  const normalize = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
  const entries = answers.map((answer) => ({ answer, key: normalize(answer.text) }));
  const list = createElement("div", { class: "choices" });
  const status = createElement("p", { class: "muted small", role: "status" });
  let matches;
  const updateMatches = () => {
    const query = normalize(input.value), getRank = ({ key }) => (key === query) + key.startsWith(query);
    matches = entries.filter(({ key }) => key.includes(query)).sort((a, b) => getRank(b) - getRank(a));
    const visible = matches.slice(0, MAX_CHOICES_WITHOUT_SEARCH - 1).map(({ answer }) => answer);
    list.replaceChildren(
      ...[...visible, ...pinnedAnswers].map((answer) => createChoiceButton(answer, onAnswer, previous)),
    );
    const hiddenCount = matches.length - visible.length;
    status.textContent = hiddenCount ? formatMessage("more_choices", { count: formatNumber(hiddenCount) }) : "";
  };
  const keydown = ({ key, isComposing }) => {
    if (key === "Enter" && !isComposing && input.value && matches.length) onAnswer(matches[0].answer);
  };
  const labels = { "aria-label": formatMessage("search"), placeholder: formatMessage("search") };
  const input = createElement("input", { type: "search", autocomplete: "off", ...labels, input: updateMatches, keydown });
  if (Number.isInteger(previous?.value)) input.value = previous.text;
  updateMatches();
  return createElement("div", { class: "stack" }, input, list, status);
}

/** `fields` followed by a Next button. */
function createForm(onSubmit, ...fields) {
  const submit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  const nextButton = createElement("button", { class: "primary", "data-action": "next" }, formatMessage("next"));
  return createElement("form", { class: "stack", autocomplete: "off", submit }, fields, nextButton);
}

function createMultiSelectControl({ labels }, onAnswer, previous) {
  const checkboxes = labels.map((_, index) => createElement("input", { type: "checkbox", value: index }));
  if (Array.isArray(previous?.value)) for (const index of previous.value) checkboxes[index].checked = true;
  const onSubmit = () => {
    const value = [...labels.keys()].filter((index) => checkboxes[index].checked);
    onAnswer({ value, text: value.map((index) => labels[index]).join(", ") || formatMessage("none") });
  };
  const options = checkboxes.map((checkbox, index) =>
    createElement("label", {}, checkbox, createElement("span", { dir: "auto" }, labels[index])),
  );
  const hint = createElement("p", { class: "muted" }, formatMessage("choose_all"));
  return createForm(onSubmit, hint, createChoiceList(labels, options));
}

/** Whether `value` is well outside the column's usual range, or negative where that range is not. */
function isOutlier({ control, low, high, features }, value) {
  if (low === undefined && control !== "date") {
    // Too few distinct values for a range: only the model's thresholds give the column's scale.
    const thresholds = features[0].values.filter((threshold) => threshold !== null);
    const scale = Math.max(...thresholds.map(Math.abs));
    return (scale > 1e-300 && Math.abs(value) > MAX_THRESHOLD_RATIO * scale) || (value < 0 && thresholds[0] > 0);
  }
  const margin = RANGE_MARGIN * (high - low);
  return value < low - margin || value > high + margin || (value < 0 && low >= 0);
}

/**
 * A form around a typed `input`, which asks before it accepts an ambiguous value or an outlier.
 *
 * `readValues` returns the values that the text can denote. An outlier's answer has `isOutlier` set.
 */
function createTypedForm(column, input, { readValues, format, extraFields = [] }, onAnswer) {
  const range = column.low !== undefined && { low: format(column.low), high: format(column.high) };
  const hint = range && createElement("p", { id: "range", class: "muted" }, formatMessage("range", range));
  const prompt = createElement("div", { id: "prompt", class: "note", role: "alert" });
  const showPrompt = (message, ...buttons) => {
    prompt.replaceChildren(createElement("p", {}, message), createElement("div", { class: "row" }, buttons));
    prompt.scrollIntoView({ block: "nearest" });
  };
  const editAgain = () => {
    prompt.replaceChildren();
    input.select();
    input.focus();
  };
  const acceptValue = (value) => {
    const answer = { value, text: format(value), isOutlier: isOutlier(column, value) };
    if (!answer.isOutlier) return onAnswer(answer);
    showPrompt(
      formatMessage("unusual", { answer: answer.text }),
      createActionButton("change_answer", undefined, editAgain),
      createActionButton("keep_answer", undefined, () => onAnswer(answer)),
    );
    input.focus();
  };
  const onSubmit = () => {
    const values = readValues();
    if (values.length === 1) return acceptValue(values[0]);
    const buttons = values.map((value) =>
      createChoiceButton({ value, text: format(value) }, () => acceptValue(value)),
    );
    showPrompt(formatMessage(values.length ? "which_number" : "not_a_number"), ...buttons);
  };
  input.required = true;
  input.setAttribute("aria-labelledby", "asked");
  input.setAttribute("aria-describedby", [range && "range", column.unit && "unit", "prompt"].filter(Boolean).join(" "));
  const unit = column.unit && createElement("p", { id: "unit" }, formatMessage("unit", { unit: column.unit }));
  const form = createForm(onSubmit, hint, unit, input, prompt, ...extraFields);
  form.addEventListener("input", () => prompt.replaceChildren());
  return form;
}

/** A text field, because `type="number"` drops a decimal separator that its locale does not use. */
function createNumberControl(column, onAnswer, previous) {
  const { parse, format } = createNumberCodec(column.unit, [quiz.words.language, navigator.language], formatNumber);
  // A decimal keypad may have no minus sign or colon.
  const inputmode = column.low >= 0 && !column.unit?.includes(":") ? "decimal" : "text";
  const input = createElement("input", { type: "text", inputmode, dir: "ltr", placeholder: formatMessage("type_number") });
  let assigned; // the value last written to `input`, which needs no parsing
  const assignValue = (value) => {
    assigned = { value, text: format(value) };
    input.value = assigned.text;
  };
  const readValues = () => (input.value === assigned?.text ? [assigned.value] : parse(input.value));
  if (Number.isFinite(previous?.value)) assignValue(previous.value);
  const extraFields =
    column.low === undefined ? [] : [createSlider(column, input, readValues, assignValue), createEndLabels(column.ends)];
  return createTypedForm(column, input, { readValues, format, extraFields }, onAnswer);
}

/** A slider that mirrors `input`, and has no thumb while `input` holds no single number. */
function createSlider({ low, high, step }, input, readValues, assignValue) {
  const slider = createElement("input", { type: "range", min: low, max: high, step, "aria-labelledby": "asked" });
  const copyFromInput = () => {
    const values = readValues(), isSet = values.length === 1;
    slider.value = isSet ? values[0] : (low + high) / 2;
    slider.classList.toggle("unset", !isSet);
    slider.ariaValueText = isSet ? null : formatMessage("no_value");
  };
  const copyToInput = () => {
    assignValue(slider.valueAsNumber);
    copyFromInput();
  };
  input.addEventListener("input", copyFromInput);
  slider.addEventListener("input", copyToInput);
  slider.addEventListener("click", copyToInput); // a click on the hidden thumb fires no input event
  copyFromInput();
  return slider;
}

function createDateControl(column, onAnswer, previous) {
  const input = createElement("input", column.timed ? { type: "datetime-local", step: "any" } : { type: "date" });
  if (Number.isFinite(previous?.value)) input.valueAsNumber = Math.round(previous.value * MS_PER_DAY);
  const readValues = () => [input.valueAsNumber / MS_PER_DAY];
  return createTypedForm(column, input, { readValues, format: (days) => formatDate(days, column.timed) }, onAnswer);
}

const CONTROL_FACTORIES = {
  rating: createRatingControl,
  scale: createScaleControl,
  yes_no: createYesNoControl,
  category: createCategoryControl,
  multi_select: createMultiSelectControl,
  number: createNumberControl,
  whole: createNumberControl,
  date: createDateControl,
};
