import { createElement } from "./ui.js";

/** A drop zone with a button. `useFile` is awaited while the zone shows that it is busy. */
export function createFilePicker(label, hint, useFile) {
  async function receiveFile(file) {
    zone.classList.remove("dragging");
    if (!file) return;
    prompt.textContent = `Reading ${file.name}…`;
    try {
      await useFile(file);
    } finally {
      prompt.textContent = "Drop a file here";
      input.value = "";
    }
  }
  const input = createElement("input", { type: "file", hidden: true, change: () => receiveFile(input.files[0]) });
  const prompt = createElement("strong", { role: "status" }, "Drop a file here");
  const zone = createElement(
    "div",
    {
      class: "drop-zone",
      dragover: () => zone.classList.add("dragging"),
      dragleave: () => zone.classList.remove("dragging"),
      drop: (event) => receiveFile(event.dataTransfer.files[0]),
    },
    prompt,
    createElement("button", { class: "primary", click: () => input.click() }, label),
    input,
    createElement("span", { class: "small muted" }, hint),
  );
  return zone;
}
