// The first view: what needs a person, then what is running and what it costs.

import { Feed, get } from "./api.js";
import { approvalCard } from "./approvals.js";
import { concernCard, undismissed } from "./attention.js";
import { budgetCard, budgetsPanel, isUrgent } from "./budgets.js";
import { spendChart } from "./charts.js";
import { h } from "./dom.js";
import { count, usd, whole } from "./format.js";
import { button, choices, nothing, panel, stat } from "./parts.js";
import { sessionTable } from "./table.js";
import { welcome } from "./welcome.js";

const RANGES = { "5m": "5 min", "1h": "Hour", "24h": "Day", "7d": "Week", "30d": "Month" };
const RANGE = "loopguard.range";
const FEW_CARDS = 5;

export function overviewView(redraw) {
  let range = localStorage.getItem(RANGE);
  let allCards = false;
  const spend = new Feed(
    async () => get(`spend?range=${(range ??= await fittingRange())}`),
    redraw,
    700,
  );
  const budgets = new Feed(() => get("budgets"), redraw, 700);

  function chooseRange(chosen) {
    localStorage.setItem(RANGE, (range = chosen));
    spend.refresh();
  }

  function attention(overview) {
    const cards = [
      ...overview.held.map(approvalCard),
      ...(budgets.data ?? []).filter(isUrgent).map(budgetCard),
      ...undismissed(overview.attention).map((session) => concernCard(session, redraw)),
    ];
    const total = cards.length + overview.approval_count - overview.approvals.length;
    const toggle = () => ((allCards = !allCards), redraw());
    return h(
      "section.attention",
      { "aria-label": "Needs attention" },
      h(
        "h1",
        { tabindex: -1 },
        total ? `${count(total, "thing")} ${total > 1 ? "need" : "needs"} you` : "All is well",
      ),
      !total && h("p.muted", "No agent is looping, near its cap or waiting for you."),
      allCards ? cards : cards.slice(0, FEW_CARDS),
      cards.length > FEW_CARDS &&
        button(allCards ? "Show fewer" : `Show ${cards.length - FEW_CARDS} more`, toggle, {
          key: "more",
          class: "plain",
        }),
    );
  }

  function spendPanel(overview) {
    return panel(
      "Spend",
      choices("Range of time", RANGES, range, chooseRange),
      spend.data && [
        h(
          "div.stats",
          stat("In this range", usd(spend.data.usd)),
          stat("Burn rate", [usd(overview.usd_per_hour), h("small", "/h")]),
          stat("Calls", whole(spend.data.calls)),
        ),
        spendChart(spend.data),
      ],
    );
  }

  return (overview) =>
    overview.empty
      ? welcome(overview)
      : [
          attention(overview),
          h("div.columns", spendPanel(overview), budgetsPanel(budgets.data)),
          running(overview),
        ];
}

/** Until a person chooses: the shortest range that has most of the last day's calls. */
async function fittingRange() {
  const [minutes, hour, day] = await Promise.all(
    ["5m", "1h", "24h"].map((name) => get(`spend?range=${name}`)),
  );
  return minutes.calls >= day.calls * 0.9 ? "5m" : hour.calls >= day.calls * 0.5 ? "1h" : "24h";
}

function running(overview) {
  const { running: shown, running_count: total } = overview;
  const note =
    total > shown.length ? `The dearest and newest ${shown.length} of ${whole(total)} · ` : "";
  return panel(
    "Running now",
    h("span.muted", note, h("a", { href: "#/sessions" }, "All sessions")),
    total
      ? sessionTable(shown, overview, { burn: true })
      : nothing("No agent has made a call in the last two minutes."),
  );
}
