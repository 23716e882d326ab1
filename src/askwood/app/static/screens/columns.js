// Screen 1: how each column was understood, and the dialog that corrects one.

import { createDistribution } from "../charts.js";
import { createReadingForm, createReadingMessages } from "../reading.js";
import {
  createElement, createField, createHeading, createNextLink, createReproduction, createSelect,
  createTable, formatCount, setChildren, showStatus,
} from "../ui.js";

const PAGE_SIZE = 20;
const KIND_LABELS = {
  number: "Number",
  "whole number": "Whole number",
  date: "Date",
  "ordered scale": "Ordered scale",
  "yes/no": "Yes or no",
  category: "Category",
  "multi-select": "Several choices",
  text: "Free text",
};

export async function render(container, { api, getLink }) {
  let state = await api.get("columns/state");
  let query = "";
  let pageIndex = 0;
  const list = createElement("div");

  async function saveOptions(body) {
    state = await api.post("columns/reading", body);
    renderScreen();
    if (!container.contains(document.activeElement)) document.getElementById("reading-summary")?.focus();
    if (!state.problem) showStatus(`Read ${formatCount(state.rows, "row")}.`);
  }

  async function saveColumn(action, body) {
    try {
      state = await api.post(`columns/${action}`, body);
      showStatus(`Saved ${body.name}.`);
    } finally {
      renderScreen();
    }
  }

  function createRow(column) {
    const { name, wording, kind, used, target, reason, blanks, unit } = column;
    const index = state.columns.indexOf(column);
    const toggleUse = (event) => saveColumn("use", { name, use: event.target.checked });
    const checkbox = createElement("input", { type: "checkbox", id: `use-${index}`, checked: used, "aria-label": `Use ${name}`, change: toggleUse });
    const editColumn = () => showColumnDialog(column, state.settings[name] ?? {}, saveColumn, `change-${index}`);
    const createDetail = (text) => createElement("div", { class: "small muted" }, text);
    return createElement(
      "tr",
      { class: !used && "unused" },
      createElement("td", {}, target ? createElement("span", { class: "small" }, "To predict") : checkbox),
      createElement(
        "th",
        { scope: "row" },
        name,
        wording && wording !== name ? createDetail(wording) : null,
        reason && createDetail(state.settings[name]?.use === false ? "Left out by you" : `Left out: ${reason}`),
      ),
      createElement(
        "td",
        {},
        KIND_LABELS[kind] ?? "Free text",
        unit && ` (${unit})`,
        column.word_count > 0 && createDetail(`${formatCount(column.word_count, "common word")} can be learned from. A quiz never asks for them.`),
        blanks > 0 && createDetail(formatCount(blanks, "blank")),
      ),
      createElement("td", {}, createDistribution(column, 3)),
      createElement("td", {}, createElement("button", { id: `change-${index}`, "aria-label": `Change ${name}`, click: editColumn }, "Change")),
    );
  }

  function renderList() {
    const matches = state.columns.filter(({ name, wording }) => `${name} ${wording ?? ""}`.toLowerCase().includes(query.toLowerCase()));
    const pageCount = Math.ceil(matches.length / PAGE_SIZE);
    pageIndex = Math.max(0, Math.min(pageIndex, pageCount - 1));
    const start = pageIndex * PAGE_SIZE;
    const shown = matches.slice(start, start + PAGE_SIZE);
    if (!shown.length) return setChildren(list, createElement("p", { role: "status" }, "No column has that name."));

    function turnPage(step) {
      pageIndex += step;
      renderList();
      list.querySelector("table").focus();
      list.scrollIntoView();
    }
    const header = ["Use", "Column", "Kind", "Values", createElement("span", { class: "unseen" }, "Change")];
    const indices = shown.map((column) => state.columns.indexOf(column));
    setChildren(
      list,
      createElement(
        "table",
        { class: "column-list", tabindex: -1, "aria-label": "Columns" },
        createElement("thead", {}, createElement("tr", {}, header.map((text) => createElement("th", { scope: "col" }, text)))),
        createElement("tbody", {}, shown.map(createRow)),
      ),
      pageCount > 1 &&
        createElement(
          "p",
          { class: "row" },
          createElement("button", { disabled: pageIndex === 0, click: () => turnPage(-1) }, "Previous columns"),
          createElement("button", { disabled: pageIndex === pageCount - 1, click: () => turnPage(1) }, "More columns"),
          createElement("span", { class: "muted" }, `${start + 1} to ${start + shown.length} of ${matches.length}`),
        ),
      createElement(
        "details",
        {},
        createElement("summary", {}, "See the first rows, as they were read"),
        createTable("First rows", shown.map(({ name }) => name), state.first_rows.map((row) => indices.map((index) => row[index]))),
      ),
    );
  }

  function filterColumns(event) {
    query = event.target.value;
    pageIndex = 0;
    renderList();
  }

  function renderScreen() {
    const messages = createReadingMessages(state, saveOptions);
    const form = createReadingForm(state, saveOptions);
    if (state.problem) {
      const heading = state.problem.ambiguity
        ? createHeading("One question first", "This file can be read in more than one way.")
        : createHeading("This file could not be read");
      return setChildren(container, heading, messages, form, createElement("p", {}, createElement("a", { href: "#" }, "Choose another file")));
    }
    const size = `${formatCount(state.rows, "row")} and ${formatCount(state.columns.length, "column")}`;
    const search = createElement("input", { type: "search", id: "column-search", value: query, placeholder: "Find a column", "aria-label": "Find a column", input: filterColumns });
    renderList();
    setChildren(
      container,
      createHeading("Check the columns", `askwood found ${size}. Change anything that it misunderstood.`),
      messages,
      createElement("div", { class: "toolbar" }, createNextLink(getLink("target"), "Next: what to predict"), state.columns.length > PAGE_SIZE / 2 && search),
      createElement("div", { class: "card" }, list),
      form,
      createReproduction(state.reproduction),
    );
  }

  renderScreen();
}

function showColumnDialog(column, settings, saveColumn, openerId) {
  const order = column.levels.map(String);
  const canOrder = order.length > 1 && column.kind !== "multi-select" && typeof column.levels[0] !== "boolean";
  const kinds = Object.entries(KIND_LABELS);
  const detected = settings.kind ? "As detected" : `As detected: ${KIND_LABELS[column.kind] ?? "Free text"}`;
  const wording = createElement("input", { value: settings.wording, placeholder: column.wording ?? column.name });
  const kind = createSelect({ change: renderOrder }, [["", detected], ...kinds], settings.kind);
  const alwaysUse = createElement("input", { type: "checkbox", checked: settings.use === true });
  const orderList = createElement("ol", { class: "level-order" });
  const orderField = createElement("fieldset", {}, createElement("legend", {}, "Order, from lowest to highest"), orderList);
  const error = createElement("p", { class: "note", role: "alert", hidden: true });

  function moveLevel(index, step) {
    if (order[index + step] === undefined) return;
    [order[index], order[index + step]] = [order[index + step], order[index]];
    kind.value = "ordered scale";
    renderOrder();
    document.getElementById(`move-${index + step}-${step}`).focus();
  }

  function renderOrder() {
    orderField.hidden = !canOrder || (kind.value || column.kind) !== "ordered scale";
    const createButton = (index, step, direction, arrow) =>
      createElement("button", { type: "button", id: `move-${index}-${step}`, "aria-label": `Move ${order[index]} ${direction}`, click: () => moveLevel(index, step) }, arrow);
    const createLevel = (level, index) =>
      createElement("li", {}, createElement("span", {}, level), createButton(index, -1, "up", "↑"), createButton(index, 1, "down", "↓"));
    setChildren(orderList, order.map(createLevel));
  }

  async function submitForm(event) {
    event.preventDefault();
    const hasOrder = !orderField.hidden && kind.value !== "";
    try {
      const changes = { wording: wording.value.trim() || null, kind: kind.value || null, order: hasOrder ? order : null };
      if (alwaysUse.checked !== alwaysUse.defaultChecked) changes.use = alwaysUse.checked || null;
      await saveColumn("column", { name: column.name, settings: changes });
      dialog.close();
    } catch ({ message }) {
      error.hidden = false;
      error.textContent = message;
    }
  }

  function removeDialog() {
    dialog.remove();
    document.getElementById(openerId)?.focus();
  }

  const dialog = createElement(
    "dialog",
    { class: "card", "aria-labelledby": "dialog-title", close: removeDialog },
    createElement("h2", { id: "dialog-title" }, column.name),
    createElement(
      "form",
      { submit: submitForm },
      createField("Wording", wording, "How the report and the quiz put this question."),
      createField("Kind", kind, canOrder && "Choose “Ordered scale” to put the answers in order."),
      orderField,
      !column.target && createField("Always use", alwaysUse, "Even if it looks like an identifier, or gives the answer away."),
      error,
      createElement(
        "div",
        { class: "row" },
        createElement("button", { class: "primary" }, "Save"),
        createElement("button", { type: "button", class: "quiet", click: () => dialog.close() }, "Cancel"),
      ),
    ),
  );
  renderOrder();
  document.getElementById("screen").append(dialog);
  dialog.showModal();
}
