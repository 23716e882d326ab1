// The quiz's preview frame. visualization/quiz/preview.js is the other end of its messages.

import { createElement } from "./ui.js";

/** Return the `element`, and `reloadPage`, which keeps the screen that the quiz is on. */
export function createQuizPreview(url) {
  const element = createElement("div", { class: "sticky quiz-preview" });
  let screens = [];

  function receiveMessage({ source, data }) {
    if (!element.isConnected) return removeEventListener("message", receiveMessage);
    const frame = [...element.children].find((child) => child.contentWindow === source);
    if (!frame) return;
    if (data.type === "ready") source.postMessage(screens, "*"); // its origin is opaque
    if (data.type === "moved") screens = data.screens;
    if (data.type === "restored") {
      frame.previousElementSibling?.remove();
      frame.hidden = false;
    }
  }

  // The new page is hidden until it is restored, so that it neither flickers nor takes the focus.
  function reloadPage() {
    addEventListener("message", receiveMessage);
    element.querySelector("[hidden]")?.remove();
    element.append(createElement("iframe", { title: "Preview of the quiz", src: url, hidden: true }));
  }
  return { element, reloadPage };
}
