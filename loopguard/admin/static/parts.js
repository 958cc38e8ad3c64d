// Small pieces that several views share.

import { h } from "./dom.js";
import { compact, duration, secondsUntil, usd, whole } from "./format.js";

const IDLE_SECONDS = 120;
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

export const sessionLink = (id) =>
  h("a.session-id", { href: `#/sessions/${encodeURIComponent(id)}` }, id);

export const origin = (session) =>
  [session.client, session.model, session.team].filter(Boolean).join(" · ");

export const isIdle = (session) =>
  !session.in_flight && secondsUntil(session.updated_at) < -IDLE_SECONDS;

/** ~ includes estimates, and ? leaves out calls with no price. */
export function cost(view) {
  const title =
    (view.unpriced && "Leaves out calls with no known price") ||
    (view.estimated && "Includes estimates");
  return h("span", { title }, view.estimated && "~", usd(view.usd), view.unpriced && "?");
}

export function badge(session, overview) {
  const [tone, label] = standing(session, overview);
  return h("span.badge", { class: tone }, label);
}

function standing(session, overview) {
  const why = { loop: "loop", operator: "by a person", budget: "budget" }[session.reason] ?? "cap";
  if (session.state === "stopped")
    return [session.reason === "operator" ? "quiet" : "bad", `Stopped: ${why}`];
  if (session.state === "paused") return ["warn", `Paused: ${why}`];
  if (overview?.approvals.some((each) => each.session === session.id))
    return ["ask", "Needs approval"];
  const concern = overview?.attention.find((each) => each.id === session.id)?.concern;
  if (concern === "looping") return ["warn", "Looping"];
  if (session.reason === "denied") return ["quiet", "Call denied"];
  if (session.reason) return ["bad", "Refused"];
  return isIdle(session) ? ["quiet", "Idle"] : ["good", "Running"];
}

export function meter(used, cap, label) {
  const share = cap ? Math.min(used / cap, 1) : 1;
  return h("div.meter", {
    class: share >= 0.95 ? "bad" : share >= 0.8 ? "warn" : "good",
    role: "meter",
    "aria-label": label,
    "aria-valuenow": Math.round(share * 100),
    "--share": share,
  });
}

export const panel = (title, extra, ...content) =>
  h(
    "section.panel",
    { key: title, "aria-label": title },
    h("header", h("h2", title), extra),
    content,
  );

export const stat = (name, value, ...rest) =>
  h("div.stat", h("span.name", name), h("strong", value), rest);

export const nothing = (...text) => h("p.nothing", text);

/** A row of buttons of which one is pressed. `options` maps a value to its label. */
export function choices(label, options, chosen, choose) {
  const one = ([value, text]) =>
    button(text, () => choose(value), { "aria-pressed": String(value === chosen) });
  return h("div.choices", { role: "group", "aria-label": label }, Object.entries(options).map(one));
}

/** The page has a button for the command that ends one of LoopGuard's messages. */
export const withoutCommand = (text) =>
  text.replace(/(?<=\.) [^.]+: loopguard resume( [\w.:~-]+)+$/, "");
