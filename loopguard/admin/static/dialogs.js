// Asking a person for something, and telling them how it went.

import { h, render } from "./dom.js";
import { button } from "./parts.js";

const dialog = document.getElementById("dialog");
const toaster = document.getElementById("toast");
let fading = 0;

export function toast(text, tone = "") {
  render(toaster, h("p", { class: tone }, text));
  clearTimeout(fading);
  fading = setTimeout(() => render(toaster), tone ? 8000 : 4000);
}

export const report = (work, done) =>
  work.then(
    () => toast(done),
    (problem) => toast(problem.message, "bad"),
  );

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

/** `submit` gets the fields that were filled in, and gives what to say. If it fails, they stay. */
export function ask({ title, text, fields, action, tone = "primary", submit }) {
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    const filled = [...new FormData(event.target)].filter(([, value]) => value.trim());
    try {
      toast(await submit(Object.fromEntries(filled)));
      dialog.close();
    } catch (problem) {
      draw(problem.message);
    }
    busy = false;
  }
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey))
      event.currentTarget.requestSubmit();
  }
  function draw(error) {
    const buttons = [button("Cancel", () => dialog.close()), h("button", { class: tone }, action)];
    const heading = [h("h2", { id: "dialog-title" }, title), h("p.muted", text)];
    const alert = error && h("p.error", { role: "alert" }, error);
    render(
      dialog,
      h("form", { onsubmit, onkeydown }, heading, fields, alert, h("div.actions", buttons)),
    );
  }
  render(dialog); // forget what was typed last time
  draw();
  dialog.showModal();
}
