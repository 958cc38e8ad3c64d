// A session's calls and interventions. Steps that repeat are folded into one entry.

import { h } from "./dom.js";
import { clock, compact, count, usd, visible } from "./format.js";
import { cost, icon, withoutCommand } from "./parts.js";

// The longest round of different steps that is still folded.
const LONGEST_ROUND = 6;

// By kind: a tone, an icon, a title, and what it meant for the agent.
const EVENTS = {
  note: ["warn", "loop", "Note to the model", "The call went ahead, with this note added."],
  final_answer: [
    "bad",
    "stop",
    "Stopped",
    "The model had one last call, without tools, to say what was done and what blocks it.",
  ],
  reply: ["bad", "stop", "Stopped", "LoopGuard answered in the model's place, at no cost."],
  reject: ["bad", "cross", "Call refused", "It was not sent, and cost nothing."],
  pause: [
    "warn",
    "pause",
    "Paused",
    "Its next call waits unsent, and the wait does not count toward a timeout.",
  ],
  stop: ["bad", "stop", "Stopped", "Its calls are refused from here on."],
  resume: ["good", "play", "Resumed"],
  steer: ["ask", "message", "Steered"],
  ask: ["ask", "lock", "Held for approval"],
  approve: ["good", "check", "Approved"],
  deny: ["bad", "cross", "Denied", "The agent never saw the call."],
  observed: ["quiet", "eye", "Observed", "LoopGuard is only observing, so nothing was changed."],
  gate: ["quiet", "check", "Gate"],
  estimate: ["quiet", "gauge", "Cost estimated"],
};

export function timeline(session, threadNames, only) {
  const shown = (entry) => only == null || !entry.thread || entry.thread === only;
  const calls = session.calls.filter(shown);
  const oldest = session.calls.length < session.turns ? (session.calls[0]?.id ?? "") : "";
  const label = (call) => [threadNames.size > 1 && threadNames.get(call.thread), call.phase];
  const orders = session.events.filter(({ kind }) => kind === "steer" || kind === "resume");
  const entries = [
    ...foldRepeats(calls, orders).map((run) => [
      run[0].id,
      run.length > 1 ? repeatEntry(run, label) : callEntry(run[0], label),
    ]),
    ...session.events
      .filter((event) => shown(event) && event.id >= oldest)
      .map((event) => [event.id, eventEntry(event)]),
  ];
  entries.sort(([first], [second]) => (first < second ? 1 : -1)); // ids begin with the time
  return entries.length
    ? h(
        "ol.timeline",
        entries.map(([, entry]) => entry),
      )
    : null;
}

/** Runs of calls. One that follows a recent step of its thread again joins that step's run. */
function foldRepeats(calls, orders) {
  // Steps taken after a person's order are shown after it. A call brings the last one's step.
  const threads = [...Map.groupBy(calls, (call) => call.thread).values()].flatMap((all) => {
    const lastOrder = (_, at) => orders.findLastIndex(({ id }) => id < all[at - 1]?.id);
    return [...Map.groupBy(all, lastOrder).values()];
  });
  return threads.flatMap((thread) => {
    const starts = [];
    thread.forEach((call, index) => {
      const from = Math.max(index - LONGEST_ROUND, 0);
      const found = thread
        .slice(from, index)
        .findLastIndex((earlier) => earlier.fingerprint === call.fingerprint);
      if (!call.fingerprint || found < 0) starts.push(index);
      else while (starts.at(-1) > from + found) starts.pop();
    });
    return starts.flatMap((start, at) => {
      const run = thread.slice(start, starts[at + 1]);
      // Running the tests again after some edits is no pattern.
      const distinct = new Set(run.map((call) => call.fingerprint)).size;
      return distinct * 3 <= run.length * 2 ? [run] : run.map((call) => [call]);
    });
  });
}

function entry(selector, key, at, marker, ...content) {
  return h(
    `li.${selector}`,
    { key },
    h("time", { datetime: at }, clock(at)),
    h("span.marker", marker),
    h("div.what", content),
  );
}

const step = (text) => h("code.step", visible(text));

function callEntry(call, label) {
  const remarks = [
    ...label(call),
    call.steps.length > 3 && `${call.steps.length - 3} earlier steps`,
    call.state === "held"
      ? "waiting for the model"
      : `${compact(call.input_tokens)} in, ${compact(call.output_tokens)} out`,
    call.status >= 300 && `the provider answered ${call.status}`,
    call.unbounded && `no bound: ${call.unbounded}`,
  ];
  const steps = call.steps.length
    ? call.steps.slice(-3).map(step)
    : `Call to ${call.model || call.api}`;
  return entry(
    "turn",
    call.id,
    call.at,
    null,
    h("div.spread", h("div", steps), call.state !== "held" && h("span.figure", cost(call))),
    h("small.muted", remarks.filter(Boolean).join(" · ")),
  );
}

function repeatEntry(run, label) {
  const rounds = [...Map.groupBy(run, (call) => call.fingerprint).values()];
  const spent = run.reduce((sum, call) => sum + (call.state === "held" ? 0 : call.usd), 0);
  const title =
    rounds.length > 1
      ? "The same steps, with the same results"
      : "The same step, with the same result";
  return entry(
    "repeat.warn",
    `run ${run[0].id}`,
    run[0].at,
    icon("loop"),
    h("div.spread", h("strong", title), h("span.figure", usd(spent))),
    rounds.map((same) =>
      h(
        "div.round",
        h("span.times", `×${same.length}`),
        h("div", same[0].steps.slice(-3).map(step)),
      ),
    ),
    h(
      "details",
      h(
        "summary",
        [count(run.length, "turn"), ...label(run[0]), `until ${clock(run.at(-1).at)}`]
          .filter(Boolean)
          .join(" · "),
      ),
      h(
        "ol.timeline",
        run.toReversed().map((call) => callEntry(call, () => [])),
      ),
    ),
  );
}

function describe(event) {
  if (event.kind === "note" && event.reason === "operator")
    return ["ask", "message", "Message delivered"];
  if (event.kind === "note" && event.reason !== "loop") return EVENTS.note.with(1, "gauge");
  return EVENTS[event.kind] ?? ["quiet", "eye", event.kind];
}

function eventEntry(event) {
  const [tone, sign, title, meaning] = describe(event);
  const fromPerson = event.note && event.reason === "operator";
  const more = (summary, content) => h("details", { key: summary }, h("summary", summary), content);
  return entry(
    `event.${tone}`,
    event.id,
    event.at,
    icon(sign),
    h("strong", title),
    !fromPerson && h("p", event.held ? step(event.held) : withoutCommand(event.text)),
    meaning && h("small.muted", meaning),
    event.note &&
      (fromPerson ? h("blockquote", event.note) : more("The note", h("blockquote", event.note))),
    event.evidence?.length > 0 && more("The steps behind it", event.evidence.map(step)),
  );
}
