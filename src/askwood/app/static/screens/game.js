// The screen for twenty questions: the item table, the items that it confuses, and the game.

import {
  createElement, createField, createHeading, createNotices, createReproduction, createScrollRegion,
  createSelect, formatCount, setChildren, showStatus,
} from "../ui.js";

const BLANK_MEANINGS = [["unknown", "not known"], ["none", "no, or none"]];
const LAST_PAGE = Number.MAX_SAFE_INTEGER;
const listFormat = new Intl.ListFormat("en-GB");

// A draft is a cell with typing that is not saved yet, which a redraw must not overwrite.
const markDraft = ({ target }) => target.toggleAttribute("data-draft", true);
const clearDraft = ({ target }) => target.removeAttribute("data-draft");

export async function render(container, { api, getLink }) {
  const query = { page: 0, column_page: 0, search: "" };
  let view = await api.get("game/view", query);
  let requestCount = 0;
  let gameVersion = 0;

  const regions = Object.fromEntries(
    ["problem", "summary", "tools", "table", "paging", "removed", "settings", "play", "keep"]
      .map((name) => [name, createElement("div", { class: `game-${name}` })]),
  );
  const tableRegion = createScrollRegion("Items and their answers", regions.table);

  /** Show the view that `request` resolves to, unless a later request has replaced it. */
  async function showResponse(request) {
    const requestIndex = ++requestCount;
    const response = await request;
    if (requestIndex !== requestCount) return;
    view = response;
    Object.assign(query, { page: view.row_paging.page, column_page: view.column_paging.page });
    drawView();
  }

  const changeQuery = (changes) => showResponse(api.get("game/view", Object.assign(query, changes)));

  async function saveChange(action, body, doneText, queryChanges = {}) {
    await showResponse(api.post(`game/${action}`, { ...query, ...queryChanges, ...body }));
    Object.assign(query, { search: queryChanges.search ?? query.search });
    searchInput.value = query.search;
    drawGame();
    showStatus(`${doneText} ${view.game ? describeGroups(view.game) : ""}`);
  }

  const sendEdit = (edit, doneText, queryChanges) => saveChange("edit", { edit }, doneText, queryChanges);

  function describeGroups({ group_count: groupCount, noun }) {
    if (groupCount === 0) return `All ${view.item_count.toLocaleString("en")} ${noun} can be told apart.`;
    return `${formatCount(groupCount, "group")} of ${noun} cannot be told apart.`;
  }

  function drawSummary() {
    const { game } = view;
    setChildren(regions.problem, view.problem ? createElement("p", { class: "note" }, view.problem) : []);
    if (!game) return setChildren(regions.summary);
    const createGroup = ({ names, count }) => createElement(
      "li",
      {},
      listFormat.format(count > names.length ? [...names, formatCount(count - names.length, "other")] : names),
    );
    const unlistedCount = game.group_count - game.groups.length;
    return setChildren(
      regions.summary,
      createElement(
        "div",
        { id: "game-verdict", class: game.group_count ? "note" : "note game-separable", tabindex: game.group_count ? 0 : null },
        createElement("strong", {}, describeGroups(game)),
        ` A game takes ${game.average} questions on average, and ${game.worst} at most.`,
        game.group_count > 0 && [
          " To separate them, add a question on which they differ, or fill in any empty cells.",
          createElement("ul", {}, game.groups.map(createGroup), unlistedCount > 0 && createElement("li", {}, formatCount(unlistedCount, "more group"))),
        ],
      ),
    );
  }

  function createCell(row, column, columnIndex, value) {
    const attributes = {
      id: `game-cell-${row.index}-${columnIndex}`,
      "aria-label": `${row.name ?? `Row ${row.index + 1}`}: ${column.title}`,
      change: ({ target }) => {
        const edit = { method: "set_cell", row: row.index, column: column.name, value: target.value };
        clearDraft({ target });
        return sendEdit(edit, "Saved.").catch((error) => {
          drawTable();
          throw error;
        });
      },
    };
    if (column.choices) {
      const options = [...column.choices.map((choice) => [choice, choice]), ["", "–"]];
      return createSelect({ ...attributes, class: value === column.choices[0] ? "game-yes" : null }, options, value);
    }
    const list = column.suggestions && `game-suggestions-${columnIndex}`;
    return createElement("input", { ...attributes, value: value ?? "", list, autocomplete: "off", input: markDraft, blur: clearDraft });
  }

  /** After the removal, focus goes to the control that has taken the place of the button. */
  function createRemoveButton(id, title, edit) {
    const removeEntry = async ({ detail: clickCount }) => {
      if (clickCount > 1) return; // a double click would also remove the next entry
      await sendEdit(edit, `Removed “${title}”.`);
      (document.getElementById(id) ?? tableRegion).focus();
    };
    return createElement("button", { id, class: "quiet", "aria-label": `Remove ${title}`, click: removeEntry }, "Remove");
  }

  function createTable() {
    const nameColumn = { name: view.name ?? view.all_columns[0], title: "name" };
    const createHeader = (column, index) => createElement(
      "th",
      { scope: "col" },
      createElement("span", { title: column.title }, column.title),
      createRemoveButton(`game-remove-column-${index}`, column.title, { method: "remove_question", column: column.name }),
      column.suggestions && createElement("datalist", { id: `game-suggestions-${index}` }, column.suggestions.map((value) => createElement("option", { value }))),
    );
    const createRow = (row) => createElement(
      "tr",
      { class: row.is_inseparable ? "game-inseparable" : null },
      createElement("th", { scope: "row" }, createCell(row, nameColumn, "name", row.name)),
      view.columns.map((column, index) => createElement("td", {}, createCell(row, column, index, row.cells[index]))),
      createElement("td", {}, createRemoveButton(`game-remove-row-${row.index}`, row.name ?? `row ${row.index + 1}`, { method: "remove_item", row: row.index })),
    );
    const header = createElement(
      "tr",
      {},
      createElement("th", { scope: "col" }, nameColumn.name),
      view.columns.map(createHeader),
      createElement("th", { scope: "col" }, createElement("span", { class: "unseen" }, "Remove the item")),
    );
    return createElement("table", {}, createElement("thead", {}, header), createElement("tbody", {}, view.rows.map(createRow)));
  }

  /** Update the table in place, so that a response does not interrupt typing in the next cell. */
  function drawTable() {
    const table = createTable();
    const layout = JSON.stringify([view.name, view.columns.map(({ name, choices }) => [name, choices]), view.rows.map(({ index }) => index)]);
    if (layout !== regions.table.dataset.layout) {
      regions.table.dataset.layout = layout;
      return setChildren(regions.table, table);
    }
    const selector = "tbody :is(tr, input, select, button), datalist";
    const replacements = [...table.querySelectorAll(selector)];
    return regions.table.querySelectorAll(selector).forEach((element, index) => {
      const replacement = replacements[index];
      element.className = replacement.className;
      element.ariaLabel = replacement.ariaLabel;
      if (element.matches("button, datalist")) {
        const hadFocus = element === document.activeElement;
        element.replaceWith(replacement);
        if (hadFocus) replacement.focus();
      } else if (element.matches("input, select") && !("draft" in element.dataset) && element.value !== replacement.value) {
        element.value = replacement.value;
      }
    });
  }

  function createPager(noun, key, { page, last_page: lastPage, start, count }, shownCount) {
    const createButton = (label, target) => createElement(
      "button",
      { id: `game-${key}-${label}`, "aria-disabled": String(target < 0 || target > lastPage), click: () => target >= 0 && changeQuery({ [key]: target }) },
      `${label} ${noun}`,
    );
    const range = `${start + 1} to ${start + shownCount} of ${count.toLocaleString("en")}`;
    return lastPage > 0 && createElement("p", { class: "row" }, createButton("Previous", page - 1), range, createButton("Next", page + 1));
  }

  function drawSettings() {
    const saveSettings = (changes) => saveChange("settings", { name: view.name, blanks: view.blanks, ...changes }, "Saved.");
    const nameOptions = [...(view.name === null ? [["", "Choose a column"]] : []), ...view.all_columns.map((name) => [name, name])];
    setChildren(
      regions.settings,
      createField("Column of names", createSelect({ id: "game-name", change: ({ target }) => saveSettings({ name: target.value }) }, nameOptions, view.name)),
      createField("An empty cell means", createSelect({ id: "game-blanks", change: ({ target }) => saveSettings({ blanks: target.value }) }, BLANK_MEANINGS, view.blanks)),
    );
  }

  function drawView() {
    drawSummary();
    undoButton.ariaDisabled = String(!view.can_undo);
    drawTable();
    const droppable = view.columns.filter((column) => column.is_droppable).map(({ title }) => `“${title}”`);
    setChildren(
      regions.paging,
      view.rows.length === 0 && query.search && createElement("p", { class: "muted" }, "No item has that name."),
      createPager("items", "page", view.row_paging, view.rows.length),
      createPager("questions", "column_page", view.column_paging, view.columns.length),
    );
    const createRestoreButton = ({ name, title }) => {
      const restoreQuestion = () => sendEdit({ method: "restore_question", column: name }, `Restored “${title}”.`).then(() => tableRegion.focus());
      return createElement("button", { click: restoreQuestion }, `Restore “${title}”`);
    };
    setChildren(
      regions.removed,
      view.removed.length > 0 && createElement("p", { class: "row" }, view.removed.map(createRestoreButton)),
      createNotices(view.notices),
      droppable.length > 0 && createElement("p", { class: "small muted" }, `You can remove any one of these without confusing more items: ${droppable.join(", ")}.`),
    );
    drawSettings();
  }

  function drawGame() {
    const createLink = (href, text, className = "button") => createElement("a", { class: className, href }, text);
    const frame = () => createElement("iframe", { id: "game-frame", title: "The game", src: api.getUrl("game/page", { version: ++gameVersion }) });
    setChildren(regions.play, createElement("h2", { id: "game-play", tabindex: -1 }, "Play"), view.game ? frame() : createElement("p", { class: "muted" }, "There is no game yet: see the note above the table."));
    const reproduction = createReproduction(view.reproduction, "The command that builds this game");
    reproduction.open = regions.keep.querySelector("details")?.open;
    setChildren(
      regions.keep,
      createElement("h2", {}, "Keep it"),
      createElement(
        "p",
        { class: "row" },
        view.game && createLink(api.getUrl("game/page", { download: 1 }), "Download the game", "button primary"),
        createLink(api.getUrl("game/table"), "Download the edited table"),
      ),
      createElement("p", { class: "small muted" }, "The game is one page that works offline. It holds the whole table. To reword a question, go to ", createLink(getLink("columns"), "Columns", null), "."),
      view.game && reproduction,
    );
  }

  /** `addEntry(text)` resolves to the id of the cell to focus. */
  function createAddForm(id, label, addEntry) {
    const input = createElement("input", { id, required: true, autocomplete: "off" });
    const submitForm = async (event) => {
      event.preventDefault();
      const cellId = await addEntry(input.value.trim());
      input.value = "";
      document.getElementById(cellId)?.focus();
    };
    return createElement("form", { submit: submitForm }, createField(label, input), createElement("button", { "aria-label": `Add ${label.toLowerCase()}` }, "Add"));
  }

  async function addItem(name) {
    const cells = { [view.name ?? view.all_columns[0]]: name };
    await sendEdit({ method: "add_item", cells }, `Added “${name}”. Now give its answers.`, { page: LAST_PAGE, column_page: 0, search: "" });
    return `game-cell-${view.item_count - 1}-0`;
  }

  async function addQuestion(column) {
    await sendEdit({ method: "add_question", column, default: "no" }, "Added, with every answer set to no.", { column_page: LAST_PAGE });
    return `game-cell-${view.rows[0]?.index}-${view.columns.length - 1}`;
  }

  const searchInput = createElement("input", { id: "game-search", type: "search", input: ({ target }) => changeQuery({ search: target.value, page: 0 }) });
  const undoButton = createElement("button", { id: "game-undo", click: () => view.can_undo && saveChange("undo", {}, "Undone.") }, "Undo");
  setChildren(
    regions.tools,
    createAddForm("game-new-item", "New item", addItem),
    createAddForm("game-new-question", "New question", addQuestion),
    createField("Find an item", searchInput),
    undoButton,
    createElement("button", { class: "game-jump", click: () => document.getElementById("game-play").focus() }, "Play"),
  );
  setChildren(
    container,
    createHeading("Twenty questions", "Each row is something to think of, and each column a question about it. The game is rebuilt as you edit."),
    createElement("section", { class: "card game-editor", "aria-label": "The table" }, regions.problem, regions.tools, tableRegion, regions.paging, regions.summary, regions.removed),
    createElement("div", { class: "game-panes" }, regions.play, createElement("div", {}, regions.keep, createElement("h2", {}, "Settings"), regions.settings)),
  );
  drawView();
  drawGame();
}
