// People's keys, budgets, teams' limits, users and the audit log.

import { filter, query, setFilters } from "./address.js";
import { Feed, get } from "./api.js";
import { budgetsPanel, grantButton, isPerPerson } from "./budgets.js";
import { h } from "./dom.js";
import { compact, count, date, usd, whole } from "./format.js";
import { amount, button, choices, emptyState, meter, panel } from "./parts.js";
import * as forms from "./team_forms.js";

const POLL_MS = 1500;
const PAGE = 50;
const SECTIONS = {
  "": { label: "People and budgets", load: loadPeople, show: people },
  limits: { label: "Team limits", load: () => get("teams"), show: teams },
  users: { label: "Users", load: () => get("users"), show: users, forAdmins: true },
  audit: { label: "Audit log", load: loadAudit, show: audit, forAdmins: true },
};

const sectionName = () => (Object.hasOwn(SECTIONS, filter("show")) ? filter("show") : "");

export function teamView(redraw) {
  async function load() {
    const name = sectionName();
    return { name, data: await SECTIONS[name].load() };
  }
  const feed = new Feed(load, redraw, POLL_MS);
  return ({ user }) => {
    const shown = Object.entries(SECTIONS).filter(([, s]) => !s.forAdmins || user.role === "admin");
    const labels = Object.fromEntries(shown.map(([name, { label }]) => [name, label]));
    const choose = (show) => setFilters({ show, cursor: "", q: "", rows: "" });
    return [
      h("h1", { tabindex: -1 }, user.team ? `Team ${user.team}` : "Team"),
      h("div.filters", choices("Show", labels, sectionName(), choose)),
      feed.data?.name === sectionName() && SECTIONS[sectionName()].show(feed.data.data, user),
    ];
  };
}

async function loadPeople() {
  const [keys, budgets] = await Promise.all([get("keys"), get("budgets")]);
  return { keys, budgets };
}

function loadAudit() {
  return get(`audit?${query({ limit: PAGE, cursor: filter("cursor") })}`);
}

function table(headings, rows) {
  const cells = headings.map((text) => h("th", text));
  return h("table.sums.team", h("thead", h("tr", cells)), h("tbody", rows));
}

function limits({ models, rpm, max_parallel: parallel, tags = {} }) {
  const parts = [
    rpm && `${whole(rpm)} a minute`,
    parallel && `${whole(parallel)} at once`,
    ...models,
    ...Object.entries(tags).map(([name, value]) => `${name}=${value}`),
  ];
  return parts.filter(Boolean).join(" · ");
}

function people({ keys, budgets }, user) {
  const actions = (budget) => [
    !isPerPerson(budget) && grantButton(budget),
    budget.read_only
      ? h("small.muted", "Set in the config file")
      : [forms.editBudget(budget, user), forms.removeBudget(budget)],
  ];
  const shared = budgets.filter(({ personal }) => !personal);
  return [
    keysPanel(keys, budgets, user),
    budgetsPanel(shared, actions, forms.editBudget(null, user)),
  ];
}

function keysPanel(keys, budgets, user) {
  const personal = Map.groupBy(
    budgets.filter((b) => b.personal),
    (budget) => budget.key,
  );
  const sameTeam = (key) => (b) => !b.team || b.team.toLowerCase() === key.team.toLowerCase();
  const budgetsOf = (key) =>
    [...new Set([key.id, key.name.toLowerCase()])]
      .flatMap((name) => personal.get(name) ?? [])
      .filter(sameTeam(key));
  // Those who are refused come first, and revoked keys last.
  const rank = (key) =>
    key.status !== "active" ? 2 : budgetsOf(key).some((b) => b.state === "used_up") ? 0 : 1;
  const wanted = filter("q").trim().toLowerCase();
  const found = keys
    .filter((key) => `${key.name} ${key.team} ${key.id}`.toLowerCase().includes(wanted))
    .sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name));
  const most = Number(filter("rows")) || PAGE;
  const search = h("input", {
    type: "search",
    "aria-label": "Find a person",
    placeholder: "Find a person",
    value: filter("q"),
    oninput: ({ target }) => setFilters({ q: target.value }, { replace: true }),
  });
  const more = () => setFilters({ rows: most + PAGE }, { replace: true });
  const rows = found.slice(0, most).map((key) => keyRow(key, budgetsOf(key)));
  return panel(
    "People",
    h("span.actions", keys.length > 0 && search, forms.addPerson(user, keys)),
    rows.length
      ? table(["Person", "Own budget", "Limits and tags", ""], rows)
      : emptyState(keys.length ? "Nobody matches." : "Nobody has a key yet."),
    found.length > most &&
      button(`Show more of ${count(found.length, "key")}`, more, { class: "plain" }),
  );
}

function keyRow(key, budgets) {
  const active = key.status === "active";
  const until = key.expires_at && active && `until ${date(key.expires_at)}`;
  return h(
    "tr",
    { key: key.id },
    h(
      "td.label",
      h("strong", key.name || "No name"),
      h("small.muted", [key.team, key.id, until].filter(Boolean).join(" · ")),
    ),
    h(
      "td.own",
      !active && h("span.badge.quiet", key.status === "revoked" ? "Revoked" : "Expired"),
      active && (budgets.length ? budgets.map(ownBudget) : h("span.muted", "None")),
    ),
    h("td.muted", limits(key)),
    h(
      "td",
      key.status !== "revoked" &&
        h("div.actions", forms.editKey(key), forms.rotateKey(key), forms.revokeKey(key)),
    ),
  );
}

function ownBudget(budget) {
  const [unit, show] = budget.max_usd == null ? ["tokens", compact] : ["usd", usd];
  const [used, cap] = [budget[unit], budget[`max_${unit}`]];
  const usedUp = budget.state === "used_up";
  const figures = h(
    "div.spread.wraps",
    amount(`${show(used)} of ${show(cap)} ${forms.PERIOD_NAMES[budget.period]}`),
    usedUp && h("span.badge.bad", "Used up"),
  );
  return h(
    "div.own-budget",
    { key: budget.name },
    h("div", figures, meter(used, cap, `${budget.name}: used`, usedUp && "bad")),
    h("div.actions", grantButton(budget)),
  );
}

function teams(listed) {
  const row = (team) =>
    h(
      "tr",
      { key: team.name },
      h("td.label", h("strong", team.name)),
      h("td", limits(team) || h("span.muted", "None")),
      h(
        "td",
        h(
          "div.actions",
          team.read_only ? h("small.muted", "Set in the config file") : forms.editTeam(team),
        ),
      ),
    );
  return panel(
    "Limits that a team's keys share",
    null,
    listed.length
      ? table(["Team", "Limits", ""], listed.map(row))
      : emptyState("A team begins with its first key."),
  );
}

function users(listed, user) {
  const row = (each) =>
    h(
      "tr",
      { key: each.name },
      h("td.label", h("strong", each.name)),
      h("td", each.role),
      h("td", each.team ?? "All teams"),
      h("td", h("div.actions", forms.removeUser(each))),
    );
  return panel(
    "Who may use this page",
    forms.addUser(user),
    listed.length
      ? table(["Name", "Role", "Sees", ""], listed.map(row))
      : emptyState("Only the admin token can sign in."),
  );
}

function audit({ entries, next }) {
  const details = (entry) =>
    Object.entries(entry.details)
      .filter(([, value]) => value != null && String(value))
      .map(([name, value]) => `${name}: ${value}`)
      .join(" · ");
  const row = (entry) =>
    h(
      "tr",
      { key: entry.id },
      h("td.muted", amount(date(entry.at))),
      h("td.label", h("strong", entry.actor)),
      h("td", h("code.amount", entry.action)),
      h("td.label", entry.target),
      h("td.muted", details(entry)),
    );
  const page = (label, cursor) => button(label, () => setFilters({ cursor }), { class: "plain" });
  return panel(
    "Changes, approvals and adjustments",
    null,
    entries.length
      ? table(["When", "Who", "Action", "Of", "Details"], entries.map(row))
      : emptyState("Nobody has changed anything yet."),
    filter("cursor") && page("Latest", ""),
    next && page("Earlier", next),
  );
}
