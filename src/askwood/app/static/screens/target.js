// Screen 2: choose the target, or label rows to create one.

import { createDistribution } from "../charts.js";
import {
  createElement, createField, createHeading, createNextLink, createReproduction, createScrollRegion,
  createSelect, formatCount, setChildren, showError, showStatus,
} from "../ui.js";

const SUGGESTED_LABEL_COUNT = 30;

export async function render(container, { api, getLink }) {
  async function renderScreen(state) {
    const chooseTarget = async (name, task) => {
      try {
        state = await api.post("target/choose", { name, task });
        showError("");
      } finally {
        await renderScreen(state);
      }
    };
    const choices = state.choices.map(([name, wording]) => [name, wording && wording !== name ? `${name}: ${wording}` : name]);
    const select = createSelect({ id: "target", change: () => chooseTarget(select.value) }, [["", "Choose a column"], ...choices], state.target);
    const isLabelling = state.target !== null && state.target === state.label_name;
    const labeller = isLabelling && (await createLabeller(api, getLink, state, renderScreen));
    setChildren(
      container,
      createHeading("What do you want to predict?", "askwood will learn to work it out from the other columns."),
      createElement(
        "div",
        { class: "card" },
        createElement("div", { class: "two-panes" }, createField("Column to predict", select), state.is_numeric && createTaskField(state, chooseTarget)),
        state.column && describeTarget(state, getLink),
      ),
      labeller,
      state.label_name === null && createLabelForm(api, renderScreen, state.target === null),
    );
  }
  await renderScreen(await api.get("target/state"));
}

function createTaskField({ target, task, declared_task: declaredTask }, chooseTarget) {
  const options = [["number", "An amount"], ["classes", "One of a few categories"]];
  const change = (event) => chooseTarget(target, event.target.value);
  return createField("Predict as", createSelect({ id: "task", change }, options, declaredTask ?? task));
}

function describeTarget({ column, problem, row_count: rowCount, reproduction }, getLink) {
  if (problem) return createElement("p", { class: "note", role: "alert" }, problem.text);
  const blanks = column.blanks ? ` It is blank in ${formatCount(column.blanks, "row")}, which will be left out.` : "";
  return [
    createElement("div", { class: "target-distribution" }, createDistribution(column, 8)),
    createElement("p", { role: "status" }, `There are ${formatCount(rowCount, "row")} to learn from.${blanks}`),
    createElement("p", { class: "row" }, createNextLink(getLink("learn"), "Next: learn")),
    createReproduction(reproduction),
  ];
}

function createLabelForm(api, renderScreen, isOpen) {
  const name = createElement("input", { required: true, placeholder: "Would I buy it?" });
  const classes = createElement("textarea", { rows: 3, required: true }, "yes\nno");
  async function submitForm(event) {
    event.preventDefault();
    await renderScreen(await api.post("target/create-labels", { name: name.value, classes: classes.value.split("\n") }));
    showStatus("Choose a label for each row.");
    document.getElementById("label-0")?.focus();
  }
  return createElement(
    "details",
    { open: isOpen },
    createElement("summary", {}, "Not in the table? Label the rows yourself"),
    createElement(
      "form",
      { class: "card", submit: submitForm },
      createElement("div", { class: "two-panes" }, createField("Name of the new column", name), createField("Labels, one on each line", classes)),
      createElement("button", {}, "Start labelling"),
    ),
  );
}

async function createLabeller(api, getLink, { label_name: name }, renderScreen) {
  let row;
  let lastAction = Promise.resolve();
  const section = createElement("section", { class: "card", "aria-labelledby": "row-title", keydown: handleDigit });
  const title = createElement("h2", { id: "row-title", "aria-live": "polite" });
  const body = createElement("div");
  const newLabel = createElement("input", { required: true, "aria-label": "Another label", placeholder: "Another label" });

  /** Actions wait for each other, so that quick key presses each label their own row. */
  function queueAction(sendRequest) {
    const action = lastAction.then(sendRequest).then(renderRow);
    lastAction = action.catch(() => {});
    return action;
  }
  const setLabel = (label) => queueAction(() => api.post("target/label", { index: row.index, label }));
  const moveBy = (step) => queueAction(() => api.get("target/row", { index: (row.index + step + row.row_count) % row.row_count }));

  function handleDigit(event) {
    const entry = /^[1-9]$/.test(event.key) && row.counts[event.key - 1];
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (entry && !hasModifier && !event.repeat && event.target !== newLabel) return setLabel(entry[0]);
  }

  async function addClass(event) {
    event.preventDefault();
    await queueAction(() => api.post("target/add-class", { index: row.index, label: newLabel.value }));
    newLabel.value = "";
  }

  async function deleteLabels() {
    if (!confirm(`Delete the column “${name}” and all its labels?`)) return;
    await renderScreen(await api.post("target/delete-labels"));
    document.getElementById("target").focus();
  }

  function renderRow(response) {
    row = response;
    const labelledCount = row.counts.reduce((total, [, count]) => total + count, 0);
    const createLabelButton = ([label, count], index) =>
      createElement(
        "button",
        { id: `label-${index}`, class: "label-button", "aria-pressed": String(label === row.label), click: () => setLabel(label) },
        index < 9 && createElement("kbd", { "aria-hidden": "true" }, index + 1),
        createElement("span", {}, label),
        createElement("span", { class: "small muted" }, formatCount(count, "row")),
      );
    const createCell = ([heading, text]) => [createElement("dt", {}, heading), createElement("dd", { class: !text && "muted" }, text || "(blank)")];
    let advice = "You need not label them all, but more labels give a better model.";
    if (labelledCount < SUGGESTED_LABEL_COUNT) advice = `Aim for at least ${Math.min(SUGGESTED_LABEL_COUNT, row.row_count)}.`;
    if (labelledCount === row.row_count) advice = "That is all of them.";
    title.textContent = `Row ${(row.index + 1).toLocaleString("en")} of ${row.row_count.toLocaleString("en")}`;
    setChildren(
      body,
      createElement(
        "div",
        { class: "two-panes" },
        createScrollRegion("The row’s cells", createElement("dl", { class: "row-cells" }, row.cells.map(createCell))),
        createElement(
          "div",
          {},
          createElement("h3", {}, name),
          createElement("div", { class: "label-buttons" }, row.counts.map(createLabelButton)),
          createElement(
            "p",
            { class: "row" },
            createElement("button", { id: "previous-row", click: () => moveBy(-1) }, "Back"),
            createElement("button", { id: "next-row", click: () => moveBy(1) }, "Skip"),
            createElement("button", { id: "clear-label", class: "quiet", click: () => setLabel(null) }, "Clear this label"),
          ),
          createElement("p", {}, `${formatCount(labelledCount, "row")} labelled. ${advice}`),
          row.counts.filter(([, count]) => count).length > 1 && createNextLink(getLink("learn"), "Next: learn"),
        ),
      ),
      createReproduction(row.reproduction),
    );
  }

  renderRow(await api.get("target/row"));
  const deleteButton = createElement("button", { type: "button", class: "quiet", click: deleteLabels }, "Delete all labels");
  section.append(title, body, createElement("form", { class: "row", submit: addClass }, newLabel, createElement("button", {}, "Add"), deleteButton));
  return section;
}
