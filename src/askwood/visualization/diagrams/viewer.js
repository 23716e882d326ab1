// Opens folded branches, and zooms and pans the picture.
for (const viewer of document.querySelectorAll(".tree-viewer")) {
  const ZOOM_STEP = 1.4;
  const MIN_FITTED_SCALE = 0.5; // a picture that would fit only below this starts at READABLE_SCALE
  const READABLE_SCALE = 0.65;
  const branchStack = [viewer.querySelector("[data-branch]")];
  const getViewport = () => branchStack.at(-1).querySelector(".tree-paper");
  const getSvg = () => getViewport().firstElementChild;
  const getScale = () => getSvg().clientWidth / getSvg().viewBox.baseVal.width;

  // Keeps the centre of the viewport fixed. A `scale` of 0 fits the picture to the page.
  const setScale = (scale) => {
    const viewport = getViewport();
    const centerX = (viewport.scrollLeft + viewport.clientWidth / 2) / viewport.scrollWidth;
    const centerY = (viewport.scrollTop + viewport.clientHeight / 2) / viewport.scrollHeight;
    const width = Math.min(Math.max(scale, 0.1), 4) * getSvg().viewBox.baseVal.width;
    getSvg().style.width = scale ? `${width}px` : "";
    viewport.classList.toggle("zoomed", Boolean(scale));
    viewport.scrollTo(
      centerX * viewport.scrollWidth - viewport.clientWidth / 2,
      centerY * viewport.scrollHeight - viewport.clientHeight / 2,
    );
  };

  const renderBranch = () => {
    for (const branch of viewer.querySelectorAll("[data-branch]")) {
      branch.hidden = branch !== branchStack.at(-1);
    }
    viewer.querySelector("[data-do=back]").hidden = branchStack.length === 1;
    viewer.querySelector("[data-open=all]")?.toggleAttribute("hidden", branchStack.length > 1);
    if (getScale() && getScale() < MIN_FITTED_SCALE) {
      setScale(READABLE_SCALE);
      const rootBox = getViewport().querySelector("[data-node]").getBoundingClientRect();
      const viewportBox = getViewport().getBoundingClientRect();
      getViewport().scrollBy(
        rootBox.x + rootBox.width / 2 - viewportBox.x - viewportBox.width / 2,
        rootBox.y + rootBox.height / 2 - viewportBox.y - viewportBox.height / 2,
      );
    }
  };

  const handleActivation = ({ target }) => {
    const { open: branchName, do: action } = target.closest("[data-open], [data-do]")?.dataset ?? {};
    if (branchName || action === "back") {
      if (branchName) branchStack.push(viewer.querySelector(`[data-branch="${branchName}"]`));
      else branchStack.pop();
      renderBranch();
      getViewport().focus({ preventScroll: true });
      if (viewer.getBoundingClientRect().top < 0) viewer.scrollIntoView();
    } else if (action) {
      setScale({ in: getScale() * ZOOM_STEP, out: getScale() / ZOOM_STEP, fit: 0 }[action]);
    }
  };

  viewer.addEventListener("click", handleActivation);
  viewer.addEventListener("keydown", (event) => {
    if (["Enter", " "].includes(event.key) && event.target.matches("g[data-open]")) {
      event.preventDefault();
      handleActivation(event);
    }
  });
  viewer.addEventListener("mousemove", ({ buttons, movementX, movementY }) => {
    if (buttons === 1) getViewport().scrollBy(-movementX, -movementY);
  });
  renderBranch();
}
