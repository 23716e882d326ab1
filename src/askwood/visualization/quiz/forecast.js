const UNANSWERED = 3; // in addition to the scorer's sides: the split's column is unanswered
const MIN_AGREEMENT = 0.985; // fraction of simulated predictions that must agree before a result is offered
const MIN_KNOWN_ANSWERS = 3; // answers other than "don't know" that an offer requires
const EPSILON = 1e-9; // bound on the rounding error of a reordered sum
const OPERATION_BUDGET = 8e6; // additions that one step may spend on the simulation

/**
 * Predicts from partial answers, and selects the next column to ask.
 *
 * `answers` maps a column's index to its features' encoded values, where null is "don't know".
 * Monte Carlo samples draw the unanswered features independently from their marginal distributions,
 * and traverse the trees together as a bitset. A feature of several columns is computed from them.
 */
class Forecaster {
  constructor(scorer, columns, tolerance) {
    Object.assign(this, { scorer, columns });
    const { feature, treeWidth } = scorer.model;
    const cost = treeWidth.reduce((sum, width) => sum + width, feature.length);
    const costPerWord = 32 * cost + scorer.nodeSplit.length;
    this.wordCount = Math.max(4, Math.min(64, Math.floor(OPERATION_BUDGET / costPerWord)));
    this.featureToColumns = [];
    columns.forEach(({ features }, index) => features.forEach(({ at }) => (this.featureToColumns[at] = [index])));
    for (const { index, inputs } of scorer.derived) {
      this.featureToColumns[index] = inputs.flatMap((input) => this.featureToColumns[input]);
    }
    this.splitsByFeature = this.featureToColumns.map(() => []);
    feature.forEach((featureIndex, split) => this.splitsByFeature[featureIndex].push(split));
    this.leftMasks = new Int32Array(feature.length * this.wordCount); // by split, the samples that go left
    this.samplesByFeature = this.drawSamples();
    this.samplesByFeature.forEach((samples, featureIndex) => this.updateLeftMasks(featureIndex, samples));
    this.sampledInputs = []; // by derived feature, the answers that its masks were computed for
    this.reachable = new Int32Array(scorer.nodeSplit.length);
    this.treeOffsets = new Int32Array(scorer.root.length);
    this.nodeWeights = new Float64Array(scorer.nodeSplit.length);
    this.isRegression = scorer.model.classes.length === 0;
    this.tolerance = tolerance ?? (this.isRegression ? this.computeDefaultTolerance() : 0);
  }

  /** The samples of each feature that has a marginal distribution. */
  drawSamples() {
    const sampleCount = 32 * this.wordCount, samplesByFeature = [];
    let seed = 1;
    const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
    for (const { at: featureIndex, values, shares } of this.columns.flatMap(({ features, parts = [] }) => [...features, ...parts])) {
      const total = shares.reduce((sum, fraction) => sum + fraction);
      const sampled = (samplesByFeature[featureIndex] = new Float64Array(sampleCount));
      for (let sample = 0, k = 0, cumulative = shares[0]; sample < sampleCount; sample++) {
        while (cumulative < ((sample + 0.5) / sampleCount) * total) cumulative += shares[++k];
        const other = Math.floor(random() * (sample + 1));
        sampled[sample] = sampled[other];
        sampled[other] = values[k] ?? NaN;
      }
    }
    return samplesByFeature;
  }

  updateLeftMasks(featureIndex, samples) {
    const { scorer, wordCount, leftMasks } = this;
    for (const split of this.splitsByFeature[featureIndex]) {
      leftMasks.fill(0, split * wordCount, (split + 1) * wordCount);
      for (let sample = 0; sample < samples.length; sample++) {
        const left = scorer.getSide(split, samples[sample]) === LEFT;
        leftMasks[split * wordCount + (sample >> 5)] |= left << (sample & 31);
      }
    }
  }

  /** Recomputes the samples of each unanswered feature of several columns, given its answered inputs. */
  conditionSamples(answers) {
    const row = this.makeRow(answers), sampleRow = [];
    for (const { index, inputs, compute } of this.scorer.derived) {
      const key = String(inputs.map((input) => row[input]));
      if (inputs.length === 1 || index in row || this.sampledInputs[index] === key) continue;
      this.sampledInputs[index] = key;
      const samples = Float64Array.from({ length: 32 * this.wordCount }, (_, sample) => {
        for (const input of inputs) sampleRow[input] = row[input] ?? this.samplesByFeature[input][sample];
        return compute(sampleRow);
      });
      this.updateLeftMasks(index, samples);
    }
  }

  /** A tenth of the central 95% range of the simulated predictions, to one significant digit. */
  computeDefaultTolerance() {
    if (this.scorer.root.length <= 2) return 0;
    const sorted = this.simulatePredictions(new Map()).sort((a, b) => a - b);
    const tailCount = Math.floor(sorted.length / 40);
    return Number(((sorted.at(-1 - tailCount) - sorted[tailCount]) / 10).toPrecision(1));
  }

  /** The features that `answers` determine, as a sparse array. */
  makeRow(answers) {
    const row = [];
    for (const [columnIndex, values] of answers) {
      this.columns[columnIndex].features.forEach(({ at: featureIndex }, k) => (row[featureIndex] = values[k]));
    }
    return this.scorer.fillDerivedFeatures(row, this.scorer.model.missing === "blend" ? null : NaN);
  }

  getSides(answers) {
    const row = this.makeRow(answers), route = this.scorer.makeRouter(row);
    return Uint8Array.from(this.scorer.model.feature, (f, split) => (f in row ? route(split) : UNANSWERED));
  }

  /** The raw scores, with both branches of each unanswered split blended. */
  computeScores(sides) {
    return this.scorer.computeScores((split) => Math.min(sides[split], BOTH));
  }

  computeForecast(answers) {
    const sides = this.getSides(answers);
    const scores = this.computeScores(sides);
    const prediction = this.scorer.predictClassOrValue(scores);
    const knownCount = [...answers.values()].filter(([value]) => value !== null).length;
    if (!this.findReachableNodes(sides)) return { scores, prediction, knownCount, nextColumn: null, isCertain: true };
    const simulated = this.simulatePredictions(answers);
    const isWithinTolerance = (sampleResult) => Math.abs(sampleResult - prediction) <= this.tolerance;
    const agreement = simulated.filter(isWithinTolerance).length / simulated.length;
    const isCertain = agreement === 1 && this.isPredictionFixed(sides, prediction);
    const isLikely = agreement >= MIN_AGREEMENT && knownCount >= MIN_KNOWN_ANSWERS;
    const contrast = this.computeContrast(scores, prediction, simulated);
    const { nextColumn, uncertainty } = this.selectNextColumn(answers, sides, contrast);
    return { scores, prediction, knownCount, nextColumn, isCertain, isLikely, agreement, uncertainty };
  }

  /** Lists the reachable nodes, parents first, and returns whether any has an unanswered split. */
  findReachableNodes(sides) {
    const { reachable, treeOffsets, nodeWeights } = this, { root, nodeSplit, left, leftFraction } = this.scorer;
    let n = 0, hasUnanswered = false;
    for (let tree = 0; tree + 1 < root.length; tree++) {
      nodeWeights[(reachable[n++] = root[tree])] = 1;
      for (let i = treeOffsets[tree]; i < n; i++) {
        const node = reachable[i];
        if (nodeSplit[node] === LEAF) continue;
        const side = sides[nodeSplit[node]];
        if (side < BOTH) {
          nodeWeights[(reachable[n++] = left[node] + side)] = nodeWeights[node];
        } else {
          nodeWeights[(reachable[n++] = left[node])] = nodeWeights[node] * leftFraction[node];
          nodeWeights[(reachable[n++] = left[node] + 1)] = nodeWeights[node] * (1 - leftFraction[node]);
          hasUnanswered ||= side === UNANSWERED;
        }
      }
      treeOffsets[tree + 1] = n;
    }
    return hasUnanswered;
  }

  /** The prediction for each sample. */
  simulatePredictions(answers) {
    this.conditionSamples(answers);
    const { scorer, wordCount, leftMasks } = this, sides = this.getSides(answers);
    const { root, nodeSplit, left, leftFraction, values, valueOffset } = scorer;
    const { base, treeOutput, treeWidth } = scorer.model;
    const sampleCount = 32 * wordCount, sharedScores = [...base];
    const sampleScores = new Float64Array(sampleCount * base.length);
    const pending = [], masks = []; // masks[n] holds the samples at the nth pending node
    const getMask = (n) => (masks[n] ??= new Int32Array(wordCount));
    for (let tree = 0; tree + 1 < root.length; tree++) {
      const output = treeOutput[tree], width = treeWidth[tree];
      getMask(0).fill(-1);
      pending.push({ node: root[tree], weight: 1, hasAllSamples: true });
      while (pending.length) {
        let { node, weight, hasAllSamples } = pending.pop();
        let mask = getMask(pending.length), hasSamples = 1;
        while (hasSamples && nodeSplit[node] !== LEAF) {
          const split = nodeSplit[node], side = sides[split];
          if (side < BOTH) {
            node = left[node] + side;
            continue;
          }
          const leftMask = getMask(pending.length + 1);
          if (side === BOTH) {
            leftMask.set(mask);
            pending.push({ node: left[node] + 1, weight: weight * (1 - leftFraction[node]), hasAllSamples });
            weight *= leftFraction[node];
          } else {
            hasAllSamples = false;
            hasSamples = 0;
            for (let w = 0; w < wordCount; w++) {
              hasSamples |= leftMask[w] = mask[w] & leftMasks[split * wordCount + w];
              mask[w] ^= leftMask[w];
            }
            pending.push({ node: left[node] + 1, weight, hasAllSamples });
          }
          mask = leftMask;
          node = left[node];
        }
        for (let k = 0; hasSamples && k < width; k++) {
          const value = weight * values[valueOffset[node] + k];
          if (hasAllSamples) sharedScores[output + k] += value;
          else if (value) addMasked(mask, value, sampleScores, (output + k) * sampleCount);
        }
      }
    }
    const getSampleScores = (sample) => sharedScores.map((score, k) => score + sampleScores[k * sampleCount + sample]);
    return Array.from({ length: sampleCount }, (_, sample) => scorer.predictClassOrValue(getSampleScores(sample)));
  }

  /** Whether no remaining answers can change `prediction` by more than the tolerance. */
  isPredictionFixed(sides, prediction) {
    const { scorer } = this, { base, rawDecisionThreshold, classes } = scorer.model;
    if (base.length > 1) {
      const bounds = this.computeUpperBounds(sides, prediction);
      return base.every((b, k) => k === prediction || b - base[prediction] + bounds[k] < -EPSILON);
    }
    const low = base[0] - this.computeUpperBounds(sides, 0)[0], high = base[0] + this.computeUpperBounds(sides, -1)[0];
    if (classes.length === 2) {
      return prediction ? low > rawDecisionThreshold + EPSILON : high < rawDecisionThreshold - EPSILON;
    }
    return [low, high].every((end) => Math.abs(scorer.predictClassOrValue([end]) - prediction) <= this.tolerance);
  }

  /**
   * For each output, an upper bound on its sum over the trees minus that of `referenceOutput`.
   * The entry of `referenceOutput` itself bounds the negation of its sum.
   */
  computeUpperBounds(sides, referenceOutput) {
    const { reachable, treeOffsets } = this, { nodeSplit, left, leftFraction, values, valueOffset } = this.scorer;
    const { base, treeOutput, treeWidth } = this.scorer.model;
    const nodeBounds = new Float64Array(nodeSplit.length), totals = base.map(() => 0);
    treeWidth.forEach((width, tree) => {
      const output = treeOutput[tree], referenceOffset = referenceOutput - output;
      const hasReference = referenceOffset >= 0 && referenceOffset < width;
      for (let k = 0; k < width; k++) {
        for (let i = treeOffsets[tree + 1] - 1; i >= treeOffsets[tree]; i--) {
          const node = reachable[i], child = left[node];
          if (nodeSplit[node] === LEAF) {
            const offset = valueOffset[node];
            const referenceValue = hasReference ? values[offset + referenceOffset] : 0;
            nodeBounds[node] = (k === referenceOffset ? 0 : values[offset + k]) - referenceValue;
            continue;
          }
          const side = sides[nodeSplit[node]];
          if (side < BOTH) nodeBounds[node] = nodeBounds[child + side];
          else if (side === UNANSWERED) nodeBounds[node] = Math.max(nodeBounds[child], nodeBounds[child + 1]);
          else {
            const fraction = leftFraction[node];
            nodeBounds[node] = fraction * nodeBounds[child] + (1 - fraction) * nodeBounds[child + 1];
          }
        }
        const rootBound = nodeBounds[reachable[treeOffsets[tree]]];
        totals[output + k] += rootBound;
        if (k !== referenceOffset) continue;
        for (let other = 0; other < totals.length; other++) {
          if (other < output || other >= output + width) totals[other] += rootBound;
        }
      }
    });
    return totals;
  }

  /** Output weights that contrast the predicted class with the others, by their probabilities. */
  computeContrast(scores, prediction, simulated) {
    if (scores.length === 1) return [1];
    const otherWeights = this.scorer.applyInverseLink(scores).map((p) => p + EPSILON);
    for (const sampleResult of simulated) otherWeights[sampleResult] += 1;
    otherWeights[prediction] = 0;
    const total = otherWeights.reduce((sum, weight) => sum + weight);
    return otherWeights.map((weight, k) => (k === prediction ? 1 : -weight / total));
  }

  /** The unanswered column with the largest variance of the contrast. A single tree keeps its order. */
  selectNextColumn(answers, sides, contrast) {
    const { reachable, treeOffsets, nodeWeights } = this;
    const unansweredColumns = this.featureToColumns.map((columns) => columns.filter((index) => !answers.has(index)));
    const { nodeSplit, left, leftFraction, values, valueOffset } = this.scorer;
    const { feature, treeOutput, treeWidth } = this.scorer.model;
    const expected = new Float64Array(nodeSplit.length);
    const effects = new Float64Array(feature.length); // of going left, for each split
    const gains = this.columns.map(() => -Infinity);
    let shallowestColumn = null;
    treeWidth.forEach((width, tree) => {
      for (let i = treeOffsets[tree + 1] - 1; i >= treeOffsets[tree]; i--) {
        const node = reachable[i], split = nodeSplit[node], child = left[node];
        if (split === LEAF) {
          for (let k = 0; k < width; k++) {
            expected[node] += contrast[treeOutput[tree] + k] * values[valueOffset[node] + k];
          }
        } else if (sides[split] < BOTH) {
          expected[node] = expected[child + sides[split]];
        } else {
          const difference = expected[child] - expected[child + 1];
          expected[node] = expected[child + 1] + leftFraction[node] * difference;
          if (sides[split] !== UNANSWERED) continue;
          effects[split] += nodeWeights[node] * difference;
          // The node's own variance, which matters where effects cancel across branches.
          const columnIndices = unansweredColumns[feature[split]];
          shallowestColumn = columnIndices[0];
          const variance = nodeWeights[node] * leftFraction[node] * (1 - leftFraction[node]) * difference ** 2;
          for (const index of columnIndices) gains[index] = Math.max(gains[index], 0) + variance / columnIndices.length;
        }
      }
    });
    this.addVariances(effects, gains, unansweredColumns);
    const uncertainty = Math.sqrt(gains.reduce((sum, gain) => sum + Math.max(gain, 0), 0));
    const bestColumn = gains.reduce((best, gain, index) => (gain > gains[best] ? index : best), shallowestColumn);
    return { nextColumn: treeWidth.length === 1 ? shallowestColumn : bestColumn, uncertainty };
  }

  /** Adds to each column's gain the variance, over the samples, of its splits' summed effects. */
  addVariances(effects, gains, unansweredColumns) {
    const wordCount = Math.min(this.wordCount, 16), sampleCount = 32 * wordCount, effectsByColumn = new Map();
    this.scorer.model.feature.forEach((feature, split) => {
      if (!effects[split]) return;
      const columnIndices = unansweredColumns[feature], start = split * this.wordCount;
      const mask = this.leftMasks.subarray(start, start + wordCount);
      for (const columnIndex of columnIndices) {
        if (!effectsByColumn.has(columnIndex)) effectsByColumn.set(columnIndex, new Float64Array(sampleCount));
        // The inputs of a derived feature share its variance equally.
        addMasked(mask, effects[split] / Math.sqrt(columnIndices.length), effectsByColumn.get(columnIndex), 0);
      }
    });
    for (const [columnIndex, sampleEffects] of effectsByColumn) {
      const mean = sampleEffects.reduce((sum, effect) => sum + effect) / sampleCount;
      gains[columnIndex] += sampleEffects.reduce((sum, effect) => sum + (effect - mean) ** 2, 0) / sampleCount;
    }
  }

  /**
   * The [low, high] limits around `prediction`, or null if the known answers are too few.
   *
   * `interval` was calibrated on complete rows, so the simulated spread that the unknown answers
   * cause is added to its offsets in quadrature.
   */
  computeInterval(answers, prediction, { coverage, strata, bounds }) {
    const known = new Map([...answers].filter(([, [value]]) => value !== null));
    if (!known.size && this.columns.length) return null;
    const sorted = this.simulatePredictions(known).sort((a, b) => a - b);
    const tailCount = Math.floor((sorted.length * (1 - coverage)) / 2);
    const [lowest, highest] = [sorted[tailCount], sorted.at(-1 - tailCount)];
    const [, lowOffset, highOffset] = strata.find(([edge]) => edge === null || prediction <= edge);
    if (highest - lowest > Math.max(highOffset - lowOffset, 2 * this.tolerance)) return null;
    const widen = (margin, spread) => Math.min(margin, 0) + Math.hypot(Math.max(margin, 0), Math.max(spread, 0));
    const limits = [prediction - widen(-lowOffset, prediction - lowest), prediction + widen(highOffset, highest - prediction)];
    return limits.map((limit) => Math.min(Math.max(limit, bounds[0] ?? -Infinity), bounds[1] ?? Infinity));
  }

  /** Each answer's effect on the predicted probability or value, relative to "don't know". */
  computeContributions(answers, prediction) {
    const computeResponse = (subset) => {
      const response = this.scorer.applyInverseLink(this.computeScores(this.getSides(subset)));
      return this.isRegression ? response : response[prediction];
    };
    const fullResponse = computeResponse(answers);
    const omitColumn = (columnIndex) => new Map([...answers].filter(([other]) => other !== columnIndex));
    return [...answers.keys()]
      .map((columnIndex) => ({ columnIndex, effect: fullResponse - computeResponse(omitColumn(columnIndex)) }))
      .filter(({ effect }) => Math.abs(effect) > EPSILON * Math.abs(fullResponse))
      .sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect));
  }
}

/** Adds `value` to the total of each sample whose bit is set in `mask`. */
function addMasked(mask, value, totals, start) {
  for (let w = 0; w < mask.length; w++) {
    for (let bits = mask[w]; bits; bits &= bits - 1) {
      totals[start + 32 * w + 31 - Math.clz32(bits & -bits)] += value;
    }
  }
}
