// Only in an editor's preview, never in a published quiz: the parent window keeps the visited
// screens, and restores them in the page that replaces this one.
history.pushState = () => {}; // the entries would outlive this frame in the editor's history
addEventListener("message", ({ source, data: visitedScreens }) => {
  if (source !== parent) return;
  for (const screen of visitedScreens) screens.push(screen);
  const moveTo = screens.moveTo.bind(screens);
  screens.moveTo = (index) => {
    moveTo(index);
    visitedScreens.length = screens.index;
    if (screens.index) visitedScreens[screens.index - 1] = screens.current;
    parent.postMessage({ type: "moved", screens: visitedScreens }, "*");
  };
  parent.postMessage({ type: "restored" }, "*");
});
parent.postMessage({ type: "ready" }, "*");
