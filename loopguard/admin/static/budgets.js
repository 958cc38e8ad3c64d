// Budgets, and when each runs out.

import { post } from "./api.js";
import { ask, field } from "./dialogs.js";
import { h } from "./dom.js";
import { compact, count, date, duration, secondsUntil, usd } from "./format.js";
import { amount, buttonFor, card, emptyState, meter, panel, separated } from "./parts.js";

const PERIODS = {
  hour: "this hour",
  day: "today",
  week: "this week",
  month: "this month",
  total: "in all",
};
const UNITS = [
  { unit: "usd", name: "Dollars", show: usd, suffix: "" },
  { unit: "tokens", name: "Tokens", show: compact, suffix: " tokens" },
];

const cappedUnits = (budget) => UNITS.filter(({ unit }) => budget[`max_${unit}`] != null);
export const isPerPerson = (budget) => budget.per && !budget.of;
const whose = (budget) => `For ${budget.scope}, ${PERIODS[budget.period]}`;

function use(budget, { unit, show, suffix }) {
  const [spent, held, left, cap] = ["", "held_", "left_", "max_"].map((of) => budget[of + unit]);
  if (cap != null && isPerPerson(budget))
    return [amount(`${show(cap)}${suffix} each`), amount(`${show(spent)} spent by all`)];
  if (cap == null) return [amount(`${show(spent)}${suffix} spent`), amount("no cap")];
  return [
    [amount(show(spent)), " of ", amount(`${show(cap)}${suffix} spent`)],
    amount(`${show(held)} held`),
    amount(`${show(left)} left`),
  ];
}

function outlook(budget) {
  const resets = budget.resets_at ? `Resets ${date(budget.resets_at)}.` : "It never resets.";
  if (budget.warning) return budget.warning;
  if (isPerPerson(budget)) return `${count(budget.people, "person", "people")}. ${resets}`;
  const short = UNITS.find(({ unit }) => budget[`needed_${unit}`]);
  if (budget.state === "used_up") {
    const needed = short && short.show(budget[`needed_${short.unit}`]) + short.suffix;
    return `It refuses calls${short ? `: the last one could have needed ${needed}` : ""}. ${resets}`;
  }
  if (budget.runs_out_at)
    return `Runs out in ${duration(secondsUntil(budget.runs_out_at))} at this pace. ${resets}`;
  const inUse = budget.usd_per_hour || budget.tokens_per_hour;
  return `${inUse ? "Lasts at this pace." : "Not in use lately."} ${resets}`;
}

export function grantButton(budget) {
  if (!budget.may_grant) return h("small.muted", "Only an admin of all teams can add to it");
  const form = {
    title: `Add to ${budget.name}`,
    text: "The addition lasts until the budget resets.",
    fields: cappedUnits(budget).map(({ unit, name }) => field(name, h("input", { name: unit }))),
    action: "Add",
    submit: (body) => post(`budgets/${encodeURIComponent(budget.name)}/grant`, body),
  };
  return buttonFor("admin")("Add to it", () => ask(form));
}

export function budgetCard(budget) {
  const usedUp = budget.state === "used_up";
  const label = `The budget ${budget.name} is ${usedUp ? "used up" : "running out"}`;
  return card(
    { key: `budget ${budget.name}`, label, tone: usedUp ? "bad" : "warn", sign: "gauge" },
    [
      h("h3", label),
      h("p.muted", `${whose(budget)}. ${outlook(budget)}`),
      cappedUnits(budget).map((unit) => h("p.muted", separated(use(budget, unit)))),
    ],
    h("div.actions", grantButton(budget)),
  );
}

/** `actions` gives a budget's buttons, and `extra` goes in the panel's header. */
export function budgetsPanel(budgets, actions, extra) {
  function row(budget) {
    const usedUp = budget.state === "used_up";
    const unitRow = (each) => {
      const cap = budget[`max_${each.unit}`];
      const label = `${budget.name}: ${each.name} used`;
      return [
        cap != null &&
          !isPerPerson(budget) &&
          meter(budget[each.unit], cap, label, usedUp && "bad"),
        h("small", { class: cap == null && "muted" }, separated(use(budget, each))),
      ];
    };
    return h(
      "li",
      { key: budget.name },
      h("div.spread", h("strong", budget.name), usedUp && h("span.badge.bad", "Used up")),
      h("small.muted", whose(budget)),
      UNITS.map(unitRow),
      h(
        "small",
        { class: usedUp ? "error" : budget.runs_out_at || budget.warning ? "warning" : "muted" },
        outlook(budget),
      ),
      actions && h("div.actions", actions(budget)),
    );
  }
  const none = emptyState(
    "No budget is set. Add one under Team, or limit a day's spend with ",
    h("code", "--daily-usd 20"),
    ".",
  );
  return panel("Budgets", extra, budgets.length ? h("ul.rows", budgets.map(row)) : none);
}
