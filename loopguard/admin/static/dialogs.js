// Asking a person for something, and telling them how it went.

import { h, render } from "./dom.js";
import { button, withoutCliHints } from "./parts.js";
import { restoreFocus } from "./steady.js";

const dialog = document.getElementById("dialog");
const toaster = document.getElementById("toast");
const MS_PER_CHARACTER = 70;
let fading = 0;

dialog.addEventListener("close", restoreFocus);

export function toast(text, tone = "") {
  render(toaster, h("p", { class: tone }, text));
  clearTimeout(fading);
  fading = setTimeout(() => render(toaster), Math.max(4000, text.length * MS_PER_CHARACTER));
}

/** Show the server's own account of a change. A setting to copy stays until it is closed. */
function announce({ outcome, blocked, warning, exempt = [] }) {
  if (!exempt.length) return toast(withoutCliHints(outcome), blocked || warning ? "warn" : "");
  clearTimeout(fading);
  const close = button("Close", () => render(toaster));
  return render(
    toaster,
    h("div.panel", h("div", withoutCliHints(outcome)), exemptions(exempt), close),
  );
}

export const exemptions = (settings) => [
  h("small.muted", "To exempt such steps from now on, add this to loopguard.toml:"),
  settings.map((setting) => h("blockquote", h("code", setting))),
];

/** Show how a request ends, well or badly. */
export const report = (work) => work.then(announce, (problem) => toast(problem.message, "bad"));

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

/** A problem in the form's own words: each field is called by its label. */
function explain(problem, form) {
  const label = (name) => form.elements[name]?.labels[0]?.firstChild.textContent;
  const causes = Object.entries(problem.fields ?? {}).map(([name, cause]) =>
    label(name) ? `${label(name)}: ${cause}.` : `${cause}.`,
  );
  return causes.join(" ") || problem.message;
}

/** A new key or token stays in view until it is closed, since it cannot be shown again. */
function showSecret(reply, name) {
  const copy = () =>
    (navigator.clipboard?.writeText(reply[name]) ?? Promise.reject()).then(
      () => toast("Copied."),
      () => getSelection().selectAllChildren(dialog.querySelector("code")),
    );
  function onsubmit(event) {
    event.preventDefault();
    dialog.close();
  }
  render(
    dialog,
    h(
      "form",
      { key: "secret", onsubmit },
      h("h2", { id: "dialog-title" }, `Copy the ${name} now`),
      h("p.muted", `${reply.outcome} The ${name} is not shown again.`),
      h("code.secret", reply[name]),
      reply.warning && h("p.warning", `Note: ${reply.warning}`),
      h("div.actions", button("Copy", copy), h("button.primary", "Done")),
    ),
  );
  dialog.querySelector("button").focus();
}

// What was shown must not stay in the document.
dialog.addEventListener("close", () => {
  if (!dialog.open) dialog.querySelector(".secret")?.remove();
});

/**
 * Open a form in the dialog.
 * `submit` gets the fields that were filled in, and gives the reply. If it fails, they stay.
 * `secret` names a field of the reply that is to be shown once.
 */
export function ask({ title, text, fields, action, tone = "primary", submit, secret }) {
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    const filled = [...new FormData(event.target)].filter(([, value]) => value.trim());
    try {
      const reply = await submit(Object.fromEntries(filled));
      if (secret) {
        showSecret(reply, secret);
      } else {
        announce(reply);
        dialog.close();
      }
    } catch (problem) {
      draw(explain(problem, event.target));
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
