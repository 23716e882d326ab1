// Keeps a browser tab from showing, and saving back, work that another tab has since changed.

const channel = new BroadcastChannel("projects");

export const announceChange = (projectId) => channel.postMessage(projectId);

/** Call `refresh` when this tab gets the focus, if another has changed the project that it shows. */
export function refreshAfterChanges(getProjectId, refresh) {
  const changedIds = new Set();
  function refreshIfStale() {
    if (changedIds.delete(getProjectId())) refresh();
  }
  channel.addEventListener("message", ({ data }) => changedIds.add(data));
  addEventListener("hashchange", () => changedIds.clear());
  addEventListener("focus", refreshIfStale);
}
