// Every session, a page at a time.

import { Feed, get } from "./api.js";
import { h } from "./dom.js";
import { button, choices, nothing } from "./parts.js";
import { sessionTable } from "./table.js";

const STATES = { "": "All", active: "Active", paused: "Paused", stopped: "Stopped" };
const PAGE = 50;
// Kept between visits, so that Back returns to the same list.
const query = { q: "", state: "", cursors: [] };

export function sessionsView(redraw) {
  const address = () =>
    new URLSearchParams({
      limit: PAGE,
      q: query.q,
      state: query.state,
      cursor: query.cursors.at(-1) ?? "",
    });
  const page = new Feed(() => get(`sessions?${address()}`), redraw, 700);
  const typed = query.q;

  function change(changes) {
    Object.assign(query, { cursors: [] }, changes);
    page.refresh();
  }

  function list({ sessions, next }, overview) {
    const newer = () => change({ cursors: query.cursors.slice(0, -1) });
    const older = () =>
      query.cursors.includes(next) || change({ cursors: [...query.cursors, next] });
    const none = query.q || query.state ? "No session matches." : "There are no sessions yet.";
    return [
      h("section.panel", sessions.length ? sessionTable(sessions, overview) : nothing(none)),
      (next || query.cursors.length > 0) &&
        h(
          "nav.actions",
          { "aria-label": "Pages" },
          button("Newer", newer, { disabled: !query.cursors.length }),
          button("Older", older, { disabled: !next }),
        ),
    ];
  }

  return (overview) => [
    h("h1", { tabindex: -1 }, "Sessions"),
    h(
      "div.filters",
      h("input", {
        type: "search",
        value: typed,
        placeholder: "Find by id or team",
        "aria-label": "Find by id or team",
        "aria-keyshortcuts": "/",
        oninput: (event) => change({ q: event.target.value }),
      }),
      choices("State", STATES, query.state, (state) => change({ state })),
    ),
    page.data && list(page.data, overview),
  ];
}
