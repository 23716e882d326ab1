// Small bar charts of a column's distribution, or of probabilities.

import { createElement, formatCount } from "./ui.js";

const MAX_LISTED_STEPS = 8;

/** `rows` holds [label, fraction, value text]. */
export function createBars(rows) {
  const createRow = ([label, fraction, text]) => [
    createElement("span", { class: "bar-label", title: label }, label),
    createElement("span", { class: "bar" }, createElement("span", { style: { width: `${100 * fraction}%` } })),
    createElement("span", { class: "muted" }, text),
  ];
  return createElement("div", { class: "bars" }, rows.map(createRow));
}

/** A histogram for an ordered column, and otherwise bars of its most frequent values. */
export function createDistribution({ distribution, is_ordered: isOrdered, n_levels: levelCount }, maxBarCount) {
  if (!distribution.length) return createElement("span", { class: "small muted" }, "No values");
  const maximum = Math.max(1, ...distribution.map(([, count]) => count));
  const isShortScale = isOrdered && levelCount > 0 && levelCount <= MAX_LISTED_STEPS;
  if (!isOrdered || isShortScale) {
    const shown = isShortScale ? distribution : distribution.slice(0, maxBarCount);
    const hiddenCount = Math.max(levelCount, distribution.length) - shown.length;
    return [
      createBars(shown.map(([label, count]) => [label, count / maximum, count.toLocaleString("en")])),
      hiddenCount > 0 && createElement("span", { class: "small muted" }, `and ${hiddenCount.toLocaleString("en")} more`),
    ];
  }
  const describeBin = ([label, count]) => `${label}: ${formatCount(count, "row")}`;
  const createBin = (bin) =>
    createElement("span", { title: bin[0] && describeBin(bin), class: !bin[1] && "empty", style: { height: `${(100 * bin[1]) / maximum}%` } });
  const description = distribution.filter(([label]) => label).map(describeBin).join(", ");
  const [first, last] = [distribution[0][0], distribution.at(-1)[0]];
  const bounds = levelCount ? [first, last] : [first.split(" to ")[0], last.split(" to ").at(-1)];
  return [
    createElement("div", { class: "histogram", role: "img", "aria-label": description }, distribution.map(createBin)),
    createElement("div", { class: "bounds muted" }, bounds.map((text) => createElement("span", {}, text))),
  ];
}
