// Tables of sessions and of runs. On a phone each row folds into a card.

import { h } from "./dom.js";
import { ago, count, date, usd, whole } from "./format.js";
import { amount, badge, cost, gateList, meter, origin, sessionLink } from "./parts.js";

function table(headings, figures, rows) {
  const cells = [
    headings.map((name) => h("th", name)),
    figures.filter(Boolean).map((name) => h("th.figure", name)),
  ];
  return h("table.sessions", h("thead", h("tr", cells)), h("tbody", rows));
}

const who = (session) => h("td.who", sessionLink(session), h("small.muted", origin(session)));

function spend(session) {
  const cap = session.max_usd == null ? "no cap" : `of ${usd(session.max_usd)}`;
  return h(
    "td.spend",
    h("div.spread.wraps", cost(session), h("span.muted", amount(cap))),
    session.max_usd != null && meter(session.usd, session.max_usd, "Share of its cap spent"),
  );
}

const when = ({ updated_at: moment }) =>
  h("td.figure.when", h("time", { datetime: moment }, date(moment)), h("small.muted", ago(moment)));

export function sessionTable(sessions, { burn = false } = {}) {
  const row = (session) =>
    h(
      "tr",
      { key: session.id },
      who(session),
      h("td.state", badge(session)),
      spend(session),
      burn && h("td.figure.burn", usd(session.usd_per_hour), h("span.muted", "/h")),
      h("td.figure.turns", whole(session.turns)),
      when(session),
    );
  const figures = [burn && "Burn rate", "Turns", "Last active"];
  return table(["Session", "State", "Spend"], figures, sessions.map(row));
}

export function runTable(sessions) {
  const row = (session) =>
    h(
      "tr",
      { key: session.id },
      who(session),
      h("td.state", badge(session), h("small.muted", count(session.run.attempts, "attempt"))),
      h("td.gates", gateList(session.run)),
      spend(session),
      when(session),
    );
  return table(["Run", "Outcome", "Gates", "Spend"], ["Last active"], sessions.map(row));
}
