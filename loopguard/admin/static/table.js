// A table of sessions. On a phone each row folds into a card.

import { h } from "./dom.js";
import { ago, usd, whole } from "./format.js";
import { badge, cost, meter, origin, sessionLink } from "./parts.js";

export function sessionTable(sessions, overview, { burn = false } = {}) {
  const row = (session) =>
    h(
      "tr",
      { key: session.id },
      h("td.who", sessionLink(session.id), h("small.muted", origin(session))),
      h("td.state", badge(session, overview)),
      h(
        "td.spend",
        h(
          "div.spread",
          cost(session),
          h("span.muted", session.max_usd == null ? "no cap" : `of ${usd(session.max_usd)}`),
        ),
        session.max_usd != null && meter(session.usd, session.max_usd, "Share of its cap spent"),
      ),
      burn && h("td.figure.burn", usd(session.usd_per_hour), h("span.muted", "/h")),
      h("td.figure.turns", whole(session.turns)),
      h("td.figure.muted.when", ago(session.updated_at)),
    );
  const figures = [burn && "Burn rate", "Turns", "Last active"].filter(Boolean);
  const headings = [
    ["Session", "State", "Spend"].map((name) => h("th", name)),
    figures.map((name) => h("th.figure", name)),
  ];
  return h("table.sessions", h("thead", h("tr", headings)), h("tbody", sessions.map(row)));
}
