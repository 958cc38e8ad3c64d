// The first view: what needs a person, then what is running and what it costs.

import { Feed, get, refresh } from "./api.js";
import { approvalCard, withCalls } from "./approvals.js";
import { concernCard, needCount, undismissed } from "./attention.js";
import { budgetCard, budgetsPanel } from "./budgets.js";
import { spendChart } from "./charts.js";
import { h } from "./dom.js";
import { count, setClock, usd, whole } from "./format.js";
import { amount, button, choices, emptyState, panel, stat } from "./parts.js";
import { sessionTable } from "./table.js";
import { welcome } from "./welcome.js";

const RANGES = { "5m": "5 min", "1h": "Hour", "24h": "Day", "7d": "Week", "30d": "Month" };
const RANGE = "loopguard.range";
const FEW_CARDS = 5;
const MORE_CARDS = 100;
const SPARE_CARDS = 20; // so that the list stays full as cards are dismissed
const MAX_LISTED = 1000;
let cardsWanted = FEW_CARDS;
let dismissedListed = 0;

/** Every view needs this, if only for the count in the tab's title. */
export async function loadOverview() {
  const limit = Math.min(cardsWanted + dismissedListed + SPARE_CARDS, MAX_LISTED);
  const data = await get(`overview?limit=${limit}`);
  setClock(data.now);
  dismissedListed = data.attention.length - undismissed(data.attention).length;
  return { ...data, held: await withCalls(data.approvals.slice(0, cardsWanted)) };
}

export function overviewView(redraw) {
  let range = localStorage.getItem(RANGE);
  const spend = new Feed(
    async () => get(`spend?range=${(range ??= await fittingRange())}`),
    redraw,
    700,
  );

  function chooseRange(chosen) {
    localStorage.setItem(RANGE, (range = chosen));
    spend.refresh();
  }

  function attention(overview) {
    const owner = (approval) => overview.running.find(({ id }) => id === approval.session);
    const cards = [
      ...overview.held.map((approval) => approvalCard(approval, owner(approval))),
      ...overview.budgets.filter(({ state }) => state !== "ok").map(budgetCard),
      ...undismissed(overview.attention).map((session) => concernCard(session, redraw)),
    ].slice(0, cardsWanted);
    const total = needCount(overview);
    const more = Math.min(total - cardsWanted, MORE_CARDS, MAX_LISTED - cardsWanted);
    const show = (wanted) => () => {
      cardsWanted = wanted;
      refresh();
      redraw();
    };
    return h(
      "section.attention",
      { "aria-label": "Needs attention" },
      h(
        "h1",
        { tabindex: -1 },
        total ? `${count(total, "thing")} ${total > 1 ? "need" : "needs"} you` : "All is well",
      ),
      !total && h("p.muted", "No agent is looping, near its cap or waiting for you."),
      cards,
      total > FEW_CARDS &&
        h(
          "nav.actions.more",
          more > 0 &&
            button(`Show ${more} more`, show(cardsWanted + MORE_CARDS), {
              key: "more",
              class: "plain",
            }),
          cardsWanted > FEW_CARDS && button("Show fewer", show(FEW_CARDS), { class: "plain" }),
        ),
    );
  }

  function spendPanel(overview) {
    return panel(
      "Spend",
      choices("Range of time", RANGES, range, chooseRange),
      spend.data && [
        h(
          "div.stats",
          stat("In this range", amount(usd(spend.data.usd))),
          stat("Burn rate", amount([usd(overview.usd_per_hour), h("small", "/h")])),
          stat("Calls", whole(spend.data.calls)),
        ),
        spendChart(spend.data),
      ],
    );
  }

  return (overview) =>
    overview.empty && !needCount(overview)
      ? welcome(overview)
      : [
          attention(overview),
          h("div.columns", spendPanel(overview), budgetsPanel(overview.budgets)),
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
    total > shown.length ? `The costliest and newest ${shown.length} of ${whole(total)} · ` : "";
  return panel(
    "Running now",
    h("span.muted", note, h("a", { href: "#/sessions" }, "All sessions")),
    total
      ? sessionTable(shown, { burn: true })
      : emptyState("No agent has made a call in the last two minutes."),
  );
}
