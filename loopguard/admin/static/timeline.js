// A session's calls and interventions. Steps that repeat are folded into one entry.

import { exemptions } from "./dialogs.js";
import { h } from "./dom.js";
import { clock, compact, count, day, usd } from "./format.js";
import { agentText, cost, icon, withoutCliHints } from "./parts.js";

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
  estimate: ["quiet", "gauge", "Cost estimated"],
  recovered: ["good", "check", "Recovered"],
  revoke: ["ask", "lock", "Passes taken back"],
  rename: ["quiet", "message", "Renamed"],
  caps: ["quiet", "gauge", "Caps tightened"],
  adjust: ["ask", "gauge", "Spend corrected"],
  lowered: ["warn", "gauge", "Limit lowered"],
  cut: ["bad", "stop", "Reply cut short"],
  edit_dropped: ["quiet", "eye", "Edit dropped"],
  flagged: ["warn", "flag", "Usage flagged"],
  run_finished: ["quiet", "flag", "Run ended"],
};

export function timeline(session, threadNames) {
  const { calls, events } = session;
  const oldest = session.has_earlier_calls ? calls[0].id : "";
  const label = (call) => [threadNames.size > 1 && threadNames.get(call.thread), call.phase];
  const orders = events.filter(({ kind }) => kind === "steer" || kind === "resume");
  const answered = calls.filter((call) => !call.failed);
  const folded = (runs, draw) =>
    runs.map((run) => [run[0], run.length > 1 ? draw(run, label) : callEntry(run[0], label)]);
  const entries = [
    ...folded(foldRepeats(answered, orders), repeatEntry),
    ...folded(foldFailures(calls), failureEntry),
    ...events.filter(({ id }) => id >= oldest).map((event) => [event, eventEntry(event)]),
  ];
  entries.sort(([first], [second]) => (first.id < second.id ? 1 : -1)); // ids begin with the time
  return [...Map.groupBy(entries, ([{ at }]) => day(at))].map(([name, ofTheDay]) => [
    h("h3.day", { key: name }, name),
    h(
      "ol.timeline",
      { key: name },
      ofTheDay.map(([, entry]) => entry),
    ),
  ]);
}

/** Runs of calls of one thread that the provider failed in the same way. */
function foldFailures(calls) {
  const runs = [];
  for (const thread of Map.groupBy(calls, (call) => call.thread).values()) {
    thread.forEach((call, index) => {
      const previous = thread[index - 1];
      if (!call.failed) return;
      if (previous?.failed && previous.status === call.status) runs.at(-1).push(call);
      else runs.push([call]);
    });
  }
  return runs;
}

/** Group calls into runs. A call that repeats a recent step joins every call since that step. */
function foldRepeats(calls, orders) {
  // No run spans a steer or a resume. A call reports the step that the call before it made, so
  // that earlier call's id says on which side the step belongs.
  const threads = [...Map.groupBy(calls, (call) => call.thread).values()].flatMap((all) => {
    const lastOrder = (_, at) => orders.findLastIndex(({ id }) => id < all[at - 1]?.id);
    return [...Map.groupBy(all, lastOrder).values()];
  });
  return threads.flatMap((thread) => {
    const starts = []; // the index of each run's first call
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
      // Fold only if a third are repeats: running the tests again after some edits is no pattern.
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

const step = (text) => h("code.step", agentText(text));

function callEntry(call, label) {
  const remarks = [
    ...label(call),
    call.steps.length > 3 && `${call.steps.length - 3} earlier steps`,
    call.state === "held"
      ? "waiting for the model"
      : `${compact(call.input_tokens)} in, ${compact(call.output_tokens)} out`,
    call.failed && call.status < 300 && "no whole answer came",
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
    foldedCalls(run, "turn", label),
  );
}

function failureEntry(run, label) {
  const { id, at, status } = run[0];
  const what = status >= 400 ? `The provider answered ${status}` : "No whole answer came";
  return entry(
    "event.quiet",
    `failures ${id}`,
    at,
    icon("cross"),
    h("strong", `${what}, ${run.length} times in a row`),
    foldedCalls(run, "attempt", label),
  );
}

function foldedCalls(run, noun, label) {
  const summary = [count(run.length, noun), ...label(run[0]), `until ${clock(run.at(-1).at)}`];
  return h(
    "details",
    h("summary", summary.filter(Boolean).join(" · ")),
    h(
      "ol.timeline",
      run.toReversed().map((call) => callEntry(call, () => [])),
    ),
  );
}

function describe(event) {
  if (event.kind === "note" && event.reason === "operator")
    return ["ask", "message", "Message delivered"];
  if (event.kind === "note" && event.reason !== "loop") return EVENTS.note.with(1, "gauge");
  if (event.kind === "gate")
    return event.passed ? ["good", "check", "Gate passed"] : ["bad", "cross", "Gate failed"];
  const title = event.kind[0].toUpperCase() + event.kind.slice(1).replaceAll("_", " ");
  return EVENTS[event.kind] ?? ["quiet", "gauge", title];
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
    !fromPerson && h("p", event.held ? step(event.held) : agentText(withoutCliHints(event.text))),
    meaning && h("small.muted", meaning),
    event.exempt?.length > 0 && exemptions(event.exempt),
    event.note &&
      (fromPerson ? h("blockquote", event.note) : more("The note", h("blockquote", event.note))),
    event.evidence?.length > 0 && more("The steps behind it", event.evidence.map(step)),
  );
}
