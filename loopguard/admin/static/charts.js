// Spend over time, and a session's cost curve. Labels are HTML, so they keep their size.

import { h } from "./dom.js";
import { clock, count, date, minute, usd } from "./format.js";

const percent = (share) => `${(share * 100).toFixed(2)}%`;

/** The least round figure at or above an amount, whose half is round too. */
function ceiling(amount) {
  const unit = 10 ** Math.floor(Math.log10(amount || 1));
  return unit * [1, 2, 4, 6, 8, 10].find((factor) => unit * factor >= amount);
}

function frame(label, top, ticks, ...plot) {
  const spans = (texts) => texts.map((text) => h("span", text));
  return h(
    "div.chart",
    { role: "img", "aria-label": label },
    h("div.scale", spans([top, top / 2, 0].map(usd))),
    h("div.plot", plot),
    h("div.ticks", spans(ticks)),
  );
}

export function spendChart({ points, step, usd: total }) {
  const top = ceiling(Math.max(0, ...points.map((point) => point.usd)));
  const time = step < 60 ? clock : step < 3600 ? minute : date;
  const bar = (point, index) =>
    h(
      "div.bar",
      {
        key: point.at,
        "--height": percent(Math.max(point.usd, 0) / top),
        class: index > points.length / 2 && "late",
      },
      h(
        "span.tip",
        h("strong", usd(point.usd)),
        `${count(point.calls, "call")} from ${time(point.at)}`,
      ),
    );
  const ticks = [time(points[0].at), time(points[Math.floor(points.length / 2)].at), "now"];
  return frame(`${usd(total)} spent since ${ticks[0]}`, top, ticks, h("div.bars", points.map(bar)));
}

export function costCurve(session) {
  const calls = session.calls.filter((call) => call.state !== "held");
  const { usd: total, turns } = session.threads.find(({ id }) => id === session.thread) ?? session;
  // Calls that are not shown, or were pruned, still count.
  const shown = calls.reduce((sum, call) => sum + call.usd, 0);
  const before = Math.max(total - shown, 0);
  const showsCap = session.max_usd != null && session.max_usd <= total * 4;
  const top = ceiling(Math.max(total, shown, showsCap ? session.max_usd : 0));
  let spent = before;
  const points = calls.map((call, index) => ({
    call,
    x: (index + 1) / calls.length,
    y: (spent += call.usd) / top,
  }));
  // A correction can leave the total below what the calls were charged.
  const line = [{ x: 0, y: before / top }, ...points, { x: 1, y: total / top }]
    .map(({ x, y }) => `${x * 100},${100 - y * 100}`)
    .join(" ");
  const dot = ({ call, x, y }) =>
    h("span.dot", {
      class: call.action === "note" ? "warn" : "bad",
      "--x": percent(x),
      "--y": percent(y),
    });
  return frame(
    `${usd(total)} over ${count(turns, "turn")}`,
    top,
    calls.length ? [clock(calls[0].at), count(calls.length, "call"), clock(calls.at(-1).at)] : [],
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      calls.length > 0 && h("polygon.area", { points: `0,100 ${line} 100,100` }),
      h("polyline.line", { points: line }),
    ),
    showsCap &&
      h("span.cap", { "--y": percent(session.max_usd / top) }, `cap ${usd(session.max_usd)}`),
    points.filter(({ call }) => call.action !== "allow" && call.reason !== "operator").map(dot),
  );
}
