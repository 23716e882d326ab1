const MS_PER_DAY = 86_400_000;
const quiz = JSON.parse(getById("quiz").textContent);

/** An element for user-supplied text. All lower case is capitalised, but "pH" is not. */
function createUserText(tag, attributes, text) {
  const element = createElement(tag, { dir: "auto", ...attributes }, text);
  element.classList.toggle("lower", text === text.toLowerCase());
  return element;
}

/** A column's question. A grid's shared question is small, above the row's own text. */
function createColumnTitle({ shared, title }) {
  const prefix = shared ? [createElement("span", { class: "shared", dir: "auto" }, shared), " "] : [];
  return [...prefix, createUserText("span", { class: "own" }, title)];
}

/** The interface string for `key`, with its placeholders replaced from `values`. */
function formatMessage(key, values = {}) {
  return quiz.words[key].replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

/** A button labelled with the interface string for `key`. */
function createActionButton(key, className, onClick) {
  const attributes = { type: "button", class: className, "data-action": key, click: onClick };
  return createElement("button", attributes, formatMessage(key));
}

function formatNumber(x, maximumSignificantDigits = 15) {
  const useGrouping = Math.abs(x) >= 10_000; // a year takes no separator
  const notation = Math.abs(x) >= 1e15 || (x && Math.abs(x) < 1e-7) ? "scientific" : "standard";
  return x.toLocaleString(quiz.words.language, { maximumSignificantDigits, useGrouping, notation });
}

/** A fraction as a percentage that is never rounded to 0% or 100%. */
function formatPercent(fraction) {
  const format = (x) => x.toLocaleString(quiz.words.language, { style: "percent" });
  if (fraction > 0 && fraction < 0.005) return `<${format(0.01)}`;
  return fraction >= 0.995 && fraction < 1 ? `>${format(0.99)}` : format(fraction);
}

function formatDate(days, hasTime) {
  const options = { dateStyle: "medium", timeStyle: hasTime ? "short" : undefined, timeZone: "UTC" };
  return new Date(Math.round(days * MS_PER_DAY)).toLocaleString(quiz.words.language, options);
}
