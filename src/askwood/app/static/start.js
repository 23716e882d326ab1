// The start page: add a table, or continue with a saved one.

import { requestJson, uploadFile } from "./api.js";
import { createFilePicker } from "./files.js";
import { createElement, createHeading, setChildren, showStatus } from "./ui.js";

export async function renderStartPage(container) {
  const { projects, examples, directory, max_upload_bytes: limit } = await requestJson("api/projects");
  const openProject = ({ id }, screen = "columns") => (location.hash = `${id}/${screen}`);

  const createExample = ([name, { title, description, screen }]) =>
    createElement(
      "button",
      { class: "tile", click: async () => openProject(await requestJson("api/add-example", { name }), screen) },
      createElement("strong", {}, title),
      createElement("span", { class: "small muted" }, description),
    );

  async function deleteProject({ id, name }) {
    if (!confirm(`Delete askwood’s copy of ${name}, and all your work on it? Your own file is not touched.`)) return;
    await requestJson("api/delete", { id });
    await renderStartPage(container);
    container.querySelector("h1").focus();
    showStatus(`Deleted ${name}.`);
  }

  function createSavedProject(project) {
    const time = new Date(project.modified).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    return createElement(
      "li",
      { class: "row" },
      createElement("a", { href: `#${project.id}/${project.target ? "learn" : "columns"}` }, project.name),
      createElement("span", { class: "small muted" }, project.target && `predicts ${project.target} · `, time),
      createElement("button", { class: "quiet", "aria-label": `Delete ${project.name}`, click: () => deleteProject(project) }, "Delete"),
    );
  }

  setChildren(
    container,
    createHeading("Start with a table", "Find out what predicts one of its columns, and turn that into a quiz."),
    createFilePicker(
      "Choose a file",
      `CSV, Excel, OpenDocument, Parquet, JSON, SPSS or Stata, up to ${limit / 1e6} MB, with a row for each person or thing.`,
      async (file) => openProject(await uploadFile("api/add-file", file)),
    ),
    createElement("h2", {}, "Or try an example"),
    createElement("div", { class: "grid section" }, Object.entries(examples).map(createExample)),
    createElement("h2", {}, "Saved work"),
    projects.length
      ? createElement("ul", { class: "card saved-projects" }, projects.map(createSavedProject))
      : createElement("p", {}, "Nothing yet."),
    createElement("p", { class: "small muted" }, "Copies of your tables and your work are kept in ", createElement("code", {}, directory), ", which only you can open."),
  );
}
