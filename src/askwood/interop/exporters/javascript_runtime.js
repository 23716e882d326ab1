const scorer = new Scorer(model);
const codes = model.features.map(({ levels }) => new Map(levels.map((x, code) => [x, code])));
const foldedCodes = model.matchKeys.map((pairs) => new Map(pairs));
const characterMap = new Map(
  model.characterMap.flatMap(([target, sources]) => Array.from(sources, (source) => [source, target])),
);

/** Removes differences of case, spacing and Unicode form, by askwood's rule and not the engine's. */
function foldText(value) {
  const mapped = Array.from(String(value), (character) => characterMap.get(character) ?? character);
  return mapped.join("").split(" ").filter(Boolean).join(" ");
}

function mapWordCharacter(character) {
  const { ignored, separators, standalone, folded } = model.wordRule;
  const code = character.codePointAt(0);
  const isInRanges = (ranges) => ranges.some(([low, high]) => low <= code && code <= high);
  if (isInRanges(ignored)) return "";
  if (isInRanges(separators)) return " ";
  return isInRanges(standalone) ? ` ${character} ` : (folded[character] ?? character);
}

/** The set of folded words in a text. A missing text has none. */
function findWords(value) {
  const text = Number.isNaN(value) ? "" : String(value ?? "");
  return new Set(Array.from(text, mapWordCharacter).join("").split(" "));
}

/** `wordsByName` caches the words of each text in `row`. */
function encodeFeature(row, { name, kind, levels }, index, wordsByName) {
  if (!Object.hasOwn(row, name)) {
    throw new TypeError(`The model needs the column ${JSON.stringify(name)}. Use null if it is missing.`);
  }
  const value = row[name];
  if (kind === "text") {
    if (!wordsByName.has(name)) wordsByName.set(name, findWords(value));
    return Number(wordsByName.get(name).has(model.words[index]));
  }
  if (value === null || value === undefined || Number.isNaN(value)) return NaN;
  if (levels.length) return codes[index].get(value) ?? foldedCodes[index].get(foldText(value)) ?? NaN;
  const expected = kind === "date" ? "Date" : "number";
  if (expected === "Date" && value instanceof Date) return value.getTime() / 86400e3;
  if (expected === "number" && ["number", "bigint", "boolean"].includes(typeof value)) {
    return model.missingCodes[index].includes(Number(value)) ? NaN : Number(value);
  }
  throw new TypeError(`${JSON.stringify(name)} must be a ${expected}, not this ${typeof value}.`);
}

function makeRouter(row, missing) {
  const allowed = model.link === "label" ? ["learned"] : ["learned", "blend"];
  if (!allowed.includes(missing)) throw new RangeError(`missing must be ${allowed.join(" or ")}.`);
  const wordsByName = new Map();
  const encoded = model.features.map((feature, index) => encodeFeature(row, feature, index, wordsByName));
  const missingValue = missing === "blend" ? null : NaN;
  const values = encoded.map((x) => (Number.isNaN(x) ? missingValue : x));
  return scorer.makeRouter(scorer.fillDerivedFeatures(values, missingValue));
}

function computeScores(row, missing) {
  const scores = scorer.computeScores(makeRouter(row, missing));
  if (!model.hasOffset) return scores;
  const feature = model.features.at(-1);
  const offset = encodeFeature(row, feature, model.features.length - 1);
  if (!(Math.abs(offset) <= model.maxOffset)) {
    throw new RangeError(`The offset ${JSON.stringify(feature.name)} must be finite, not ${row[feature.name]}.`);
  }
  return [scores[0] + offset];
}

/** Applies `convert` to the raw scores, or to each output's score if there are several outputs. */
function mapOutputs(scores, convert) {
  return outputs.length ? scores.map((score) => convert([score])) : convert(scores);
}

/** The names of several outputs, for which predict and predictProba return arrays. Else empty. */
export const outputs = model.outputs;

/** The labels, in the order of predictProba's result. Empty where a number is predicted. */
export const classes = model.classes;

/** What a row must hold: the name and kind of each column, and its levels if it has any. */
export const columns = [...new Map(model.features.map((feature) => [feature.name, feature])).values()];

/** The label or number for a row: an object of typed values by column name, null if missing. */
export function predict(row, { missing = model.missing } = {}) {
  return mapOutputs(computeScores(row, missing), (scores) => {
    const prediction = scorer.predictClassOrValue(scores);
    return classes.length ? classes[prediction] : prediction;
  });
}

/** The probability of each class. */
export function predictProba(row, { missing = model.missing } = {}) {
  if (!classes.length) throw new TypeError("This model predicts a number. Use predict.");
  return mapOutputs(computeScores(row, missing), (scores) => scorer.applyInverseLink(scores));
}

/** The leaf that a row reaches in each tree, counted from that tree's root. */
export function leaves(row) {
  const leafIndices = [];
  scorer.visitLeaves(makeRouter(row, "learned"), (tree, leaf) => leafIndices.push(leaf - scorer.root[tree]));
  return leafIndices;
}
