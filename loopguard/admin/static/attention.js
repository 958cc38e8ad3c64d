// Sessions that a person should look at, each with what can be done about it.

import { atCap, goOn, noLoop, raiseCap, steer, stop } from "./controls.js";
import { h } from "./dom.js";
import { ago, usd } from "./format.js";
import { button, icon, sessionLink, withoutCommand } from "./parts.js";

const DISMISSED = "loopguard.dismissed";
const MOST_DISMISSED = 200;

const CONCERNS = {
  paused: {
    tone: "warn",
    sign: "pause",
    says: "is paused",
    actions: (s) => [goOn(s), steer(s), stop(s)],
  },
  looping: {
    tone: "warn",
    sign: "loop",
    says: "is going in circles",
    actions: (s) => [steer(s, { class: "primary" }), noLoop(s), stop(s)],
  },
  near_cap: {
    tone: "warn",
    sign: "gauge",
    says: "is close to its cap",
    actions: (s) => [raiseCap(s)],
  },
  refused: {
    tone: "bad",
    sign: "cross",
    says: "had a call refused",
    actions: (s) => [atCap(s) && raiseCap(s)],
  },
  stopped: {
    tone: "bad",
    sign: "stop",
    says: "was stopped",
    actions: (s) => [s.reason !== "budget" && goOn(s)],
  },
};

// A session that is stopped again, later, comes back.
const mark = (session) => `${session.id} ${session.concern} ${session.turns}`;
const dismissed = () => localStorage.getItem(DISMISSED)?.split("\n") ?? [];

export function undismissed(sessions) {
  const marks = new Set(dismissed());
  return sessions.filter((session) => !marks.has(mark(session)));
}

export function concernCard(session, redraw) {
  const { tone, sign, says, actions } = CONCERNS[session.concern];
  function dismiss() {
    localStorage.setItem(
      DISMISSED,
      [...dismissed(), mark(session)].slice(-MOST_DISMISSED).join("\n"),
    );
    redraw();
  }
  const over = session.concern === "stopped" || session.concern === "refused";
  return h(
    "article.card",
    { key: session.id, class: tone, "aria-label": `${session.id} ${says}` },
    h("span.sign", icon(sign)),
    h(
      "div.body",
      h(
        "h3",
        sessionLink(session.id),
        ` ${says}`,
        h("small", `${usd(session.usd)} · ${ago(session.updated_at)}`),
      ),
      h("p.muted", withoutCommand(session.concern_text)),
    ),
    h("div.actions", actions(session), over && button("Dismiss", dismiss)),
  );
}
