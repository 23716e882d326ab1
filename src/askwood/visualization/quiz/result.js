const MAX_LISTED = 5;

function createBar(fraction) {
  return createElement("div", { class: "bar" }, createElement("span", { style: `width: ${100 * fraction}%` }));
}

/** Formats `x` with the significant digits that `tolerance` justifies. */
function formatEstimate(x, tolerance) {
  const getMagnitude = (value) => Math.floor(Math.log10(Math.abs(value)));
  const digitCount = tolerance && x ? getMagnitude(x) - getMagnitude(tolerance) + 2 : 5;
  return formatNumber(x, Math.min(15, Math.max(3, digitCount)));
}

/** The prediction and its limits, rounded to the interval's step, and how often such limits hold. */
function createIntervalText(prediction, limits) {
  const { step, coverage } = quiz.interval;
  const [value, low, high] = [prediction, ...limits].map((x) => formatNumber(Math.round(x / step) * step + 0, 14));
  return [
    createElement("p", { class: "chance interval" }, formatMessage("interval", { value, low, high })),
    createElement("p", { class: "muted small" }, formatMessage("interval_coverage", { count: formatNumber(10 * coverage) })),
  ];
}

function createResultCard({ answers, forecast }, { isRegression, tolerance, scorer }, keepGoingButton, limits) {
  const { scores, prediction, nextColumn, isCertain, isLikely, knownCount } = forecast;
  const headline = isRegression ? formatEstimate(prediction, tolerance) : quiz.outcomes[prediction].label;
  const probabilities = isRegression ? [] : scorer.applyInverseLink(scores);
  const isMostProbable = !isRegression && probabilities[prediction] === Math.max(...probabilities);
  const notes = [...answers]
    .filter(([, answer]) => answer.isOutlier)
    .map(([columnIndex, { text }]) =>
      formatMessage("unusual_result", { answer: text, question: quiz.columns[columnIndex].title }),
    );
  if (!knownCount) {
    const reason = formatMessage(quiz.columns.length ? "no_answers" : "no_questions");
    notes.push(`${reason} ${formatMessage(isMostProbable ? "commonest" : "starting_guess")}`);
  }
  if (knownCount && quiz.beats_baseline === false) notes.push(formatMessage("unproven"));
  let stabilityKey = "unfinished";
  if (isCertain || isLikely) stabilityKey = (isCertain ? "certain" : "likely") + (tolerance ? "_within" : "");
  const stability = formatMessage(stabilityKey, { tolerance: formatNumber(tolerance) });
  return createElement(
    "section",
    { class: "card verdict" },
    createElement("p", { class: "eyebrow" }, formatMessage(knownCount ? "result" : "general_result")),
    createUserText("p", { class: "muted subject" }, quiz.target),
    createUserText("h2", { tabindex: -1, class: headline.length > 24 ? "long" : undefined }, headline),
    limits ? createIntervalText(prediction, limits) : [],
    notes.map((note) => createElement("p", { class: "note" }, note)),
    isRegression ? [] : createProbabilityList(probabilities, prediction, knownCount > 0),
    nextColumn !== null && createElement("p", { class: "muted small" }, stability),
    createElement("div", { class: "row" }, keepGoingButton),
  );
}

/** The author's text for the outcome is shown only if the prediction `isPersonal`. */
function createProbabilityList(probabilities, prediction, isPersonal) {
  const { text } = quiz.outcomes[prediction];
  const order = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
  const visible = order.filter((classIndex, rank) => rank < 2 || probabilities[classIndex] >= 0.005);
  const rows = visible.slice(0, MAX_LISTED).map((classIndex) =>
    createElement(
      "li",
      { class: classIndex === prediction ? "chosen" : undefined },
      createUserText("span", {}, quiz.outcomes[classIndex].label),
      createElement("b", {}, formatPercent(probabilities[classIndex])),
      createBar(probabilities[classIndex]),
    ),
  );
  const threshold = { outcome: quiz.outcomes.at(-1).label, percent: formatPercent(quiz.cutoff) };
  const isDueToThreshold = probabilities[prediction] < probabilities[order[0]] && quiz.cutoff !== 0.5;
  return [
    createElement("p", { class: "chance" }, formatMessage("chance", { percent: formatPercent(probabilities[prediction]) })),
    isPersonal && text && createElement("p", { class: "story", dir: "auto" }, text),
    createElement("ul", { class: "chances" }, rows),
    isDueToThreshold && createElement("p", { class: "note small" }, formatMessage("cutoff", threshold)),
  ];
}

/** The answers with the largest `contributions`, followed by all `answers`. */
function createContributionsCard(answers, contributions, prediction) {
  const { outcomes } = quiz;
  const describeEffect = (effect) => {
    const amount = formatNumber(Math.abs(effect), 2);
    if (!outcomes.length) return formatMessage(effect > 0 ? "raises" : "lowers", { amount });
    if (effect > 0) return formatMessage("towards", { outcome: outcomes[prediction].label });
    if (outcomes.length === 2) return formatMessage("towards", { outcome: outcomes[1 - prediction].label });
    return formatMessage("away", { outcome: outcomes[prediction].label });
  };
  const createAnswerRow = (tag, columnIndex) =>
    createElement(
      tag,
      { class: "answer" },
      createElement("p", {}, createColumnTitle(quiz.columns[columnIndex])),
      createElement("b", { dir: "auto" }, answers.get(columnIndex).text),
    );
  const rows = contributions.slice(0, MAX_LISTED).map(({ columnIndex, effect }) =>
    createElement(
      "li",
      { class: effect > 0 ? "for" : "against" },
      createAnswerRow("div", columnIndex),
      createBar(Math.abs(effect / contributions[0].effect)),
      createElement("p", { class: "muted small" }, describeEffect(effect)),
    ),
  );
  const allRows = [...answers.keys()].map((columnIndex) => createAnswerRow("li", columnIndex));
  return createElement(
    "section",
    { class: "card" },
    rows.length ? [createElement("h3", {}, formatMessage("mattered")), createElement("ol", { class: "trail" }, rows)] : [],
    createElement(
      "details",
      {},
      createElement("summary", {}, formatMessage("all_answers")),
      createElement("ol", { class: "answers" }, allRows),
    ),
  );
}

/** The model's held-out score beside the baseline's. */
function createScoreCard() {
  const { metric, title, score, baseline } = quiz.tested ?? {};
  const key = { accuracy: "accuracy", rmse: "error", mae: "error" }[metric] ?? "other_score";
  const format = metric?.endsWith("accuracy") ? formatPercent : formatNumber;
  const text = quiz.tested
    ? formatMessage(key, { metric: title, score: format(score), baseline: format(baseline) })
    : formatMessage("untested");
  return createElement(
    "section",
    { class: "card" },
    createElement("h3", {}, formatMessage("trust")),
    createElement("p", {}, text),
  );
}
