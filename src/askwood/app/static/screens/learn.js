// Screen 3: start a run of `learn`, watch it, and read its report.

import {
  catchErrors, createElement, createField, createHeading, createNextLink, createNotices,
  createReproduction, createSelect, setChildren, showError, showStatus, watchJob,
} from "../ui.js";

const MODEL_LABELS = {
  auto: "Compare them all",
  tree: "One decision tree",
  optimal: "The best small tree",
  additive: "A chart for each column",
  scorecard: "A short table of points",
  forest: "A random forest",
  boost: "Boosted trees",
  oblivious: "Boosted oblivious trees",
};
const VIEW_LINKS = {
  "terms.svg": [["Open the chart of each column", false], ["Download the chart", true]],
  "scorecard.html": [["Open the table of points, to print", false]],
  "scorecard.csv": [["Download the points as a spreadsheet", true]],
};
const AUTOMATIC = "Automatic";

export async function render(container, { api, project, getLink }) {
  let state = await api.get("learn/state");
  const progress = createElement("div");
  const message = createElement("div", { role: "alert" });
  const result = createElement("div");
  const startButton = createElement("button");
  const form = createElement("form", { submit: startLearning }, createElement("p", {}, startButton), createSettings(state));
  form.addEventListener("invalid", () => (form.querySelector("details").open = true), true);

  async function startLearning(event) {
    event.preventDefault();
    showError("");
    await api.post("learn/start", { settings: readSettings(form) });
    form.querySelector("details").open = false;
    await followJob();
  }

  async function followJob() {
    message.replaceChildren();
    form.hidden = result.hidden = true;
    const status = await watchJob(api, "learn", progress).finally(() => (form.hidden = result.hidden = false));
    if (!container.isConnected) return;
    if (status.state === "failed") setChildren(message, createElement("p", { class: "note" }, status.error));
    if (status.state === "cancelled") showStatus("Cancelled. Nothing was lost.");
    state = await api.get("learn/state");
    renderResult();
    (status.state === "done" ? (result.querySelector("h2") ?? startButton) : startButton).focus();
  }

  function renderResult() {
    const isCurrent = state.state === "current";
    startButton.textContent = state.state === "absent" ? "Learn" : "Learn again";
    startButton.className = isCurrent ? "" : "primary";
    if (!isCurrent) {
      const outdated = "The table’s settings have changed, so the last model is out of date. Learn again, or undo the change.";
      return setChildren(result, state.state === "outdated" && createElement("p", { class: "note" }, outdated));
    }
    const createLink = (text, path, query, attributes) => createElement("a", { href: api.getUrl(path, query), ...attributes }, text);
    const createViewLinks = (name) =>
      VIEW_LINKS[name].map(([text, isDownload]) =>
        isDownload ? createLink(text, "learn/view", { name, download: "" }, { download: true }) : createLink(text, "learn/view", { name }, { target: "_blank" }),
      );
    setChildren(
      result,
      createElement(
        "section",
        { class: "card" },
        createElement("h2", { tabindex: -1 }, "What askwood found"),
        createElement("p", { id: "verdict" }, state.verdict),
        state.views.length > 0 && createElement("p", { class: "row links" }, state.views.map(createViewLinks)),
        createNotices(state.notices),
        createElement("p", { class: "row" }, createNextLink(getLink("predict"), "Next: try it"), createElement("a", { class: "button", href: getLink("quiz") }, "Make the quiz")),
        createReproduction(state.reproduction),
      ),
      createElement(
        "div",
        { class: "toolbar" },
        createElement("h2", {}, "The report"),
        createElement(
          "span",
          { class: "row links" },
          createLink("Open it in a new tab", "learn/report", null, { target: "_blank" }),
          createLink("Download the report", "learn/report", { download: "" }, { download: true }),
          createLink("Download the model", "learn/model", null, { download: true }),
        ),
      ),
      createElement("iframe", { title: "The report", src: api.getUrl("learn/report", { run: state.id }) }),
    );
  }

  const lead = "askwood tries several models, and tests each on rows that it has not seen. The first run takes longer than later ones.";
  setChildren(container, createHeading(`Learn to predict “${project.target}”`, lead), message, progress, form, result);
  renderResult();
  const { state: jobState, error } = await api.get("jobs/learn");
  if (jobState === "running") catchErrors(followJob)();
  if (jobState === "failed") setChildren(message, createElement("p", { class: "note" }, `The last run stopped. ${error}`));
}

function createSettings({ settings, models, metrics, classes, column_names: columnNames }) {
  const createChoice = (name, options) => createSelect({ name }, options, settings[name]);
  const createNumber = (name) => createElement("input", { name, type: "number", min: 1, value: settings[name], placeholder: AUTOMATIC });
  const createCheckbox = (name) => createElement("input", { name, type: "checkbox", checked: Boolean(settings[name]) });
  const columns = [["", AUTOMATIC], ...columnNames.map((name) => [name, name])];
  return createElement(
    "details",
    { class: "learn-settings" },
    createElement("summary", {}, "Settings"),
    createElement(
      "div",
      { class: "card grid" },
      createField("Kind of model", createChoice("model", models.map((name) => [name === "auto" ? "" : name, MODEL_LABELS[name] ?? name]))),
      createField("Effort", createChoice("effort", [["", "Normal"], ["high", "High"]]), "High searches further, and takes many times longer."),
      createField("Most questions in a row", createNumber("max_depth")),
      createField("Fewest rows in a group", createNumber("min_leaf")),
      createField("Time limit", createNumber("time_budget"), "In seconds, roughly."),
      createField("Score by", createChoice("metric", [["", AUTOMATIC], ...metrics])),
      classes.length > 0 &&
        createField("Answer of most interest", createChoice("positive", [["", AUTOMATIC], ...classes.map((label) => [label, label])]), "Chances and points count towards it."),
      createField("Keep rows together by", createChoice("group", columns), "Such as the person, if each has several rows."),
      createField("Test on later rows by", createChoice("time", columns), "A date, if you will predict the future."),
      createElement(
        "div",
        {},
        createField("Rows are unrelated", createCheckbox("independent_rows"), "Test on rows picked at random."),
        createField("Rows are not about people", createCheckbox("exact_quiz"), "The quiz may then reveal single rows."),
      ),
    ),
  );
}

function readSettings(form) {
  const readValue = (name, text) => ({ checkbox: true, number: Number(text) })[form.elements[name].type] ?? text;
  return Object.fromEntries([...new FormData(form)].filter(([, text]) => text).map(([name, text]) => [name, readValue(name, text)]));
}
