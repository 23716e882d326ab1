// Shared by the screens that need a current model.

import { createElement, createHeading, createNextLink, setChildren } from "./ui.js";

const SOURCE_LABELS = { learned: "The model that askwood learned", tree: "The tree that you grew" };

export function renderLearnFirst(container, title, state, getLink) {
  const lead = state.learning_state === "outdated"
    ? "The table’s settings have changed, so the last model is out of date."
    : "This needs a model, and none has been learned yet.";
  setChildren(container, createHeading(title, lead), createNextLink(getLink("learn"), "Go to Learn"));
}

/** Once there is a tree grown by hand, the buttons that say which model is in use. */
export function createSourceChoice({ sources, source }, selectSource) {
  const createButton = (name) =>
    createElement("button", { id: `source-${name}`, "aria-pressed": String(name === source), click: () => selectSource(name) }, SOURCE_LABELS[name]);
  return sources.includes("tree") && createElement("p", { class: "row", role: "group", "aria-label": "Model" }, sources.map(createButton));
}

/** Wrap `save` so that calls made while it runs become one more call afterwards, which they await. */
export function coalesceCalls(save) {
  let running = null;
  let isPending = false;
  async function saveWhilePending() {
    try {
      while (isPending) {
        isPending = false;
        await save().catch((error) => isPending || Promise.reject(error));
      }
    } finally {
      running = null;
    }
  }
  return () => {
    isPending = true;
    return (running ??= saveWhilePending());
  };
}
