// The elements and messages that the screens share. Text is never parsed as markup.

import { ApiError, requestJson } from "./api.js";

const POLL_INTERVAL_MS = 300;
const STATUS_TIMEOUT_MS = 4000;
let statusTimer;
let fieldCount = 0;

/**
 * Function-valued `attributes` become listeners, whose errors are shown. `style` is an object.
 * An attribute or child that is null, undefined or false is skipped.
 */
export function createElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fillElement(element, attributes, children);
}

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, catchErrors(value));
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

/** Replace the children. If the focused one has an id, focus moves to its replacement. */
export function setChildren(parent, ...children) {
  const focusedId = parent.contains(document.activeElement) && document.activeElement.id;
  parent.replaceChildren(...children.flat(Infinity).filter(isPresent));
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

/** Wrap an action, so that its failure is shown on the page. */
export function catchErrors(action) {
  return async (...parameters) => {
    try {
      return await action(...parameters);
    } catch (error) {
      showError(error.message);
      if (!(error instanceof ApiError)) reportError(error);
    }
  };
}

/** Announce a success, which also clears the last error. */
export function showStatus(text) {
  const region = document.getElementById("status");
  showError("");
  region.textContent = text;
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => region.replaceChildren(), STATUS_TIMEOUT_MS);
}

export function showError(text) {
  document.getElementById("status").replaceChildren();
  const dismiss = createElement("button", { class: "quiet", click: () => showError("") }, "Dismiss");
  setChildren(document.getElementById("error"), text ? [createElement("span", {}, text), dismiss] : []);
}

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;

export function createHeading(title, lead) {
  return [
    createElement("h1", { tabindex: -1 }, title),
    lead && createElement("p", { class: "lead" }, lead),
  ];
}

/** Label a control, with an optional hint below it. */
export function createField(label, control, hint) {
  control.id ||= `field-${++fieldCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return createElement(
    "div",
    { class: control.type === "checkbox" ? "field checkbox" : "field" },
    createElement("label", { for: control.id }, label),
    control,
    hint ? createElement("span", { id: `${control.id}-hint`, class: "small muted" }, hint) : null,
  );
}

/** `options` holds [value, label] pairs. */
export function createSelect(attributes, options, selected) {
  const createOption = ([value, label]) =>
    createElement("option", { value, selected: String(value) === String(selected ?? "") }, label);
  return createElement("select", attributes, options.map(createOption));
}

/** A region that scrolls, by keyboard too. */
export function createScrollRegion(label, ...children) {
  const attributes = { class: "scroll", tabindex: 0, role: "region", "aria-label": label };
  return createElement("div", attributes, children);
}

export function createTable(label, columnNames, rows) {
  const createRow = (cells) => createElement("tr", {}, cells.map((cell) => createElement("td", {}, cell)));
  const header = columnNames.map((name) => createElement("th", { scope: "col" }, name));
  const head = createElement("thead", {}, createElement("tr", {}, header));
  const body = createElement("tbody", {}, rows.map(createRow));
  return createScrollRegion(label, createElement("table", { class: "data" }, head, body));
}

/** The library's warnings, from a response's `notices`. */
export function createNotices(notices) {
  return notices.map(({ text }) => createElement("p", { class: "note" }, text));
}

/** The link to the next step. */
export function createNextLink(href, text) {
  return createElement("a", { class: "button primary", href }, text);
}

/** The box for the result of `Project.describe_reproduction`. */
export function createReproduction({ directory, commands, python }, title = "How to reproduce this") {
  const createCode = (code, language) => {
    const copyCode = () => navigator.clipboard.writeText(code).then(() => showStatus("Copied."));
    return [
      createElement("pre", { "data-language": language }, code),
      createElement("button", { click: copyCode }, language === "sh" ? "Copy the command" : "Copy the Python"),
    ];
  };
  return createElement(
    "details",
    { class: "reproduction" },
    createElement("summary", {}, title),
    createElement("p", { class: "small" }, "Run this in the folder ", createElement("code", {}, directory)),
    commands.length > 0 && createCode(commands.join("\n"), "sh"),
    python ? createCode(python, "python") : null,
  );
}

/**
 * Show the progress of the project's job `name` in `container`, with a Cancel button. Resolves to
 * its last status, whose `state` is "done", "failed" (see `error`), "cancelled" or "absent", or is
 * still "running" if the person has left the screen.
 */
export async function watchJob(api, name, container) {
  const url = api.getUrl(`jobs/${name}`);
  let status = await requestJson(url);
  if (status.state !== "running") return status;
  const description = createElement("strong", { role: "status" });
  const elapsed = createElement("span", { class: "muted" });
  const bar = createElement("progress", { "aria-label": "Progress" });
  const cancel = createElement("button", { click: () => requestJson(`${url}/cancel`, {}) }, "Cancel");
  const text = createElement("p", { class: "row" }, description, elapsed);
  setChildren(container, createElement("div", { class: "job" }, text, bar, cancel));
  cancel.focus();
  while (status.state === "running" && container.isConnected) {
    if (description.textContent !== status.description) description.textContent = status.description;
    elapsed.textContent = formatCount(status.seconds, "second");
    if (status.fraction) bar.value = status.fraction;
    else bar.removeAttribute("value");
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    status = await requestJson(url);
  }
  container.replaceChildren();
  return status;
}
