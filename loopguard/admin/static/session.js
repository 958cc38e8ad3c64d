// One session: its figures, threads and phases, its cost curve and its timeline.

import { Feed, get } from "./api.js";
import { approvalCard, inFull } from "./approvals.js";
import { costCurve } from "./charts.js";
import { atCap, goOn, noLoop, pause, raiseCap, steer, stop } from "./controls.js";
import { h } from "./dom.js";
import { compact, count, date, usd } from "./format.js";
import {
  CAPS,
  badge,
  button,
  cost,
  icon,
  isIdle,
  meter,
  nothing,
  origin,
  panel,
  stat,
  withoutCommand,
} from "./parts.js";
import { timeline } from "./timeline.js";

const FIRST_CALLS = 200;

export function sessionView(redraw, id) {
  let limit = FIRST_CALLS;
  let thread = null;
  const feed = new Feed(load, redraw);

  async function load() {
    const session = await get(`sessions/${encodeURIComponent(id)}/timeline?limit=${limit}`);
    return { ...session, held: await inFull(session.approvals) };
  }

  function showEarlier() {
    limit *= 3;
    feed.refresh();
  }

  function threadsPanel(session, names) {
    const row = (each) =>
      h(
        "li",
        { key: each.id },
        h(
          "button.spread.plain",
          {
            "aria-pressed": String(each.id === thread),
            title: "Show only this thread on the timeline",
            onclick: () => ((thread = each.id === thread ? null : each.id), redraw()),
          },
          h("strong", names.get(each.id)),
          h("span.figure", h("span.muted", `${count(each.turns, "turn")} · `), usd(each.usd)),
        ),
      );
    return (
      session.threads.length > 0 &&
      panel("Threads", null, h("ul.rows.threads", session.threads.map(row)))
    );
  }

  return (overview) => {
    const session = feed.data;
    if (feed.problem?.status === 404) {
      return [
        h("h1", { tabindex: -1 }, "No such session"),
        h("p.muted", `The ledger has no session ${id}.`),
      ];
    }
    if (!session) return null;
    const names = threadNames(session.threads);
    const steps = timeline(session, names, thread);
    return [
      heading(session, overview),
      notices(session),
      session.held.map(approvalCard),
      h("section.panel.stats.figures", { "aria-label": "Figures" }, figures(session, overview)),
      h(
        "div.columns.detail",
        panel(
          "Timeline",
          h("span.muted", thread == null ? "Latest first" : `${names.get(thread)} only`),
          steps ?? nothing("No calls are on record."),
          session.calls.length >= limit && button("Show earlier", showEarlier, { class: "plain" }),
        ),
        h(
          "div.stack",
          panel("Cost", null, costCurve(session)),
          phasesPanel(session),
          threadsPanel(session, names),
        ),
      ),
    ];
  };
}

function threadNames(threads) {
  let number = 0;
  return new Map(
    threads.map(({ id }) => [id, id && id !== "-" ? `Thread ${++number}` : "Single calls"]),
  );
}

function heading(session, overview) {
  const halted = session.state !== "active";
  const looping = overview.attention.some(
    (each) => each.id === session.id && each.concern === "looping",
  );
  const started = session.started_at && `started ${date(session.started_at)}`;
  return h(
    "header.heading",
    h(
      "div",
      h("div.title", h("h1", { tabindex: -1 }, session.id), badge(session, overview)),
      h("p.muted", [origin(session), session.key, started].filter(Boolean).join(" · ")),
    ),
    h(
      "div.actions",
      { role: "group", "aria-label": "Controls" },
      halted ? goOn(session) : [looping && noLoop(session), pause(session)],
      steer(session),
      !(halted && atCap(session)) && raiseCap(session),
      !(session.state === "stopped" && session.reason === "operator") && stop(session),
    ),
  );
}

function notices(session) {
  const notice = (tone, sign, ...text) =>
    h("p.notice", { class: tone }, icon(sign), h("span", text));
  const paused = session.state === "paused";
  return [
    session.message &&
      notice(paused ? "warn" : "bad", paused ? "pause" : "cross", withoutCommand(session.message)),
    session.steers.map((text) =>
      notice("ask", "message", "Waiting for the next turn: ", h("q", text)),
    ),
  ];
}

function figures(session, overview) {
  // A session's clock runs on after its last call, which matters only under a timeout.
  const lasted = (Date.parse(session.updated_at) - Date.parse(session.started_at)) / 1000 || 0;
  const over = isIdle(session) || session.state === "stopped";
  const shown = over && session.timeout == null ? { ...session, seconds: lasted } : session;
  const burn = overview.running.find((each) => each.id === session.id)?.usd_per_hour;
  const cached =
    session.input_tokens && Math.round((100 * session.cache_read_tokens) / session.input_tokens);
  const remarks = {
    usd: burn ? `${usd(burn)} an hour` : "",
    turns: session.refused_calls ? `${count(session.refused_calls, "call")} refused` : "",
    tokens: `${compact(session.output_tokens)} out, ${cached}% of input cached`,
  };
  return CAPS.map(({ cap, used, name, show }) =>
    stat(
      name,
      [
        used === "usd" ? cost(session) : show(shown[used]),
        session[cap] != null && h("small", ` of ${show(session[cap])}`),
      ],
      session[cap] != null && meter(session[used], session[cap], name),
      h("small.muted", remarks[used]),
    ),
  );
}

function phasesPanel(session) {
  const row = (phase) =>
    h(
      "li",
      { key: phase.name },
      h(
        "div.spread",
        h(
          "span",
          h("strong", phase.name),
          phase.name === session.phase && h("span.muted", " current"),
        ),
        h("span.figure", h("span.muted", `${count(phase.turns, "turn")} · `), usd(phase.usd)),
      ),
      CAPS.filter(({ cap }) => phase[cap] != null).map(({ cap, used, name, show }) => [
        meter(phase[used], phase[cap], `${phase.name}: ${name}`),
        h("small.muted", `${name}: ${show(phase[used])} of ${show(phase[cap])}`),
      ]),
    );
  return session.phases.length > 0 && panel("Phases", null, h("ul.rows", session.phases.map(row)));
}
