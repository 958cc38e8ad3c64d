// One session: its figures, run, threads and phases, its cost curve and its timeline.

import { filters, setFilters } from "./address.js";
import { Feed, get } from "./api.js";
import { approvalCard, withCalls } from "./approvals.js";
import { costCurve } from "./charts.js";
import * as controls from "./controls.js";
import { h } from "./dom.js";
import { compact, count, date, duration, usd } from "./format.js";
import {
  CAPS,
  agentText,
  amount,
  badge,
  button,
  cost,
  emptyState,
  gateList,
  icon,
  meter,
  nameOf,
  origin,
  panel,
  stat,
  withoutCliHints,
} from "./parts.js";
import { timeline } from "./timeline.js";

const FIRST_CALLS = 200;
const MAX_CALLS = 100_000;
const SINGLE_CALLS = "Single calls";
const ENDED_RUN = ["done", "failed", "dead"];

// One thread has an empty id, which an address cannot hold.
const inAddress = (thread) => thread || "none";
const fromAddress = (name) => (name === "none" ? "" : name);

export function sessionView(redraw, id) {
  let limit = FIRST_CALLS;
  const feed = new Feed(load, redraw);

  async function load() {
    const thread = fromAddress(filters().get("thread"));
    const address = new URLSearchParams(thread == null ? { limit } : { limit, thread });
    const session = await get(`sessions/${encodeURIComponent(id)}/timeline?${address}`);
    return { ...session, thread, held: await withCalls(session.approvals) };
  }

  function showEarlier() {
    limit = Math.min(limit * 3, MAX_CALLS);
    feed.refresh();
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
    const chosen = session.thread != null && (names.get(session.thread) ?? "This thread");
    return [
      heading(session),
      notices(session, names),
      session.held.map((approval) => approvalCard(approval, session)),
      h("section.panel.stats.figures", { "aria-label": "Figures" }, figures(session, overview)),
      h(
        "div.columns.detail",
        panel(
          "Timeline",
          h("span.muted", chosen ? `${chosen} only` : "Latest first"),
          timeline(session, names),
          session.has_earlier_calls
            ? button("Show earlier", showEarlier, { class: "plain" })
            : missingCalls(session),
        ),
        h(
          "div.stack",
          runPanel(session),
          panel(
            chosen ? `Cost of ${chosen}` : "Cost",
            controls.adjust(session, { class: "plain" }),
            costCurve(session),
          ),
          phasesPanel(session),
          threadsPanel(session, names),
        ),
      ),
    ];
  };
}

function missingCalls({ pruned_calls: pruned, retention, calls }) {
  if (!pruned) return calls.length === 0 && emptyState("No call has been sent to a provider.");
  return emptyState(
    `The details of ${count(pruned, "earlier call")} were pruned: they are kept for `,
    `${duration(retention)} (`,
    h("code", "retention"),
    "). The totals still include them.",
  );
}

function threadNames(threads) {
  let number = 0;
  return new Map(
    threads.map(({ id }) => [id, id && id !== "-" ? `Thread ${++number}` : SINGLE_CALLS]),
  );
}

function heading(session) {
  const { atCap, goOn, noLoop, pause, raiseCap, steer, stop } = controls;
  const halted = session.state !== "active" && session.status !== "retrying";
  const looping = ["looping", "thread_stopped"].includes(session.status);
  const started = session.started_at && `started ${date(session.started_at)}`;
  const ended = ENDED_RUN.includes(session.status);
  return h(
    "header.heading",
    h(
      "div",
      h(
        "div.title",
        h("h1", { tabindex: -1 }, nameOf(session)),
        badge(session),
        controls.rename(session),
        controls.forget(session),
      ),
      h("p.muted", [origin(session), session.key, started].filter(Boolean).join(" · ")),
    ),
    h(
      "div.actions",
      { role: "group", "aria-label": "Controls" },
      halted ? goOn(session) : !ended && [looping && noLoop(session), pause(session)],
      !ended && steer(session),
      !(halted && atCap(session)) && raiseCap(session),
      !ended && !(session.state === "stopped" && session.reason === "operator") && stop(session),
    ),
  );
}

function notices(session, names) {
  const notice = (tone, sign, text, action) =>
    h(
      "div.notice",
      { class: tone },
      icon(sign),
      h("span", text),
      action && h("div.actions", action),
    );
  const paused = session.state === "paused";
  const unexplained = session.run || session.reason === "loop" ? [] : session.loops;
  const loopNotice = ({ thread, stopped, summary }) =>
    notice(stopped ? "bad" : "warn", "loop", [
      `${names.get(thread) ?? "A thread"} was ${stopped ? "stopped" : "noted"} for a loop: `,
      agentText(summary),
      ".",
    ]);
  const passes = session.passes.map(({ rule, left }) => [
    `${left === 1 ? "One more call passes" : `${left} more calls pass`} unasked under the rule `,
    h("code", rule),
    ". ",
  ]);
  return [
    session.message &&
      notice(
        paused ? "warn" : "bad",
        paused ? "pause" : "cross",
        agentText(withoutCliHints(session.message)),
      ),
    unexplained.map(loopNotice),
    session.provider_message && notice("bad", "cross", session.provider_message),
    passes.length > 0 && notice("ask", "lock", passes, controls.revokePasses(session)),
    session.steers.map((text) =>
      notice("ask", "message", ["Waiting for the next turn: ", h("q", text)]),
    ),
  ];
}

/** What an account has used of a cap. Its time is shown up to its last call. */
const usedOf = (account, used) => account[used === "seconds" ? "worked_seconds" : used];

function figures(session, overview) {
  const burn = overview.running.find((each) => each.id === session.id)?.usd_per_hour;
  const cached =
    session.input_tokens && Math.round((100 * session.cache_read_tokens) / session.input_tokens);
  const timedOut = session.timeout != null && session.seconds >= session.timeout;
  const remarks = {
    usd: [
      burn && `${usd(burn)} an hour`,
      session.held_usd && `${usd(session.held_usd)} held`,
      session.estimated && `${usd(session.estimated_usd)} estimated`,
    ],
    turns: [session.refused_calls && `${count(session.refused_calls, "call")} refused`],
    tokens: [`${compact(session.output_tokens)} out`, `${cached}% of input cached`],
    seconds: [
      `Last call ${date(session.last_call_at)}`,
      timedOut && "another needs a later time cap",
    ],
  };
  return CAPS.map(({ cap, used, name, show }) =>
    stat(
      name,
      [
        used === "usd" ? cost(session) : amount(show(usedOf(session, used))),
        session[cap] != null && h("small", " ", amount(`of ${show(session[cap])}`)),
      ],
      session[cap] != null && meter(usedOf(session, used), session[cap], name),
      h("small.muted", remarks[used].filter(Boolean).join(", ")),
    ),
  );
}

function runPanel({ run }) {
  if (!run) return null;
  const unlisted = run.changed_gate_file_count - run.changed_gate_files.length;
  const facts = [
    count(run.attempts, "attempt"),
    run.score != null && `best score ${run.score}`,
    run.exit_code != null && `exit ${run.exit_code}`,
  ];
  const rows = [
    run.message && agentText(run.message),
    run.state === "dead" && `It stopped reporting at ${date(run.reported_at)}, with no outcome.`,
    run.state === "waiting" && `It waits for the provider until ${date(run.waiting_until)}.`,
    gateList(run),
    run.changed_gate_file_count > 0 && [
      h("strong.warning", "It changed files that its gates rest on"),
      run.changed_gate_files.map((path) => h("code.step", agentText(path))),
      unlisted > 0 && h("small.muted", `and ${unlisted} more`),
    ],
  ];
  return panel(
    "Run",
    h("span.muted", facts.filter(Boolean).join(" · ")),
    h(
      "ul.rows",
      rows.filter(Boolean).map((row) => h("li", row)),
    ),
  );
}

const turnsAndCost = ({ turns, usd: spent }) =>
  h("span.figure", h("span.muted", `${count(turns, "turn")} · `), usd(spent));

function threadsPanel(session, names) {
  function row(thread) {
    const chosen = thread.id === session.thread;
    const props = {
      "aria-pressed": String(chosen),
      title: "Show only this thread on the timeline",
      onclick: () => setFilters({ thread: !chosen && inAddress(thread.id) }),
    };
    const label = h("strong", names.get(thread.id));
    return h(
      "li",
      { key: thread.id },
      h("button.spread.plain", props, label, turnsAndCost(thread)),
    );
  }
  return (
    session.threads.length > 0 &&
    panel("Threads", null, h("ul.rows.threads", session.threads.map(row)))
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
        turnsAndCost(phase),
      ),
      CAPS.filter(({ cap }) => phase[cap] != null).map(({ cap, used, name, show }) => [
        meter(usedOf(phase, used), phase[cap], `${phase.name}: ${name}`),
        h("small.muted", `${name}: ${show(usedOf(phase, used))} of ${show(phase[cap])}`),
      ]),
    );
  return session.phases.length > 0 && panel("Phases", null, h("ul.rows", session.phases.map(row)));
}
