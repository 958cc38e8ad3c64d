// A held call, in full, and the decision on it.

import { get, post } from "./api.js";
import { ask, field, report } from "./dialogs.js";
import { h } from "./dom.js";
import { count, duration, secondsUntil } from "./format.js";
import { agentText, buttonFor, card, sessionLink } from "./parts.js";

const button = buttonFor("approver");
const MAX_KNOWN = 2000;
const known = new Map();

/** The approvals with their calls, which never change and so are fetched once. */
export async function withCalls(waiting) {
  const found = await Promise.all(waiting.map(({ id }) => known.get(id) ?? get(`approvals/${id}`)));
  if (known.size > MAX_KNOWN) known.clear();
  for (const approval of found) known.set(approval.id, approval);
  return found
    .map((approval, index) => ({ ...approval, ...waiting[index] }))
    .filter((approval) => approval.state === "pending");
}

export function approvalCard(approval, session = { id: approval.session }) {
  const decide = (action, body) => post(`approvals/${approval.id}/${action}`, body);
  const approveMore = {
    title: "Approve this call and more",
    text:
      `Later calls of ${approval.session} that match “${approval.rule}” pass without asking. ` +
      "A denial, a pause or a stop ends that.",
    fields: field(
      "How many more",
      h("input", { name: "next", type: "number", min: 1, value: 5, required: true }),
    ),
    action: "Approve",
    submit: (body) => decide("approve", body),
  };
  const deny = {
    title: "Deny this call",
    text: "The call is never run, and the agent's turn ends.",
    fields: field(
      "Reason",
      h("input", { name: "reason", maxlength: 1000 }),
      "Optional. The agent is told.",
    ),
    action: "Deny",
    tone: "danger",
    submit: (body) => decide("deny", body),
  };
  const several = approval.calls.length > 1;
  const wanted = several ? `make ${count(approval.calls.length, "call")}` : `call ${approval.tool}`;
  const left = duration(secondsUntil(approval.expires_at));
  const waits = approval.agent === "waiting";
  return card(
    { key: approval.id, label: `Approval for ${approval.session}`, tone: "ask", sign: "lock" },
    [
      h("h3", sessionLink(session), ` ${waits ? "wants" : "asked"} to ${wanted}`),
      approval.warning && h("p.warning", approval.warning),
      h("p.muted", "Rule ", h("code", approval.rule), `. Denied in ${left} if nobody answers.`),
    ],
    h(
      "div.calls",
      approval.calls.map((call) => callBlock(call, several)),
    ),
    h(
      "div.actions",
      button("Approve", () => report(decide("approve")), { class: waits && "primary" }),
      button("Approve next…", () => ask(approveMore)),
      button("Deny", () => ask(deny), { class: "danger" }),
    ),
  );
}

function callBlock(call, named) {
  const rows = call.fields.length ? call.fields : [["input", call.arguments]];
  const times = Map.groupBy(rows, ([name]) => name);
  const row = ([name, value]) => [
    h("dt", agentText(name), times.get(name)?.length > 1 && h("span.warning", " (repeated)")),
    h("dd", agentText(value)),
  ];
  return h("dl.call", named && [h("dt", "tool"), h("dd", agentText(call.tool))], rows.map(row));
}
