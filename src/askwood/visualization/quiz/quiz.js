// A screen is { name, answers, forecast, ... }, where `answers` maps a column index to its answer.
const setSaplingProgress = drawSapling(getById("sapling"));
setSaplingProgress(1);
const forecaster = new Forecaster(new Scorer(await unpack(quiz.model)), quiz.columns, quiz.tolerance);
const screens = new ScreenStack({ name: "welcome" }, renderScreen);

/** Answers as `Forecaster` takes them: an encoded value for each of a column's features. */
function encodeAnswers(answers) {
  const missingValue = forecaster.scorer.model.missing === "blend" ? null : NaN;
  const encodeValue = (value, { option }) => {
    if (Array.isArray(value)) return Number(value.includes(option));
    return Number.isNaN(value) ? missingValue : value;
  };
  const encodeEntry = ([columnIndex, { value }]) => [
    columnIndex,
    quiz.columns[columnIndex].features.map((feature) => encodeValue(value, feature)),
  ];
  return new Map([...answers].map(encodeEntry));
}

/** The screen that follows `answers`. An offer or an early result is shown only once. */
function computeNextScreen(answers, { wasOffered, wantsAllQuestions, progress = 0, initialUncertainty }) {
  const forecast = forecaster.computeForecast(encodeAnswers(answers));
  const { nextColumn, isCertain, isLikely, knownCount, agreement, uncertainty } = forecast;
  initialUncertainty ??= uncertainty;
  let name = "question";
  if (nextColumn === null || (isCertain && knownCount && !wantsAllQuestions)) name = "result";
  else if (isLikely && !wasOffered) name = "offer";
  // The number of questions is not known in advance, so each answer covers part of the remainder.
  const resolved = Math.max(0, 1 - uncertainty / initialUncertainty || 0);
  const estimate = answers.size ? (agreement ** 4 + resolved) / 2 : 0;
  const minimum = answers.size ? progress + (1 - progress) / quiz.columns.length : 0;
  progress = Math.max(minimum, Math.min(estimate || 0, progress + (1 - progress) / 3));
  return { name, answers, forecast, wasOffered, wantsAllQuestions, progress, initialUncertainty };
}

function createNavigationButtons() {
  return createElement(
    "div",
    { class: "row navigation" },
    createActionButton("back", "quiet", () => screens.moveTo(screens.index - 1)),
    createActionButton("start_again", "quiet", () => screens.moveTo(0)),
  );
}

function createShowResultButton(screen) {
  return createActionButton("show_result", "primary", () => screens.push({ ...screen, name: "result" }));
}

function createKeepGoingButton(screen) {
  const changes = { name: "question", wasOffered: true, wantsAllQuestions: screen.forecast.isCertain };
  const button = createActionButton("keep_going", undefined, () => screens.push({ ...screen, ...changes, answer: undefined }));
  // Further answers cannot change a certain result, so the label says what they can change.
  if (screen.forecast.isCertain) button.textContent = formatMessage(forecaster.isRegression ? "refine_number" : "refine_chance");
  return button;
}

function createQuestionScreen(screen) {
  const { answers, forecast, answer: previous } = screen, column = quiz.columns[forecast.nextColumn];
  const onAnswer = (answer) => {
    screen.answer = answer;
    screens.push(computeNextScreen(new Map(answers).set(forecast.nextColumn, answer), screen));
  };
  const createSkipButton = (key, value) => {
    const button = createChoiceButton({ value, text: formatMessage(key) }, onAnswer, previous);
    button.dataset.action = key;
    return button;
  };
  const number = createElement("span", { class: "eyebrow" }, formatMessage("question", { number: answers.size + 1 }));
  const title = createElement("span", { id: "asked" }, createColumnTitle(column));
  const control = CONTROL_FACTORIES[column.control](column, onAnswer, previous);
  const canFinish =
    (screen.wasOffered && (forecast.isLikely || forecast.isCertain)) ||
    answers.size - forecast.knownCount >= MIN_KNOWN_ANSWERS;
  return createElement(
    "section",
    { class: "card question", "data-column": column.name, keydown: handleDigitKey },
    createElement("h2", { tabindex: -1, class: column.title.length > 70 ? "long" : undefined }, number, " ", title),
    createElement("div", { role: "group", "aria-labelledby": "asked" }, control),
    createElement(
      "div",
      { class: "row skip-buttons" },
      createSkipButton("dont_know", null),
      column.blank && createSkipButton("does_not_apply", NaN),
      canFinish && createShowResultButton(screen),
    ),
  );
}

function handleDigitKey({ key, currentTarget, repeat, ctrlKey, metaKey, altKey }) {
  if (repeat || ctrlKey || metaKey || altKey || !/^\d$/.test(key)) return;
  currentTarget.querySelector(`[aria-keyshortcuts="${key}"]`)?.click();
}

function createOfferScreen(screen) {
  return createElement(
    "section",
    { class: "card offer" },
    createElement("h2", { tabindex: -1 }, formatMessage("offer_title")),
    createElement("p", { class: "lead" }, formatMessage("offer")),
    createElement("div", { class: "row" }, createShowResultButton(screen), createKeepGoingButton(screen)),
  );
}

function createResultScreen(screen) {
  const { answers, forecast } = screen;
  const contributions = forecaster.computeContributions(encodeAnswers(answers), forecast.prediction);
  const isFinal = forecast.nextColumn === null || (forecast.isCertain && forecaster.isRegression && !forecaster.tolerance);
  const limits = quiz.interval && forecaster.computeInterval(encodeAnswers(answers), forecast.prediction, quiz.interval);
  const card = createResultCard(screen, forecaster, !isFinal && createKeepGoingButton(screen), limits);
  card.dataset.scores = JSON.stringify(forecast.scores);
  card.dataset.certain = forecast.isCertain;
  return [card, answers.size && createContributionsCard(answers, contributions, forecast.prediction), createScoreCard()];
}

const SCREEN_FACTORIES = { question: createQuestionScreen, offer: createOfferScreen, result: createResultScreen };

function renderScreen(screen) {
  const isWelcome = screen.name === "welcome", progressBar = getById("progress");
  const progress = screen.name === "question" ? screen.progress : 1;
  document.body.dataset.screen = screen.name;
  getById("welcome").hidden = !isWelcome;
  getById("screen").replaceChildren(
    isWelcome ? "" : createElement("div", {}, SCREEN_FACTORIES[screen.name](screen), createNavigationButtons()),
  );
  progressBar.hidden = isWelcome;
  progressBar.ariaValueNow = Math.round(100 * progress);
  progressBar.firstChild.style.width = `${100 * progress}%`;
  setSaplingProgress(0.1 + 0.9 * progress);
  document.querySelector(isWelcome ? "h1" : "h2").focus({ preventScroll: true });
  scrollTo(0, 0);
}

const firstScreen = computeNextScreen(new Map(), {});
getById("start").addEventListener("click", () => screens.push({ ...firstScreen }));
getById("start").disabled = false;
