// Text that leaves its picture or its box, overlaps other text, or lies under a box, as drawn.
() => {
  const errors = [];
  const isInside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
  const intersects = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.5;
  for (const svg of document.querySelectorAll("svg")) {
    const measure = (selector) =>
      [...svg.querySelectorAll(selector)].map((element) => [element.textContent, element.getBoundingClientRect()]);
    const [texts, rects, nodes] = ["text", "rect", "[data-node]"].map(measure);
    texts.forEach(([text, box], k) => {
      if (!isInside(box, rects[0][1])) errors.push(`clipped: ${text}`);
      if (rects.some(([, rect]) => intersects(box, rect) && !isInside(box, rect))) errors.push(`spills: ${text}`);
      if (texts.slice(k + 1).some(([, other]) => intersects(box, other))) errors.push(`overlaps: ${text}`);
    });
    nodes.forEach(([text, box], k) => {
      if (nodes.slice(k + 1).some(([, other]) => intersects(box, other))) errors.push(`collides: ${text}`);
    });
    if (!texts.length) errors.push("no text");
  }
  return errors;
}
