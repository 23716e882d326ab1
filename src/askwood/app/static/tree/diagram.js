// The tree as boxes and branches, with one tab stop and arrow-key navigation.

import { createElement, createSvgElement, formatCount, setChildren } from "../ui.js";

const MIN_COLUMN_WIDTH = 84;
const MAX_COLUMN_WIDTH = 230;
const MAX_NODE_WIDTH = 250;
const NODE_GAP = 6;
const NODE_HEIGHT = 96;
const LEVEL_HEIGHT = 122;
const MAX_LEGEND_ENTRIES = 10;

/** A node's classes as a stacked bar, or its mean as a fraction of the range of the drawn means. */
export function createDistributionBar(view, node) {
  const createSegment = (fraction, background) => createElement("span", { style: { width: `${100 * fraction}%`, background } });
  const attributes = { class: "tree-bar", "aria-hidden": "true" };
  if (node.mean === null) {
    const segments = node.class_counts.map((count, index) => count > 0 && createSegment(count / node.row_count, view.classes[index].color));
    return createElement("span", attributes, segments);
  }
  const means = [node.mean, ...view.nodes.map(({ mean }) => mean)];
  const low = Math.min(0, ...means);
  return createElement("span", attributes, createSegment((node.mean - low) / (Math.max(...means) - low || 1), "var(--accent)"));
}

export function describeClassCounts(view, node) {
  if (node.mean !== null) return `average ${node.prediction}`;
  const entries = node.class_counts.map((count, index) => count > 0 && `${count.toLocaleString("en")} ${view.classes[index].label}`);
  const present = entries.filter(Boolean);
  return present.slice(0, MAX_LEGEND_ENTRIES).join(", ") + (present.length > MAX_LEGEND_ENTRIES ? ", …" : "");
}

/** Return each path's column: leaves are consecutive, and a parent is midway between its children. */
function assignColumns(nodes) {
  const paths = new Set(nodes.map(({ path }) => path));
  const columns = new Map();
  for (const path of paths) if (!paths.has(`${path}L`)) columns.set(path, columns.size);
  const columnCount = columns.size;
  for (const path of [...paths].reverse()) {
    if (!columns.has(path)) columns.set(path, (columns.get(`${path}L`) + columns.get(`${path}R`)) / 2);
  }
  return { columns, columnCount };
}

function findNeighbor(nodes, path, key) {
  const level = nodes.map((node) => node.path).filter((other) => other.length === path.length);
  const neighbor = {
    ArrowUp: path.slice(0, -1),
    ArrowDown: `${path}L`,
    ArrowLeft: level[level.indexOf(path) - 1],
    ArrowRight: level[level.indexOf(path) + 1],
    Home: "",
  }[key];
  return nodes.some((node) => node.path === neighbor) ? neighbor : undefined;
}

export function createDiagram(selectNode) {
  let view;
  const tree = createElement("div", {
    class: "tree-nodes",
    role: "tree",
    "aria-label": "Decision tree",
    "aria-orientation": "horizontal",
    "aria-describedby": "tree-keys",
  });
  const viewport = createElement("div", { class: "tree-viewport" }, tree);
  const legend = createElement("p", { class: "tree-legend small muted" });
  const getElementId = (path) => `tree-node-${path}`;

  function moveSelection(path) {
    document.getElementById(getElementId(path)).focus();
    return selectNode(path);
  }

  function createNode(node, center, width) {
    const { path, answer, question, hidden_split_count: hiddenCount } = node;
    const isSelected = path === view.path;
    const outcome = question ? `asks ${question}` : `predicts ${node.prediction}`;
    const counts = `${formatCount(node.row_count, "row")} (${describeClassCounts(view, node)})`;
    const description = `${answer ?? "All rows"}: ${counts}, ${outcome}`;
    const handleKey = (event) => {
      if (!/^(Arrow|Home)/.test(event.key) || event.altKey || event.metaKey) return undefined;
      event.preventDefault();
      const neighbor = findNeighbor(view.nodes, path, event.key);
      return neighbor !== undefined && moveSelection(neighbor);
    };
    return createElement(
      "div",
      {
        id: getElementId(path),
        class: `tree-node${question ? "" : " leaf"}${hiddenCount ? " collapsed" : ""}`,
        role: "treeitem",
        tabindex: isSelected ? 0 : -1,
        title: description,
        "aria-selected": String(isSelected),
        "aria-expanded": question && String(!hiddenCount),
        "aria-level": path.length + 1,
        "aria-setsize": path ? 2 : 1,
        "aria-posinset": path.endsWith("R") ? 2 : 1,
        style: { left: `${center - width / 2}px`, top: `${path.length * LEVEL_HEIGHT}px`, width: `${width}px`, height: `${NODE_HEIGHT}px` },
        click: () => moveSelection(path),
        keydown: handleKey,
      },
      createElement("span", { class: "tree-answer" }, answer ?? "All rows"),
      createDistributionBar(view, node),
      createElement("span", { class: "muted" }, formatCount(node.row_count, "row")),
      createElement("strong", {}, hiddenCount ? formatCount(hiddenCount + 1, "leaf", "leaves") : question ?? `→ ${node.prediction}`),
    );
  }

  function drawTree() {
    const { columns, columnCount } = assignColumns(view.nodes);
    const columnWidth = Math.max(MIN_COLUMN_WIDTH, Math.min(MAX_COLUMN_WIDTH, Math.floor((viewport.clientWidth - NODE_GAP) / columnCount)));
    const getCenter = (path) => (columns.get(path) + 0.5) * columnWidth;
    const width = columnCount * columnWidth;
    const height = Math.max(...view.nodes.map(({ path }) => path.length)) * LEVEL_HEIGHT + NODE_HEIGHT;
    const createBranch = ({ path, row_count: rowCount }) => {
      const bottom = path.length * LEVEL_HEIGHT;
      const top = bottom - LEVEL_HEIGHT + NODE_HEIGHT;
      const [start, end, middle] = [getCenter(path.slice(0, -1)), getCenter(path), (top + bottom) / 2];
      return createSvgElement("path", {
        class: view.path.startsWith(path) ? "selected" : null,
        d: `M${start} ${top}C${start} ${middle + 6} ${end} ${middle - 6} ${end} ${bottom}`,
        "stroke-width": 1.5 + (6 * rowCount) / view.nodes[0].row_count,
      });
    };
    // A parent is at least 1.5 columns from its neighbors, so it has room for a longer question.
    const getWidth = ({ path }) => Math.min(MAX_NODE_WIDTH, columnWidth * (columns.has(`${path}L`) ? 1.5 : 1) - NODE_GAP);
    Object.assign(tree.style, { width: `${width}px`, height: `${height}px` });
    setChildren(
      tree,
      createSvgElement("svg", { width, height, "aria-hidden": "true" }, view.nodes.slice(1).map(createBranch)),
      view.nodes.map((node) => createNode(node, getCenter(node.path), getWidth(node))),
    );
    revealSelection(getCenter(view.path), view.path.length * LEVEL_HEIGHT, columnWidth);
  }

  /** Scroll only the diagram, and only if the selected node or its children are out of sight. */
  function revealSelection(center, top, margin) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = viewport;
    if (center - margin < scrollLeft || center + margin > scrollLeft + clientWidth) viewport.scrollLeft = center - clientWidth / 2;
    viewport.scrollTop = Math.min(top, Math.max(scrollTop, top + 2 * LEVEL_HEIGHT - clientHeight));
  }

  function drawLegend() {
    const createEntry = ({ label, color }) => createElement("span", {}, createElement("i", { style: { background: color } }), label);
    setChildren(
      legend,
      view.classes.slice(0, MAX_LEGEND_ENTRIES).map(createEntry),
      view.classes.length > MAX_LEGEND_ENTRIES && createEntry({ ...view.classes.at(-1), label: "others" }),
      view.classes.length === 0 && createEntry({ label: `average of “${view.target}”`, color: "var(--accent)" }),
      createElement("span", { id: "tree-keys" }, `Click a box${view.nodes.some((node) => node.hidden_split_count) ? " to open it" : ""}, or use the arrow keys.`),
    );
  }

  let drawnWidth;
  new ResizeObserver(() => {
    if (viewport.offsetWidth === drawnWidth || !viewport.isConnected) return;
    drawnWidth = viewport.offsetWidth;
    requestAnimationFrame(drawTree);
  }).observe(viewport);

  return {
    element: createElement("div", { class: "tree-diagram" }, viewport, legend),
    focusSelection: () => document.getElementById(getElementId(view.path))?.focus({ preventScroll: true }),
    update(nextView) {
      view = nextView;
      drawTree();
      drawLegend();
    },
  };
}
