// Sessions that a person should look at, each with what can be done about it.

import { adjust, atCap, goOn, noLoop, raiseCap, steer, stop } from "./controls.js";
import { h } from "./dom.js";
import { ago, usd } from "./format.js";
import { agentText, button, card, sessionLink, withoutCliHints } from "./parts.js";

const DISMISSED = "loopguard.dismissed";
const MAX_DISMISSED = 900;

// One that is `over` asks for no decision, and can be dismissed.
const CONCERNS = {
  paused: {
    tone: "warn",
    sign: "pause",
    says: () => "is paused",
    actions: (s) => [goOn(s), steer(s), stop(s)],
  },
  looping: {
    tone: "warn",
    sign: "loop",
    says: () => "is going in circles",
    actions: (s) => [steer(s, { class: "primary" }), noLoop(s), stop(s)],
  },
  near_cap: {
    tone: "warn",
    sign: "gauge",
    says: () => "is close to its cap",
    actions: (s) => [raiseCap(s)],
  },
  failing: { sign: "cross", says: () => "gets errors from its provider", over: true },
  refused: {
    sign: "cross",
    says: () => "had a call refused",
    actions: (s) => [atCap(s) && raiseCap(s)],
    over: true,
  },
  stopped: {
    sign: "stop",
    says: () => "was stopped",
    actions: (s) => [s.reason !== "budget" && goOn(s)],
    over: true,
  },
  thread_stopped: {
    sign: "stop",
    says: () => "had a thread stopped",
    actions: (s) => [noLoop(s)],
    over: true,
  },
  flagged: {
    tone: "warn",
    sign: "flag",
    says: () => "has a usage figure that cannot be right",
    actions: (s) => [adjust(s)],
    over: true,
  },
  run: { sign: "flag", says: (s) => `has ended. ${s.status_text}`, over: true },
};

const mark = (session) => `${session.id} ${session.concern} ${session.occurrence}`;
const dismissed = () => localStorage.getItem(DISMISSED)?.split("\n") ?? [];

export function undismissed(sessions) {
  const marks = new Set(dismissed());
  return sessions.filter((session) => !marks.has(mark(session)));
}

/** How many things wait for a person, including those that are not listed. */
export function needCount(overview) {
  const hidden = overview.attention.length - undismissed(overview.attention).length;
  const budgets = overview.budgets.filter(({ state }) => state !== "ok").length;
  return overview.approval_count + budgets + overview.attention_count - hidden;
}

export function concernCard(session, redraw) {
  const { tone = "bad", sign, says, actions, over } = CONCERNS[session.concern];
  function dismiss() {
    const marks = [...dismissed(), mark(session)].slice(-MAX_DISMISSED);
    localStorage.setItem(DISMISSED, marks.join("\n"));
    redraw();
  }
  const figures = h("small", `${usd(session.usd)} · ${ago(session.updated_at)}`);
  return card(
    { key: session.id, label: `${session.id} ${says(session)}`, tone, sign },
    [
      h("h3", sessionLink(session), ` ${says(session)} `, figures),
      h("p.muted", agentText(withoutCliHints(session.concern_text))),
    ],
    h("div.actions", actions?.(session), over && button("Dismiss", dismiss)),
  );
}
