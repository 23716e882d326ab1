// The router. A location of "#ID/NAME" shows screens/NAME.js for a project, and "#" the start page.

import { ApiError, createProjectApi } from "./api.js";
import { renderStartPage } from "./start.js";
import { refreshAfterChanges } from "./tabs.js";
import { createElement, createHeading, createNextLink, setChildren, showError } from "./ui.js";

const main = document.getElementById("screen");
const links = [...document.querySelectorAll("#steps a")];
const parseLocation = () => location.hash.slice(1).split("/");

async function showLocation() {
  const [projectId, name] = parseLocation();
  const link = projectId && (links.find((entry) => entry.dataset.screen === name) ?? links[0]);
  const getLink = (screen) => `#${projectId}/${screen}`;
  for (const entry of links) {
    entry.href = getLink(entry.dataset.screen);
    entry.ariaCurrent = entry === link ? "page" : null;
  }
  for (const id of ["steps", "all-tables", "project-name"]) document.getElementById(id).hidden = !link;
  document.title = link ? `${link.textContent} – askwood` : "askwood";
  showError("");

  // A screen that is left keeps only its own detached container to write in.
  const container = createElement("div", {}, createElement("p", { class: "loading" }, "Loading…"));
  main.replaceChildren(container);
  main.ariaBusy = "true";
  try {
    await (link ? renderScreen(container, link, createProjectApi(projectId), getLink) : renderStartPage(container));
  } catch (error) {
    if (!(error instanceof ApiError)) reportError(error);
    const back = name && name !== "columns" ? [getLink("columns"), "Check the columns"] : ["#", "All tables"];
    const message = createElement("p", { class: "note", role: "alert" }, error.message);
    const targetLink = link && "needsTarget" in link.dataset && createElement("a", { class: "button", href: getLink("target") }, "Check what to predict");
    setChildren(container, createHeading("That did not work"), message, createElement("p", { class: "row" }, createNextLink(...back), targetLink));
  }
  if (!container.isConnected) return;
  main.ariaBusy = null;
  if (!container.contains(document.activeElement)) container.querySelector("h1")?.focus({ preventScroll: true });
}

async function renderScreen(container, link, api, getLink) {
  const project = await api.get("summary");
  document.getElementById("project-name").textContent = project.name;
  if ("needsTarget" in link.dataset && project.target === null) {
    const heading = createHeading(link.textContent, "First choose the column that you want to predict.");
    return setChildren(container, heading, createNextLink(getLink("target"), "Choose what to predict"));
  }
  const { render } = await import(`./screens/${link.dataset.screen}.js`);
  await render(container, { api, project, getLink });
}

addEventListener("hashchange", showLocation);
refreshAfterChanges(() => parseLocation()[0], showLocation);
// Without these, a file that misses the drop zone would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
showLocation();
