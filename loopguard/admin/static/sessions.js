// The lists of sessions and of runs, a page at a time.

import { filter, filters, query, setFilters } from "./address.js";
import { Feed, get } from "./api.js";
import { h } from "./dom.js";
import { button, choices, dateInput, emptyState, select } from "./parts.js";
import { runTable, sessionTable } from "./table.js";

const STATES = { "": "All", active: "Active", paused: "Paused", stopped: "Stopped" };
const ORDERS = { "": "Latest", usd: "Spend" };
const FACETS = { team: "Team", client: "Client", model: "Model" };
const FILTERS = ["q", "state", "stopped", ...Object.keys(FACETS)];
const PAGE = 50;

const change = (changes, options) => setFilters({ cursor: "", ...changes }, options);

/** The day that was chosen, from midnight to midnight on this device, where dates are shown. */
function chosenDay() {
  const start = new Date(`${filter("day")}T00:00`);
  if (Number.isNaN(start.getTime())) return {};
  const end = new Date(start.getFullYear(), start.getMonth(), start.getDate() + 1);
  return { since: start.toISOString(), until: end.toISOString() };
}

function pageFeed(redraw, fixed) {
  const chosen = () => Object.fromEntries([...FILTERS, "sort"].map((name) => [name, filter(name)]));
  const cursor = () => filters().getAll("cursor").at(-1);
  const address = () =>
    query({ limit: PAGE, ...chosen(), ...chosenDay(), cursor: cursor(), ...fixed });
  return new Feed(() => get(`sessions?${address()}`), redraw, 700);
}

function listing({ sessions, next }, table, empty) {
  const cursors = filters().getAll("cursor");
  const back = () => setFilters({ cursor: cursors.slice(0, -1) });
  function forward() {
    if (!cursors.includes(next)) setFilters({ cursor: [...cursors, next] });
  }
  const [earlier, later] = filter("sort") ? ["Costlier", "Cheaper"] : ["Newer", "Older"];
  return [
    h("section.panel", sessions.length ? table(sessions) : emptyState(empty)),
    (next || cursors.length > 0) &&
      h(
        "nav.actions",
        { "aria-label": "Pages" },
        button(earlier, back, { disabled: !cursors.length }),
        button(later, forward, { disabled: !next }),
      ),
  ];
}

export function sessionsView(redraw) {
  const page = pageFeed(redraw, {});
  const facets = new Feed(() => get("facets"), redraw, 5000);

  function facet([name, label]) {
    const values = new Set([...(facets.data?.[name] ?? []), filter(name)].filter(Boolean));
    const options = [["", `Any ${name}`], ...[...values].map((value) => [value, value])];
    return select(label, options, filter(name), (value) => change({ [name]: value }));
  }

  return () => {
    const filtered = [...FILTERS, "day"].filter(filter);
    const clear = () => change(Object.fromEntries(filtered.map((name) => [name, ""])));
    const search = h("input", {
      type: "search",
      value: filter("q"),
      placeholder: "Find by id, name or team",
      "aria-label": "Find by id, name or team",
      "aria-keyshortcuts": "/",
      oninput: ({ target }) => change({ q: target.value }, { replace: Boolean(filter("q")) }),
    });
    const hadStop = h("input", {
      type: "checkbox",
      checked: Boolean(filter("stopped")),
      onchange: ({ target }) => change({ stopped: target.checked && "true" }),
    });
    const empty = filtered.length ? "No session matches." : "There are no sessions yet.";
    return [
      h("h1", { tabindex: -1 }, "Sessions"),
      h(
        "div.filters",
        search,
        choices("State", STATES, filter("state"), (state) => change({ state })),
        h(
          "div.inline",
          "Sort by",
          choices("Sort by", ORDERS, filter("sort"), (sort) => change({ sort })),
        ),
      ),
      h(
        "div.filters",
        dateInput("Day", filter("day"), (day) => change({ day })),
        Object.entries(FACETS).map(facet),
        h("label.inline", hadStop, "Had a stop"),
        filtered.length > 0 && button("Clear filters", clear, { class: "plain" }),
      ),
      page.data && listing(page.data, sessionTable, empty),
    ];
  };
}

export function runsView(redraw) {
  const page = pageFeed(redraw, { runs: true });
  const empty = ["There are no runs yet. Start one with ", h("code", "loopguard run"), "."];
  return () => [
    h("h1", { tabindex: -1 }, "Runs"),
    page.data && listing(page.data, runTable, empty),
  ];
}
