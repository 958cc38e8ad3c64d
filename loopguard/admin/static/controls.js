// What a person can do to a session.

import { post } from "./api.js";
import { ask, field, report } from "./dialogs.js";
import { h } from "./dom.js";
import { CAPS, button, withoutCommand } from "./parts.js";

const EXAMPLES = { max_usd: "$10", max_turns: "200", max_tokens: "2m", timeout: "2h" };

const act = (session, action, body) =>
  post(`sessions/${encodeURIComponent(session.id)}/${action}`, body);

const restart = (session, action) =>
  action === "resume" && session.state === "stopped"
    ? " If its agent has exited, start it again in the same session."
    : "";

const direct = (label, action, done) => (session, props) =>
  button(
    label,
    () => report(act(session, action), `${done} ${session.id}.${restart(session, action)}`),
    props,
  );

export const pause = direct("Pause", "pause", "Paused");
export const resume = direct("Resume", "resume", "Resumed");
export const noLoop = direct("No loop, go on", "resume", "Cleared");
export const stop = (session) => direct("Stop", "stop", "Stopped")(session, { class: "danger" });

export function steer(session, props) {
  const form = {
    title: `Steer ${session.id}`,
    text: "The model reads your message in its next turn. It also clears any loop warning.",
    fields: field(
      "Message",
      h("textarea", { name: "text", rows: 4, required: true, maxlength: 4000 }),
    ),
    action: "Send",
    submit: (body) =>
      act(session, "steer", body).then(() => "Your message goes with the next turn."),
  };
  return button("Steer", () => ask(form), props);
}

export function raiseCap(session, props) {
  const input = ({ cap, used, name, show }) =>
    field(
      name === "Spent" ? "Dollars" : name,
      h("input", { name: cap, placeholder: `such as ${EXAMPLES[cap]}`, autocomplete: "off" }),
      `${show(session[used])} used, ` +
        (session[cap] == null ? "no cap" : `cap ${show(session[cap])}`),
    );
  const phases = session.phases.map(({ name }) => h("option", { value: name }, `Phase ${name}`));
  const form = {
    title: `Caps of ${session.id}`,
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
      if (after.state !== "active") throw new Error(withoutCommand(after.message));
      return `${session.id} can go on.${restart(session, "resume")}`;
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
