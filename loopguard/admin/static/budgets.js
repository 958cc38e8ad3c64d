// Budgets, and when each runs out.

import { post } from "./api.js";
import { ask, field } from "./dialogs.js";
import { h } from "./dom.js";
import { compact, date, duration, secondsUntil, usd } from "./format.js";
import { button, icon, meter, nothing, panel } from "./parts.js";

const PERIODS = {
  hour: "this hour",
  day: "today",
  week: "this week",
  month: "this month",
  total: "in all",
};
const URGENT_SHARE = 0.9;
const URGENT_SECONDS = 900;

/** Of a budget's caps, the one that is nearest to being reached. */
function tightest(budget) {
  const caps = [
    { unit: "usd", used: budget.usd, cap: budget.max_usd, show: usd },
    {
      unit: "tokens",
      used: budget.tokens,
      cap: budget.max_tokens,
      show: (n) => `${compact(n)} tokens`,
    },
  ];
  const shares = caps
    .filter(({ cap }) => cap != null)
    .map((c) => ({ ...c, share: c.cap ? c.used / c.cap : 1 }));
  return shares.sort((a, b) => b.share - a.share)[0];
}

function forecast(budget) {
  const resets = budget.resets_at ? `Resets ${date(budget.resets_at)}.` : "It never resets.";
  if (tightest(budget).share >= 1) return `Used up. ${resets}`;
  if (budget.runs_out_at)
    return `Runs out in ${duration(secondsUntil(budget.runs_out_at))} at this pace. ${resets}`;
  return `${budget.usd_per_hour || budget.tokens_per_hour ? "Lasts at this pace." : "Not in use lately."} ${resets}`;
}

function grantButton(budget) {
  const { unit } = tightest(budget);
  const form = {
    title: `Add to ${budget.name}`,
    text: "The addition lasts until the budget resets.",
    fields: field(
      unit === "usd" ? "Dollars" : "Tokens",
      h("input", { name: unit, required: true }),
    ),
    action: "Add",
    submit: (body) =>
      post(`budgets/${encodeURIComponent(budget.name)}/grant`, body).then(() => "Added."),
  };
  return button("Add to it", () => ask(form));
}

export const isUrgent = (budget) =>
  tightest(budget).share >= URGENT_SHARE ||
  (budget.runs_out_at && secondsUntil(budget.runs_out_at) < URGENT_SECONDS);

export function budgetCard(budget) {
  const { used, cap, show } = tightest(budget);
  return h(
    "article.card.warn",
    { key: `budget ${budget.name}` },
    h("span.sign", icon("gauge")),
    h(
      "div.body",
      h("h3", `The budget ${budget.name} is running out`),
      h("p.muted", `${show(used)} of ${show(cap)}. ${forecast(budget)}`),
    ),
    h("div.actions", grantButton(budget)),
  );
}

export function budgetsPanel(budgets) {
  function row(budget) {
    const { used, cap, show } = tightest(budget);
    return h(
      "li",
      { key: budget.name },
      h(
        "div.spread",
        h("span", h("strong", budget.name), h("span.muted", ` ${PERIODS[budget.period]}`)),
        h("span.figure", show(used), h("span.muted", ` of ${show(cap)}`)),
      ),
      meter(used, cap, `${budget.name} used`),
      h("small", { class: budget.runs_out_at ? "warning" : "muted" }, forecast(budget)),
    );
  }
  const none = nothing(
    "No budget is set. Limit a day's spend with ",
    h("code", "--daily-usd 20"),
    ".",
  );
  return panel(
    "Budgets",
    null,
    budgets && (budgets.length ? h("ul.rows", budgets.map(row)) : none),
  );
}
