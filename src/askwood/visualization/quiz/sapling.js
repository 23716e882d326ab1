/** Draws the decorative tree, and returns a function that sets the fraction of its leaves shown. */
function drawSapling(svg) {
  let seed = 11;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const appendShape = (parent, tag, attributes) => {
    const shape = parent.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    return shape;
  };
  appendShape(svg, "ellipse", { class: "ground", cy: 2, rx: 62, ry: 8 });
  const branchGroup = appendShape(svg, "g", { class: "wood" }), leaves = [];
  const branches = [{ x: 0, y: 0, angle: 0, depth: 0 }];
  for (const { x, y, angle, depth } of branches) {
    const length = 46 * 0.77 ** depth * (0.9 + 0.2 * random());
    const getPoint = (fraction, heading) => [
      x + fraction * length * Math.sin(heading),
      y - fraction * length * Math.cos(heading),
    ];
    const tip = getPoint(1, angle), controlPoint = getPoint(0.55, angle * 1.3 + 0.08);
    appendShape(branchGroup, "path", { d: `M${x} ${y}Q${controlPoint} ${tip}`, "stroke-width": 11 * 0.64 ** depth });
    for (const turn of [-1, 1]) {
      const heading = angle * 0.92 + turn * (0.42 + 0.22 * random());
      if (depth < 4) branches.push({ x: tip[0], y: tip[1], angle: heading, depth: depth + 1 });
      if (depth < 2) continue;
      const degrees = (angle + turn * (depth < 4 ? 1.35 : 0.5)) * 57.3;
      const leafGroup = appendShape(svg, "g", { transform: `translate(${tip}) rotate(${degrees})` });
      const className = `leaf shade-${Math.floor(random() * 5)}`;
      const leaf = appendShape(leafGroup, "path", { class: className, d: "M0 0C-9-6-8-16 0-23C8-16 9-6 0 0" });
      leaves.splice(Math.floor(random() * (leaves.length + 1)), 0, leaf);
    }
  }
  return (fraction) => leaves.forEach((leaf, k) => leaf.classList.toggle("out", k < fraction * leaves.length));
}
