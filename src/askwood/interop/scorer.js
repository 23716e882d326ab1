const LEFT = 0, RIGHT = 1, BOTH = 2;
const THRESHOLD_SPLIT = 0, CATEGORICAL_SPLIT = 1;
const LEAF = -1;

/** The primitives of a derived feature's expression. A missing value is NaN. */
const PRIMITIVES = {
  add: (a, b) => a + b,
  subtract: (a, b) => a - b,
  multiply: (a, b) => a * b,
  divide: (a, b) => (b === 0 ? NaN : a / b),
  floor: Math.floor,
  modulo: (a, b) => a - b * Math.floor(a / b),
  within: (a, low, high) => (a >= low && a <= high ? a : NaN),
  flush: (a, limit) => (Math.abs(a) < limit ? 0 : a),
};

/** Returns a derived feature's index, its inputs' indices, and a function from a row to its value. */
function prepareDerivedFeature({ index, flatIndices, expression, lookup }) {
  const prepare = (node) => {
    if (!Array.isArray(node)) return () => node;
    const [name, ...operands] = node;
    if (name === "input") return (row) => row[flatIndices[operands[0]]];
    const [first, second, third] = operands.map(prepare), primitive = PRIMITIVES[name];
    return (row) => primitive(first(row), second?.(row), third?.(row));
  };
  const evaluate = prepare(expression), levelsByKey = lookup && new Map(lookup);
  const compute = lookup ? (row) => levelsByKey.get(evaluate(row)) ?? NaN : evaluate;
  return { index, inputs: Object.values(flatIndices), compute };
}

/** Scores rows with an askwood model: prediction = inverse link(base + one leaf from each tree). */
class Scorer {
  constructor(model) {
    this.model = model;
    const { nodeSplit, leftOffset, leftFractions, treeSize, treeWidth } = model;
    const nodeCount = nodeSplit.length;
    this.nodeSplit = Int32Array.from(nodeSplit);
    this.root = new Int32Array(treeSize.length + 1);
    this.left = new Int32Array(nodeCount); // the right child follows it
    this.leftFraction = new Float64Array(nodeCount); // of the node's training weight
    this.valueOffset = new Int32Array(nodeCount); // of a leaf's first entry in `values`
    this.values = Float64Array.from(model.values);
    let node = 0, internalIndex = 0, valueOffset = 0;
    treeSize.forEach((size, tree) => {
      this.root[tree + 1] = node + size;
      for (; node < this.root[tree + 1]; node++) {
        if (nodeSplit[node] === LEAF) {
          this.valueOffset[node] = valueOffset;
          valueOffset += treeWidth[tree];
        } else {
          this.left[node] = node + leftOffset[internalIndex];
          this.leftFraction[node] = leftFractions[internalIndex++];
        }
      }
    });
    this.levelRanks = model.orderings.map((levels) => new Map(levels.map((level, rank) => [level, rank])));
    this.derived = model.derived.map(prepareDerivedFeature);
  }

  /**
   * Sets the derived features of `row` from its source features, and returns it.
   *
   * One is null if an input is null, and else stays unset while an input is unset.
   * `missingValue`, which is NaN or null, replaces a missing result.
   */
  fillDerivedFeatures(row, missingValue) {
    for (const { index, inputs, compute } of this.derived) {
      if (inputs.some((input) => row[input] === null)) row[index] = null;
      else if (inputs.every((input) => input in row)) {
        const value = compute(row);
        row[index] = Number.isNaN(value) ? missingValue : value;
      }
    }
    return row;
  }

  /** The side of a split that an encoded value takes. A missing value is NaN. */
  getSide(split, x) {
    const { splitType, threshold, ordering, missingGoLeft } = this.model;
    if (Number.isNaN(x)) return missingGoLeft[split] ? LEFT : RIGHT;
    if (splitType[split] === THRESHOLD_SPLIT) return x <= threshold[split] ? LEFT : RIGHT;
    if (splitType[split] !== CATEGORICAL_SPLIT) return RIGHT;
    // A category set is the first `threshold` levels of an ordering.
    return this.levelRanks[ordering[split]].get(x) < threshold[split] ? LEFT : RIGHT;
  }

  /** For a row of encoded features, a function from a split to its side. Null takes both. */
  makeRouter(row) {
    const { feature } = this.model;
    return (split) => {
      const x = row[feature[split]];
      return x === null ? BOTH : this.getSide(split, x);
    };
  }

  /** Calls `visit(tree, leaf, weight)` for each leaf that a row reaches. */
  visitLeaves(route, visit) {
    const { nodeSplit, left, leftFraction, root } = this;
    const stack = [];
    for (let tree = 0; tree + 1 < root.length; tree++) {
      stack.push(1, root[tree]);
      while (stack.length) {
        let node = stack.pop();
        let weight = stack.pop();
        while (nodeSplit[node] !== LEAF) {
          const side = route(nodeSplit[node]);
          if (side === BOTH) {
            stack.push(weight * (1 - leftFraction[node]), left[node] + 1);
            weight *= leftFraction[node];
          }
          node = left[node] + Number(side === RIGHT);
        }
        visit(tree, node, weight);
      }
    }
  }

  /** The raw scores, before the inverse link. */
  computeScores(route) {
    const { base, treeOutput, treeWidth } = this.model;
    const scores = [...base];
    this.visitLeaves(route, (tree, leaf, weight) => {
      for (let k = 0; k < treeWidth[tree]; k++) {
        scores[treeOutput[tree] + k] += weight * this.values[this.valueOffset[leaf] + k];
      }
    });
    return scores;
  }

  /** Converts raw scores to a probability for each class, or to a number. */
  applyInverseLink(scores) {
    const { link, classes } = this.model;
    const firstScore = scores[0];
    if (link === "label") return classes.map((_, index) => Number(index === firstScore));
    if (link === "softmax") {
      const maximum = Math.max(...scores);
      const exponentials = scores.map((score) => Math.exp(score - maximum));
      const total = exponentials.reduce((sum, term) => sum + term);
      return exponentials.map((term) => term / total);
    }
    if (classes.length === 0) return link === "exp" ? Math.exp(firstScore) : firstScore;
    if (classes.length === 1) return [1];
    if (classes.length > 2) return scores.map((score) => Math.min(score, 1));
    const positive = link === "logistic" ? 1 / (1 + Math.exp(-firstScore)) : Math.min(firstScore, 1);
    return [1 - positive, positive];
  }

  /** The index of the predicted class, or the predicted number. A tie goes to the earlier class. */
  predictClassOrValue(scores) {
    const { link, classes, rawDecisionThreshold } = this.model;
    if (classes.length === 0) return this.applyInverseLink(scores);
    if (link === "label") return scores[0];
    if (classes.length === 2) return Number(scores[0] > rawDecisionThreshold);
    return scores.indexOf(Math.max(...scores));
  }
}
