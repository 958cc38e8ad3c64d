// Small pieces that several views share.

import { h } from "./dom.js";
import { compact, duration, exactUsd, usd, visible, whole } from "./format.js";

const MASK = "‹masked-secret›";
const TONES = {
  running: "good",
  done: "good",
  idle: "quiet",
  denied: "quiet",
  needs_approval: "ask",
  looping: "warn",
  paused: "warn",
  retrying: "warn",
};
const GATE_RESULTS = {
  true: ["good", "check", "passed"],
  false: ["bad", "cross", "failed"],
  null: ["quiet", "pause", "not tried"],
};
const ICONS = {
  loop: "M17 2l4 4-4 4M3 11V10a4 4 0 0 1 4-4h14M7 22l-4-4 4-4M21 13v1a4 4 0 0 1-4 4H3",
  pause: "M8 5v14M16 5v14",
  play: "M7 4l13 8-13 8z",
  stop: "M6 6h12v12H6z",
  message: "M4 5h16v11H10l-6 4z",
  check: "M4 12l5 5L20 6",
  cross: "M6 6l12 12M18 6L6 18",
  gauge: "M4 18a9 9 0 1 1 16 0M12 14l4-5",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
  eye: "M2 12q10-14 20 0q-10 14-20 0M12 11v2",
  flag: "M5 21V4h13l-3 4 3 4H5",
  digits: "M9 4L7 20M17 4l-2 16M4 9h17M3 15h17",
  theme: "M12 3a9 9 0 1 0 9 9 7 7 0 0 1-9-9z",
  leave: "M10 4H4v16h6M15 7l5 5-5 5M20 12H9",
};

export const CAPS = [
  { cap: "max_usd", used: "usd", name: "Spent", show: usd },
  { cap: "max_turns", used: "turns", name: "Turns", show: whole },
  { cap: "max_tokens", used: "tokens", name: "Tokens", show: compact },
  { cap: "timeout", used: "seconds", name: "Time", show: duration },
];

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

export const button = (label, onclick, props = {}) =>
  h("button", { type: "button", key: label, onclick, ...props }, label);

/** Makes buttons that show only to users with this role, or a higher one. */
export const buttonFor = (role) => (label, onclick, props) =>
  button(label, onclick, { "data-needs": role, ...props });

export const nameOf = ({ id, title, client, project }) =>
  title ?? (project ? `${client ?? "Agent"} in ${project}` : id);

export const sessionLink = (session) =>
  h("a.session-id", { href: `#/sessions/${encodeURIComponent(session.id)}` }, nameOf(session));

export const origin = (session) =>
  [nameOf(session) !== session.id && session.id, session.client, session.model, session.team]
    .filter(Boolean)
    .join(" · ");

/** Text that an agent wrote, with hidden characters spelled out and masked secrets marked. */
export const agentText = (text) =>
  separated(
    visible(text).split(MASK),
    h("mark", { title: "LoopGuard hides this secret. The agent has the real one." }, MASK),
  );

export const separated = (parts, separator = " · ") =>
  parts.map((part, index) => [index > 0 && separator, part]);

/** A figure, which is never broken across lines. */
export const amount = (text) => h("span.amount", text);

/** ~ includes estimates, and ? leaves out calls with no price. */
export function cost(view) {
  const notes = [
    exactUsd(view.usd),
    view.estimated && "includes estimates",
    view.unpriced && "leaves out calls with no known price",
  ];
  const title = notes.filter(Boolean).join(", ");
  return h("span.amount", { title }, view.estimated && "~", usd(view.usd), view.unpriced && "?");
}

export function badge({ status, status_text: text, reason, run }) {
  const byAPerson =
    status === "failed" ? run.outcome === "person" : status === "stopped" && reason === "operator";
  const suspect = status === "done" && run.changed_gate_file_count > 0;
  return h(
    "span.badge",
    { class: suspect ? "warn" : byAPerson ? "quiet" : (TONES[status] ?? "bad") },
    text,
  );
}

export function gateList({ gates }) {
  function row({ gate, name, phase, passed }) {
    const [tone, sign, result] = GATE_RESULTS[passed];
    const about = h("small.muted", ` ${gate}${phase ? ` in ${phase}` : ""}, ${result}`);
    return h("li", { class: tone }, icon(sign), h("span", h("code", agentText(name)), about));
  }
  return gates.length ? h("ul.gate-list", gates.map(row)) : h("small.muted", "No gates");
}

export function meter(used, cap, label, tone) {
  const share = cap ? Math.min(used / cap, 1) : 1;
  return h("div.meter", {
    class: tone || (share >= 0.95 ? "bad" : share >= 0.8 ? "warn" : "good"),
    role: "meter",
    "aria-label": label,
    "aria-valuenow": Math.round(share * 100),
    "--share": share,
  });
}

/** Something that needs a person. */
export const card = ({ key, label, tone, sign }, body, ...rest) =>
  h(
    "article.card",
    { key, class: tone, "aria-label": label, tabindex: -1 },
    h("span.sign", icon(sign)),
    h("div.body", body),
    rest,
  );

export const panel = (title, extra, ...content) =>
  h(
    "section.panel",
    { key: title, "aria-label": title },
    h("header", h("h2", title), extra),
    content,
  );

export const stat = (name, value, ...rest) =>
  h("div.stat", h("span.name", name), h("strong", value), rest);

export const emptyState = (...text) => h("p.empty", text);

/** A row of buttons of which one is pressed. `options` maps a value to its label. */
export function choices(label, options, chosen, choose) {
  const one = ([value, text]) =>
    button(text, () => choose(value), { "aria-pressed": String(value === chosen) });
  return h("div.choices", { role: "group", "aria-label": label }, Object.entries(options).map(one));
}

/** `options` is a list of values with their labels. */
export const select = (label, options, chosen, choose) =>
  h(
    "select",
    {
      key: label,
      "aria-label": label,
      value: chosen,
      onchange: ({ target }) => choose(target.value),
    },
    options.map(([value, text]) => h("option", { key: value, value }, text)),
  );

export function dateInput(label, value, choose) {
  // While a year is being typed, the field passes through the years 2, 20 and 202.
  const onchange = ({ target }) => target.checkValidity() && choose(target.value);
  const input = h("input", { type: "date", min: "2000-01-01", max: "2999-12-31", value, onchange });
  return h("label.inline", { key: label }, label, input);
}

/** One of LoopGuard's messages, without the setting's name and the command that it suggests. */
export const withoutCliHints = (text) =>
  text
    .replace(/(?<= cap) \((max_\w+|timeout)\)/, "")
    .replace(/(?<=\.) ((?!\. ).)+: loopguard (resume|budgets grant) [^\n]*$/, "");
