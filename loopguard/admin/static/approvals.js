// A held call, in full, and the decision on it.

import { get, post } from "./api.js";
import { ask, field, report } from "./dialogs.js";
import { h } from "./dom.js";
import { count, duration, secondsUntil, visible } from "./format.js";
import { button, icon, sessionLink } from "./parts.js";

const MOST_KNOWN = 200;
const known = new Map();

/** The approvals in full. One never changes while it is pending, so each is fetched once. */
export async function inFull(waiting) {
  const found = await Promise.all(waiting.map(({ id }) => known.get(id) ?? get(`approvals/${id}`)));
  if (known.size > MOST_KNOWN) known.clear();
  for (const approval of found) known.set(approval.id, approval);
  return found.filter((approval) => approval.state === "pending");
}

export function approvalCard(approval) {
  const decide = (action, body) => post(`approvals/${approval.id}/${action}`, body);
  const approve = () => report(decide("approve"), "Approved.");
  const approveMore = {
    title: "Approve this call and more",
    text: `Later calls of ${approval.session} that match “${approval.rule}” pass without asking.`,
    fields: field(
      "How many more",
      h("input", { name: "next", type: "number", min: 1, value: 5, required: true }),
    ),
    action: "Approve",
    submit: (body) => decide("approve", body).then(() => `Approved, with the next ${body.next}.`),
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
    submit: (body) => decide("deny", body).then(() => "Denied."),
  };
  const wanted =
    approval.calls.length > 1
      ? `make ${count(approval.calls.length, "call")}`
      : `call ${approval.tool}`;
  const left = duration(secondsUntil(approval.expires_at));
  return h(
    "article.card.ask",
    { key: approval.id, "aria-label": `Approval for ${approval.session}` },
    h("span.sign", icon("lock")),
    h(
      "div.body",
      h("h3", sessionLink(approval.session), ` wants to ${wanted}`),
      h("p.muted", "Rule ", h("code", approval.rule), `. Denied in ${left} if nobody answers.`),
    ),
    h(
      "div.calls",
      approval.calls.map((call) => callBlock(call, approval.calls.length > 1)),
    ),
    h(
      "div.actions",
      button("Approve", approve, { class: "primary" }),
      button("Approve next…", () => ask(approveMore)),
      button("Deny", () => ask(deny), { class: "danger" }),
    ),
  );
}

function callBlock(call, named) {
  const rows = [...(named ? [["tool", call.tool]] : []), ...argumentRows(call.arguments)];
  return h(
    "dl.call",
    rows.map(([name, value]) => [h("dt", visible(name)), h("dd", visible(value))]),
  );
}

function argumentRows(text) {
  try {
    // Numbers keep their digits: a long id would otherwise be shown rounded.
    const exact = (_, value, at) =>
      typeof value === "number" && at ? JSON.rawJSON(at.source) : value;
    const parsed = JSON.parse(text, exact);
    const show = ([name, value]) => [
      name,
      typeof value === "string" ? value : JSON.stringify(value, null, 2),
    ];
    if (text.trimStart().startsWith("{") && Object.keys(parsed).length)
      return Object.entries(parsed).map(show);
  } catch {
    // Free-form input, such as a script or a patch.
  }
  return [["input", text]];
}
