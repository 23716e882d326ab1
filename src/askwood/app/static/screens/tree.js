// The screen for growing a tree by hand. The server returns a whole view after every action.

import { createDiagram } from "../tree/diagram.js";
import { createFinalScore, createScorePanel } from "../tree/scores.js";
import { createSplitControls } from "../tree/split-controls.js";
import { createArithmetic, createCandidateList, findSuggestedSplit } from "../tree/splits.js";
import {
  catchErrors, createElement, createField, createHeading, createNotices, createReproduction,
  createSelect, createTable, formatCount, setChildren, showError, showStatus,
} from "../ui.js";

const CRITERIA = [["gini", "Gini"], ["entropy", "Entropy"]];

export async function render(container, { api, getLink }) {
  let view = await api.get("tree/view");
  let selectedPath = view.path;
  let previewedFeature = null;
  let showsAllCandidates = false;
  let requestCount = 0;

  const regions = Object.fromEntries(
    ["notices", "toolbar", "suggestion", "scores", "heading", "candidates", "arithmetic", "rows", "final", "reproduction"]
      .map((name) => [name, createElement("div", { class: `tree-${name}` })]),
  );
  const diagram = createDiagram(catchErrors(selectNode));
  const controls = createSplitControls((values, amend) => sendEdit({ method: "adjust", path: view.path, ...values }, amend));

  /** Show the view that `request` resolves to, unless a later request has replaced it. */
  async function showResponse(request) {
    const requestIndex = ++requestCount;
    const response = await request;
    if (requestIndex !== requestCount) return;
    view = response;
    selectedPath = view.path;
    previewedFeature = null;
    showError("");
    drawView();
  }

  function selectNode(path) {
    selectedPath = path;
    return showResponse(api.get("tree/view", { path }));
  }

  const post = (action, body) => showResponse(api.post(`tree/${action}`, { ...body, path: selectedPath }));
  const sendEdit = (edit, amend = false) => post("edit", { edit, amend });
  const getScores = () => view.scores.history.at(-1);

  function announceScores(prefix) {
    const { leaf_count: leafCount, training_text: training, validation_text: validation } = getScores();
    const scores = `Training ${training}${validation ? `, validation ${validation}` : ""}.`;
    showStatus(`${prefix} ${formatCount(leafCount, "leaf", "leaves")}. ${scores}`);
  }

  async function runEdit(edit, doneText, unchangedText = doneText) {
    const previousScript = view.reproduction.python;
    await sendEdit(edit);
    if (view.reproduction.python === previousScript) showStatus(unchangedText);
    else announceScores(doneText);
  }

  async function runCommand(name, doneText) {
    await post("command", { name });
    announceScores(doneText);
  }

  /** A button that keeps the keyboard focus while it is unavailable. */
  function createAction(id, label, isAvailable, action) {
    const attributes = { id: `tree-${id}`, "aria-disabled": String(!isAvailable), click: () => isAvailable && action() };
    return createElement("button", attributes, label);
  }

  function drawToolbar() {
    const hasSplit = getScores().leaf_count > 1;
    const growTree = (depth) => runEdit(
      { method: "grow", path: selectedPath, depth, min_samples_leaf: 1 },
      "Grown.",
      "Nothing more can be split here.",
    );
    const canGrow = view.candidates.length > 0;
    const createGroup = (label, ...buttons) => createElement(
      "div",
      { class: "row", role: "group", "aria-label": label },
      createElement("span", { class: "small muted", "aria-hidden": "true" }, label),
      buttons,
    );
    setChildren(
      regions.toolbar,
      createGroup(
        "Selected box",
        createAction("grow", "Grow one level", canGrow, () => growTree(1)),
        createAction("grow-fully", "Grow fully", canGrow, () => growTree(null)),
        createAction("prune", "Cut back", view.split, () => runEdit({ method: "prune", path: selectedPath }, "Cut back.")),
      ),
      createGroup(
        "Whole tree",
        view.row_counts.validation > 0 && createAction("prune-automatically", "Prune automatically", hasSplit, () => runEdit(
          { method: "prune_by_validation" },
          "Pruned to the best validation score.",
          "No smaller tree scores as well on the validation rows.",
        )),
        createAction("undo", "Undo", view.can_undo, () => runCommand("undo", "Undone.")),
        createAction("redo", "Redo", view.can_redo, () => runCommand("redo", "Redone.")),
      ),
    );
  }

  function takeSplit(split) {
    const edit = { method: "split", path: view.path, feature: split.feature, ...split.arguments };
    return runEdit(edit, "Split.", "This box already asks that question.");
  }

  /** Offer a leaf's best split beside the diagram, since the list may be out of sight. */
  function drawSuggestion() {
    const best = findSuggestedSplit(view);
    if (view.split || !best) return setChildren(regions.suggestion);
    const takeBest = async () => {
      await takeSplit(best);
      diagram.focusSelection();
    };
    return setChildren(
      regions.suggestion,
      createElement("span", {}, "Suggested question: ", createElement("strong", {}, best.subject), view.candidates.length > 1 && createElement("span", { class: "muted" }, " (others are listed below)")),
      createElement("button", { id: "tree-take-best", class: "tree-take suggested", click: takeBest }, "Split on it"),
    );
  }

  function drawCandidates() {
    const previewed = view.candidates.find(({ feature }) => feature === previewedFeature);
    const shown = previewed ?? view.split ?? view.candidates[0];
    const criterion = createSelect(
      { id: "tree-criterion", change: (event) => post("criterion", { criterion: event.target.value }) },
      CRITERIA,
      view.criterion,
    );
    setChildren(
      regions.candidates,
      createElement(
        "div",
        { class: "tree-title" },
        createElement("h3", {}, "Questions to ask, by gain"),
        view.classes.length > 0 && createField("Measure", criterion),
      ),
      createCandidateList(view, shown, showsAllCandidates, {
        takeSplit,
        previewSplit(split) {
          previewedFeature = split.feature;
          drawCandidates();
        },
        toggleAll() {
          showsAllCandidates = !showsAllCandidates;
          drawCandidates();
        },
      }),
    );
    setChildren(regions.arithmetic, shown ? createArithmetic(view, shown) : []);
    regions.arithmetic.hidden = !shown;
  }

  function drawSelection() {
    const findNode = (path) => view.nodes.find((node) => node.path === path);
    const node = findNode(view.path);
    const conditions = [...view.path].map((_, depth) => createElement(
      "li",
      {},
      `${findNode(view.path.slice(0, depth)).question} → `,
      createElement("strong", {}, findNode(view.path.slice(0, depth + 1)).answer),
    ));
    const rowCount = formatCount(node.row_count, "training row");
    setChildren(
      regions.heading,
      createElement("h2", {}, view.path ? `The selected box: ${rowCount}` : `The top box: all ${rowCount}`),
      conditions.length > 0 && createElement("ol", { "aria-label": "Answers that lead here" }, conditions),
    );
    setChildren(
      regions.rows,
      createElement("h3", {}, view.rows.length < node.row_count ? `${view.rows.length} of its rows` : "Its rows"),
      createTable("Rows in the selected box", view.columns, view.rows),
      view.columns.length < view.column_count && createElement("span", { class: "small muted" }, `The first ${view.columns.length} of ${view.column_count} columns.`),
    );
  }

  function drawView() {
    setChildren(regions.notices, createNotices(view.notices));
    drawToolbar();
    diagram.update(view);
    controls.update(view);
    drawSuggestion();
    setChildren(regions.scores, createScorePanel(view));
    drawSelection();
    drawCandidates();
    setChildren(regions.final, createFinalScore(view, () => post("command", { name: "evaluate" })));
    const reproduction = createReproduction(view.reproduction, "The Python that builds this tree");
    reproduction.open = regions.reproduction.firstChild?.open;
    setChildren(regions.reproduction, reproduction);
  }

  function handleShortcut(event) {
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z") return;
    if (event.target.matches("input[type=number]")) return;
    event.preventDefault();
    document.getElementById(event.shiftKey ? "tree-redo" : "tree-undo").click();
  }

  async function openScreen(name) {
    if (getScores().leaf_count === 1) return showError("The tree asks no question yet. Split the top box first.");
    await api.post("tree/use");
    return location.assign(getLink(name));
  }

  setChildren(
    container,
    createHeading("Grow a tree", `Select a box, then pick the question that splits its rows. The tree predicts “${view.target}”.`),
    regions.notices,
    createElement(
      "div",
      { class: "tree-screen", keydown: handleShortcut },
      createElement("section", { class: "card tree-canvas", "aria-label": "The tree" }, regions.toolbar, diagram.element, controls.element, regions.suggestion),
      createElement("section", { class: "card tree-side", "aria-label": "Scores" }, regions.scores),
      createElement(
        "section",
        { class: "card tree-wide", "aria-label": "The selected box" },
        regions.heading,
        createElement("div", { class: "tree-panes" }, regions.candidates, regions.arithmetic),
        regions.rows,
      ),
      createElement(
        "section",
        { class: "card tree-wide two-panes", "aria-label": "Finish" },
        regions.final,
        createElement(
          "div",
          {},
          createElement("h2", {}, "Use this tree"),
          createElement(
            "div",
            { class: "row" },
            createElement("button", { click: () => openScreen("predict") }, "Try a case"),
            createElement("button", { click: () => openScreen("quiz") }, "Make a quiz"),
            createElement("a", { class: "button", href: api.getUrl("tree/model") }, "Download the model"),
          ),
          regions.reproduction,
        ),
      ),
    ),
  );
  drawView();
}
