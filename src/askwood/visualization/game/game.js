// A screen is { turn, answers, rejected, guessCount, corrections }. `answers` lists { trait, cut, isYes },
// `rejected` holds the items that the player has denied, and `corrections` is set after "Not right?".
const game = JSON.parse(getById("game").textContent);
const MAX_STRUCK_THROUGH = 40; // up to this many items, eliminated ones stay visible
const MAX_LISTED = 60;
const firstScreen = { turn: createFirstTurn(game), answers: [], rejected: new Set(), guessCount: 0 };
const screens = new ScreenStack(firstScreen, renderScreen);

const formatCount = (count) => count.toLocaleString("en");
const formatAnswer = (isYes) => (isYes === null ? "Don’t know" : isYes ? "Yes" : "No");
const getQuestion = ({ trait, cut }) => game.traits[trait].questions[cut];

/** For example "Cat or Lion". */
function formatAlternatives(members) {
  const names = members.map((item) => game.names[item]);
  names.sort((a, b) => (a.toLowerCase() < b.toLowerCase() ? -1 : 1));
  if (names.length > game.maxNamed) {
    names.splice(game.maxNamed - 1, Infinity, `${formatCount(names.length - game.maxNamed + 1)} others`);
  }
  const last = names.pop();
  return names.length ? `${names.join(", ")} or ${last}` : last;
}

/** The item to ask about by name, when no trait separates the few that remain. */
function getGuess({ trait, members, weights }) {
  if (trait !== NO_QUESTION || members.length < 2 || members.length > game.maxNamed) return undefined;
  return members[weights.indexOf(Math.max(...weights))];
}

function renderCandidates(members) {
  const listed = game.names.length <= MAX_STRUCK_THROUGH ? [...game.names.keys()] : members.slice(0, MAX_LISTED);
  const chips = listed.map((item) => {
    const state = members.includes(item) ? {} : { class: "out", "aria-hidden": "true" };
    return createElement("li", { dir: "auto", ...state }, game.names[item]);
  });
  if (members.length > listed.length) {
    const summary = createElement("summary", {}, `and ${formatCount(members.length - listed.length)} more`);
    const details = createElement("details", {}, summary);
    const listRest = () => details.append(members.slice(listed.length).map((item) => game.names[item]).join(", "));
    details.addEventListener("toggle", listRest, { once: true });
    chips.push(createElement("li", { class: "more" }, details));
  }
  getById("field").replaceChildren(...chips);
}

function renderAnswers(answers) {
  const rows = answers.map((answer) =>
    createElement("li", { dir: "auto" }, `${getQuestion(answer)} `, createElement("b", {}, formatAnswer(answer.isYes))),
  );
  getById("story").replaceChildren(...rows);
}

function renderCorrections({ corrections = [], answers }) {
  const describeChange = (answer) =>
    createElement(
      "span",
      { class: "small muted" },
      `if “${getQuestion(answer)}” should be ${formatAnswer(!answer.isYes)}, not ${formatAnswer(answer.isYes)}`,
    );
  const buttons = corrections.slice(0, MAX_LISTED).map((correction) =>
    createElement(
      "button",
      { type: "button", click: () => applyCorrection(correction) },
      createElement("span", { dir: "auto" }, formatAlternatives(correction.members)),
      correction.answerIndices.flatMap((index) => [" ", describeChange(answers[index])]),
    ),
  );
  getById("corrections").replaceChildren(...buttons);
}

/** The eyebrow, heading and subheading of a screen. */
function getHeadings({ turn, answers, guessCount, corrections }) {
  const { members } = turn, questionCount = answers.length + guessCount;
  if (corrections?.length === 0) return ["Not right?", "Then I give up", `No other ${game.noun} are in my list.`];
  if (corrections) return ["Not right?", "These come closest", "Choose the one that fits, and I will go on from there."];
  if (turn.trait !== NO_QUESTION) {
    return [`Question ${questionCount + 1}`, getQuestion(turn), `${formatCount(members.length)} ${game.noun} still possible`];
  }
  const length = `${questionCount} question${questionCount === 1 ? "" : "s"}`;
  const outcome =
    members.length === 1 ? `Found in ${length}.` : `After ${length}, nothing else that I know tells these apart.`;
  return ["You are thinking of", formatAlternatives(members), outcome];
}

function renderScreen(screen) {
  const { turn, corrections } = screen, focused = document.activeElement;
  const isOver = turn.trait === NO_QUESTION, guess = corrections ? undefined : getGuess(turn);
  const [step, heading, subheading] = getHeadings(screen);
  const progress = isOver ? 1 : 1 - Math.log(turn.members.length) / Math.log(game.names.length);
  document.body.classList.toggle("over", isOver && !corrections);
  getById("step").textContent = step;
  getById("question").textContent = heading;
  getById("count").textContent = subheading;
  getById("guess").textContent = guess === undefined ? "" : `Is it ${game.names[guess]}?`;
  getById("progress").style.width = `${100 * progress}%`;
  getById("answers").hidden = isOver && guess === undefined;
  getById("unsure").hidden = isOver;
  getById("wrong").hidden = !isOver || Boolean(corrections);
  getById("back").disabled = getById("again").disabled = screens.index === 0;
  getById("again").className = getById("answers").hidden ? "primary" : "quiet";
  renderCorrections(screen);
  renderCandidates(corrections?.flatMap(({ members }) => members) ?? turn.members);
  renderAnswers(screen.answers);
  if (focused.disabled || !focused.isConnected || focused.closest("[hidden]")) getById("question").focus();
}

/** A turn over `members` alone, with the traits that `turn` may still ask about. */
function restrictTurn(turn, members) {
  return createTurn(game, members, members.map((item) => game.weights[item]), turn.order, OFF_PLAN);
}

function submitAnswer(isYes) {
  const screen = screens.current, { turn, answers, rejected, guessCount } = screen, guess = getGuess(turn);
  if (turn.trait !== NO_QUESTION) {
    const answer = { trait: turn.trait, cut: turn.cut, isYes };
    screens.push({ ...screen, turn: createNextTurn(game, turn, isYes), answers: [...answers, answer] });
  } else if (guess !== undefined && isYes !== null && !screen.corrections) {
    const members = turn.members.filter((item) => (item === guess) === isYes);
    screens.push({
      ...screen,
      turn: restrictTurn(turn, members),
      rejected: isYes ? rejected : new Set(rejected).add(guess),
      guessCount: guessCount + 1,
    });
  }
}

function rejectResult() {
  const screen = screens.current, rejected = new Set([...screen.rejected, ...screen.turn.members]);
  screens.push({ ...screen, rejected, corrections: findCorrections(game, screen.answers, rejected) });
}

function applyCorrection({ answerIndices, members }) {
  const screen = screens.current;
  const answers = screen.answers.map((answer, index) =>
    answerIndices.includes(index) ? { ...answer, isYes: !answer.isYes } : answer,
  );
  screens.push({ ...screen, turn: restrictTurn(screen.turn, members), answers, corrections: undefined });
}

getById("yes").addEventListener("click", () => submitAnswer(true));
getById("no").addEventListener("click", () => submitAnswer(false));
getById("unsure").addEventListener("click", () => submitAnswer(null));
getById("wrong").addEventListener("click", rejectResult);
getById("back").addEventListener("click", () => screens.moveTo(screens.index - 1));
getById("again").addEventListener("click", () => screens.moveTo(0));
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const button = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key.toLowerCase())}"]`);
  if (button && !button.closest("[hidden]")) button.click();
});
renderScreen(firstScreen);
