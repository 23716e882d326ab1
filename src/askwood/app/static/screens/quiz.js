// Screen 6: word the quiz beside a preview, and download it.

import { coalesceCalls, createSourceChoice, renderLearnFirst } from "../learned.js";
import { createQuizPreview } from "../quiz-preview.js";
import {
  createElement, createField, createHeading, createNotices, createReproduction,
  setChildren, showError,
} from "../ui.js";

const TITLE = "Make the quiz";

export async function render(container, { api, getLink }) {
  const { texts, quiz, defaults, publication, ...state } = await api.get("quiz/state");
  if (!state.source) return renderLearnFirst(container, TITLE, state, getLink);
  const preview = createQuizPreview(api.getUrl("quiz/preview"));
  const notices = createElement("div");
  const reproduction = createElement("div");

  const saveWordings = coalesceCalls(async () => {
    const response = await api.post("quiz/save", { texts, quiz });
    showError("");
    setChildren(notices, createNotices(response.notices));
    setChildren(reproduction, createReproduction(response.reproduction));
    preview.reloadPage();
  });

  /** The last keystrokes may not be saved yet. If they are invalid, the last valid quiz is used. */
  async function downloadQuiz(event) {
    event.preventDefault();
    await saveWordings().catch((error) => showError(error.message));
    createElement("a", { href: event.target.href, download: true }).click();
  }

  /** A control that keeps `owner[key]` equal to its text, and removes the key when it is empty. */
  function createText(tag, owner, key, placeholder) {
    function updateText() {
      if (control.value.trim()) owner[key] = control.value;
      else delete owner[key];
      return saveWordings();
    }
    const control = createElement(tag, { placeholder, rows: tag === "textarea" && 3, input: updateText });
    control.value = Object.hasOwn(owner, key) ? owner[key] : "";
    return control;
  }

  const columns = (quiz.columns = Object.assign(Object.create(null), quiz.columns));
  function createQuestion({ name, wording, has_ends: hasEnds }) {
    const entry = (columns[name] ??= {});
    function updateEnds() {
      entry.ends = ends.map((control) => control.value);
      return saveWordings();
    }
    const ends = ["low", "high"].map((end, index) =>
      createElement("input", { value: entry.ends?.[index], placeholder: end === "low" ? "Lowest means…" : "Highest means…", "aria-label": `Label for the ${end} end of ${name}`, input: updateEnds }),
    );
    const field = createField(name, createText("input", entry, "wording", wording));
    if (hasEnds) field.append(createElement("div", { class: "rating-ends" }, ends));
    return field;
  }

  const createGroup = (summary, ...children) => createElement("details", {}, createElement("summary", {}, summary), children);
  const renderAgain = () => render(container, { api, getLink });

  /** These options change which questions there are, so the whole screen is rendered again. */
  function createPrivacyOption(key, label, hint) {
    async function toggleOption(event) {
      quiz[key] = event.target.checked;
      await api.post("quiz/save", { texts, quiz });
      await renderAgain();
    }
    return createField(label, createElement("input", { type: "checkbox", id: key, checked: Boolean(quiz[key]), change: toggleOption }), hint);
  }
  texts.outcomes ??= {};
  texts.words ??= {};
  const { target, outcomes, questions, introduction, words } = defaults;
  setChildren(
    container,
    createHeading(TITLE, "Put it in your own words. The quiz is one web page that you can send to anyone, or put on any site."),
    createSourceChoice(state, (source) => api.post("quiz/source", { source }).then(renderAgain)),
    !questions.length &&
      createElement(
        "p",
        { class: "note" },
        "This quiz has no questions, because no model that is safe to publish was shown to beat guessing. Add more rows, or tick “Rows are not about people” ",
        state.source === "tree" ? "below, if that is so." : "in the settings of Learn, if that is so.",
      ),
    createElement("p", {}, createElement("a", { class: "button primary", href: api.getUrl("quiz/page"), download: true, click: downloadQuiz }, "Download the quiz")),
    createElement(
      "div",
      { class: "two-panes" },
      createElement(
        "div",
        {},
        createElement(
          "section",
          { class: "card" },
          createElement("h2", {}, "Wording"),
          createField("Title", createText("input", texts, "title")),
          createField("Introduction", createText("textarea", texts, "introduction", introduction)),
          createField("Name of what it predicts", createText("input", (columns[target.name] ??= {}), "wording", target.wording)),
          outcomes.length > 0 &&
            createGroup("What each result says", outcomes.map(([key, label]) => createField(`Text for “${label}”`, createText("input", texts.outcomes, key)))),
          questions.length > 0 && createGroup(questions.length === 1 ? "The question" : `The ${questions.length} questions`, questions.map(createQuestion)),
          createGroup(
            "Buttons and messages",
            Object.entries(words).map(([key, text]) => createField(key === "language" ? "Language code" : text, createText("input", texts.words, key, key === "language" && text))),
          ),
        ),
        createElement(
          "section",
          { class: "card" },
          createElement("h2", {}, "What the page reveals"),
          createElement("p", { class: "small" }, publication),
          notices,
          createPrivacyOption("rare_answers", "List rare answers", "Answers that fewer than five people gave can identify someone."),
          state.source === "tree" &&
            createPrivacyOption("exact_tree", "Rows are not about people", "Use your tree exactly as you grew it. The quiz may then reveal single rows."),
          reproduction,
        ),
      ),
      preview.element,
    ),
  );
  await saveWordings().catch((error) => showError(error.message));
}
