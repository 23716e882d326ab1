// The rules of play. learners/identification/player.py and greedy.py implement the same ones.
const UNKNOWN = -1;
const NO_QUESTION = -1;
const OFF_PLAN = -1;
const TIE_RATIO = 1 + 1e-10;

/** The largest weight that a split on this trait eliminates for either answer, and its cut. */
function findBestCut({ codes, ordered }, members, weights) {
  const histogram = new Map();
  members.forEach((item, index) => {
    if (codes[item] !== UNKNOWN) histogram.set(codes[item], (histogram.get(codes[item]) ?? 0) + weights[index]);
  });
  const presentCodes = [...histogram.keys()].sort((a, b) => a - b), codeCount = presentCodes.length;
  const totalWeight = presentCodes.reduce((sum, code) => sum + histogram.get(code), 0);
  let leftWeight = 0, maxEliminated = 0, bestCut = 0;
  for (let k = 0; codeCount > 1 && k < codeCount - ordered; k++) {
    leftWeight = leftWeight * ordered + histogram.get(presentCodes[k]);
    const rightWeight = Math.max(totalWeight - leftWeight, histogram.get(presentCodes[(k + 1) % codeCount]));
    if (Math.min(leftWeight, rightWeight) > maxEliminated * TIE_RATIO) {
      maxEliminated = Math.min(leftWeight, rightWeight);
      bestCut = ordered ? (presentCodes[k] + presentCodes[k + 1] - 1) >> 1 : presentCodes[k];
    }
  }
  return [maxEliminated, bestCut];
}

/** A turn whose question is that of the plan's `node`, or else the greedy one. */
function createTurn(game, members, weights, order, node) {
  const turn = { members, weights, order, node };
  if (node !== OFF_PLAN && game.plan.trait[node] !== NO_QUESTION) {
    return { ...turn, trait: game.plan.trait[node], cut: game.plan.cut[node] };
  }
  let best = { trait: NO_QUESTION, cut: 0 }, bestScore = 0;
  for (const trait of order) {
    const { late, cost } = game.traits[trait];
    if (late && best.trait !== NO_QUESTION && !game.traits[best.trait].late) break;
    const [eliminated, cut] = findBestCut(game.traits[trait], members, weights);
    if (eliminated > bestScore * cost * TIE_RATIO) {
      best = { trait, cut };
      bestScore = eliminated / cost;
    }
  }
  return { ...turn, node: OFF_PLAN, ...best };
}

function createFirstTurn(game) {
  return createTurn(game, [...game.names.keys()], game.weights, game.order, 0);
}

/** Whether `item` contradicts an answer. An unknown value and "don't know" contradict nothing. */
function contradicts(game, item, { trait, cut, isYes }) {
  const { codes, ordered, yesPasses } = game.traits[trait], code = codes[item];
  if (isYes === null || code === UNKNOWN) return false;
  return (ordered ? code <= cut : code === cut) !== (isYes === yesPasses);
}

/** `isYes` is true, false, or null for "don't know". */
function createNextTurn(game, { members, weights, order, node, trait, cut }, isYes) {
  if (isYes === null) return createTurn(game, members, weights, order.filter((other) => other !== trait), OFF_PLAN);
  const { codes, yesPasses } = game.traits[trait], remaining = [], remainingWeights = [];
  members.forEach((item, index) => {
    if (contradicts(game, item, { trait, cut, isYes })) return;
    remaining.push(item);
    remainingWeights.push(codes[item] === UNKNOWN ? weights[index] / 2 : weights[index]);
  });
  const child = node === OFF_PLAN ? OFF_PLAN : game.plan.left[node] + (isYes !== yesPasses);
  return createTurn(game, remaining, remainingWeights, order, child);
}

/**
 * Groups the items outside `excluded` by the indices of the `answers` that they contradict.
 *
 * Returns the groups with the fewest contradictions, as { answerIndices, members }, heaviest first.
 */
function findCorrections(game, answers, excluded) {
  const groups = new Map();
  let minCount = Infinity;
  for (const item of game.names.keys()) {
    if (excluded.has(item)) continue;
    const answerIndices = [...answers.keys()].filter((index) => contradicts(game, item, answers[index]));
    if (answerIndices.length > minCount) continue;
    if (answerIndices.length < minCount) groups.clear();
    minCount = answerIndices.length;
    const key = String(answerIndices);
    if (!groups.has(key)) groups.set(key, { answerIndices, members: [], weight: 0 });
    groups.get(key).members.push(item);
    groups.get(key).weight += game.weights[item];
  }
  return [...groups.values()].sort((a, b) => b.weight - a.weight);
}
