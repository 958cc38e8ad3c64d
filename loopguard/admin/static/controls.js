// What a person can do to a session. The server says what came of it.

import { change, post } from "./api.js";
import { ask, field, report } from "./dialogs.js";
import { h } from "./dom.js";
import { usd } from "./format.js";
import { CAPS, buttonFor, nameOf, withoutCliHints } from "./parts.js";

const button = buttonFor("admin");
const EXAMPLES = { max_usd: "$10", max_turns: "200", max_tokens: "2m", timeout: "2h" };

const act = (session, action, body) =>
  post(`sessions/${encodeURIComponent(session.id)}/${action}`, body);

const direct = (label, action, look) => (session, props) =>
  button(label, () => report(act(session, action)), { ...look, ...props });

export const pause = direct("Pause", "pause");
export const resume = direct("Resume", "resume");
export const noLoop = direct("No loop, go on", "resume");
export const stop = direct("Stop", "stop", { class: "danger" });
export const revokePasses = direct("Take back", "revoke-passes", { "data-needs": "approver" });

export function steer(session, props) {
  const form = {
    title: `Steer ${nameOf(session)}`,
    text: "The model reads your message in its next turn. It also clears any loop warning.",
    fields: field(
      "Message",
      h("textarea", { name: "text", rows: 4, required: true, maxlength: 4000 }),
    ),
    action: "Send",
    submit: (body) => act(session, "steer", { text: "", ...body }),
  };
  return button("Steer", () => ask(form), props);
}

export function rename(session) {
  const form = {
    title: `Rename ${nameOf(session)}`,
    text: "The name is only for people. Commands still take the id.",
    fields: field("Name", h("input", { name: "title", value: session.title, maxlength: 80 })),
    action: "Save",
    submit: (body) => act(session, "rename", { title: "", ...body }),
  };
  return button("Rename", () => ask(form), { class: "plain" });
}

export const reasonField = () =>
  field("Reason", h("input", { name: "reason", required: true }), "It is kept with the entry.");

export function adjust(session, props) {
  const form = {
    title: `Correct the spend of ${nameOf(session)}`,
    text: `It stands at ${usd(session.usd)}. Budgets and reports follow, and no call is rewritten.`,
    fields: [
      field(
        "Dollars to add",
        h("input", { name: "usd", required: true, placeholder: "such as -0.40" }),
        "With a minus sign, to take away.",
      ),
      reasonField(),
    ],
    action: "Correct",
    submit: (body) => act(session, "adjust", body),
  };
  return button("Correct spend", () => ask(form), props);
}

export function forget(session) {
  const form = {
    title: `Forget ${nameOf(session)}?`,
    text: "Its notes and history are removed for good. Its spend stays in the totals.",
    action: "Forget",
    tone: "danger",
    async submit() {
      const reply = await change("DELETE", `sessions/${encodeURIComponent(session.id)}`);
      location.hash = "#/sessions";
      return reply;
    },
  };
  return button("Forget…", () => ask(form), { class: "plain" });
}

export function raiseCap(session, props) {
  const input = ({ cap, used, name, show }) =>
    field(
      name === "Spent" ? "Dollars" : name,
      h("input", { name: cap, placeholder: `such as ${EXAMPLES[cap]}`, autocomplete: "off" }),
      `${show(session[used])} ${cap === "timeout" ? "since it began" : "used"}, ` +
        (session[cap] == null ? "no cap" : `cap ${show(session[cap])}`),
    );
  const phases = session.phases.map(({ name }) => h("option", { value: name }, `Phase ${name}`));
  const form = {
    title: `Caps of ${nameOf(session)}`,
    text: "Give the new total for any of them. This also lifts a pause or a stop.",
    fields: [
      h("div.fields", CAPS.map(input)),
      phases.length > 0 &&
        field(
          "For",
          h("select", { name: "phase" }, h("option", { value: "" }, "The whole session"), phases),
        ),
    ],
    action: "Set and go on",
    async submit(body) {
      if (!CAPS.some(({ cap }) => cap in body)) throw new Error("Fill in at least one cap.");
      const after = await act(session, "resume", body);
      if (after.state !== "active") throw new Error(withoutCliHints(after.outcome));
      return after;
    },
  };
  return button("Raise cap", () => ask(form), props);
}

export const atCap = (session) => CAPS.some(({ cap }) => cap === session.reason);

/** The one action that lets a halted session go on. */
export function goOn(session) {
  const control = session.reason === "loop" ? noLoop : atCap(session) ? raiseCap : resume;
  return control(session, { class: "primary" });
}
