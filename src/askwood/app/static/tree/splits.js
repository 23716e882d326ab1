// The ranked candidate splits, and the written-out arithmetic of one split.

import { createElement, formatCount } from "../ui.js";
import { createDistributionBar, describeClassCounts } from "./diagram.js";

const INITIAL_CANDIDATE_COUNT = 6;
const EXPLANATIONS = {
  gini: "Gini is the chance that two rows drawn at random, with replacement, have different answers.",
  entropy: "Entropy is the uncertainty about a row’s answer, in bits.",
  squared_error: "Variance is the mean squared distance of the values, y, from their average.",
};

export const findSuggestedSplit = ({ candidates }) => candidates.find((split) => !split.has_many_categories) ?? candidates[0];

export function createCandidateList(view, shownSplit, showsAll, { previewSplit, takeSplit, toggleAll }) {
  const { candidates } = view;
  if (candidates.length === 0) {
    const { is_pure: isPure } = view.nodes.find(({ path }) => path === view.path);
    const reason = isPure ? "Every row here has the same answer" : "No column tells these rows apart";
    return createElement("p", { class: "muted" }, `${reason}, so there is nothing left to ask.`);
  }
  const createCandidate = (split, index) => {
    const isCurrent = split.feature === view.split?.feature && split.left.text === view.split.left.text;
    const isShown = split === shownSplit || (isCurrent && shownSplit === view.split);
    const action = isCurrent ? "In use" : view.split ? "Replace" : "Split";
    return createElement(
      "li",
      {},
      createElement(
        "button",
        { id: `tree-preview-${index}`, class: "tree-candidate", "aria-pressed": String(isShown), click: () => previewSplit(split) },
        createElement("span", {}, createElement("strong", {}, split.subject), " ", createElement("span", { class: "muted" }, split.left.text)),
        " ",
        createElement("span", { class: "tree-gain" }, createElement("span", { class: "unseen" }, "gain "), split.gain_text),
        createElement("span", { class: "bar" }, createElement("span", { style: { width: `${(100 * split.gain) / (candidates[0].gain || 1)}%` } })),
        split.has_many_categories && createElement("span", { class: "tree-caution" }, "Few rows for each answer, so much of this gain may be luck."),
      ),
      createElement(
        "button",
        {
          id: `tree-take-${index}`,
          class: split === findSuggestedSplit(view) && !view.split ? "tree-take suggested" : "tree-take",
          "aria-label": `${action}: ${split.subject}`,
          "aria-disabled": String(isCurrent),
          click: () => isCurrent || takeSplit(split),
        },
        action,
      ),
    );
  };
  const listed = showsAll ? candidates : candidates.slice(0, INITIAL_CANDIDATE_COUNT);
  return [
    createElement("ol", { "aria-label": "Candidate questions" }, listed.map(createCandidate)),
    candidates.length > INITIAL_CANDIDATE_COUNT && createElement(
      "button",
      { id: "tree-all-candidates", class: "quiet", click: toggleAll },
      showsAll ? "Show fewer" : `Show ${candidates.length - INITIAL_CANDIDATE_COUNT} more`,
    ),
  ];
}

/** Set each "(3/14)" as a stacked fraction. It keeps its parentheses only if it is squared. */
function typesetExpression(expression) {
  return expression.split(/(\(\d+\/\d+\)²?)/).map((part) => {
    const [, numerator, denominator, square] = part.match(/^\((\d+)\/(\d+)\)(²?)$/) ?? [];
    if (!numerator) return part;
    const fraction = createElement(
      "span",
      { class: "tree-fraction" },
      createElement("span", {}, numerator),
      createElement("span", { class: "unseen" }, "/"),
      createElement("span", {}, denominator),
    );
    return square ? createElement("span", { class: "tree-square" }, createElement("span", {}, "("), fraction, createElement("span", {}, ")"), createElement("sup", {}, "2")) : fraction;
  });
}

export function createArithmetic(view, split) {
  const createBranch = (child) => createElement(
    "div",
    {},
    createElement("strong", {}, child.text),
    createDistributionBar(view, child),
    createElement("span", { class: "small muted" }, `${formatCount(child.row_count, "row")}: ${describeClassCounts(view, child)}`),
  );
  const createStep = ({ label, expression, result }) => createElement(
    "div",
    {},
    createElement("dt", {}, label),
    createElement("dd", {}, typesetExpression(expression), " ", createElement("strong", {}, `=\u00a0${result}`)),
  );
  return [
    createElement("p", { class: "eyebrow" }, split === view.split ? "The arithmetic of the question in use" : "The arithmetic, if you ask"),
    createElement("h3", {}, split.subject),
    createElement("div", { class: "tree-branches" }, createBranch(split.left), createBranch(split.right)),
    createElement("dl", {}, split.steps.map(createStep)),
    createElement("p", { class: "small muted" }, `${EXPLANATIONS[view.criterion]} The best question lowers it the most.`),
  ];
}
