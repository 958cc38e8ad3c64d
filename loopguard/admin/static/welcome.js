// What a newcomer sees: the sign-in form, and how to connect a first agent.

import { signIn } from "./api.js";
import { field, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { button } from "./parts.js";

export function signInView(error, done) {
  function onsubmit(event) {
    event.preventDefault();
    signIn(event.target.token.value.trim()).then(
      () => done(""),
      (problem) => done(problem.status === 401 ? "That is not the admin token." : problem.message),
    );
  }
  const input = h("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  return h(
    "form.panel.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p.muted",
      "Open the link that ",
      h("code", "loopguard serve"),
      " printed, or enter the admin token.",
    ),
    h("input", { hidden: true, autocomplete: "username", value: "admin" }), // for password managers
    field("Admin token", input, "The value of LOOPGUARD_ADMIN_TOKEN."),
    error && h("p.error", { role: "alert" }, error),
    h("button.primary", "Sign in"),
  );
}

export function welcome({ agent_url, upstream }) {
  const url = new URL(agent_url);
  if (url.hostname === "127.0.0.1") url.hostname = location.hostname; // it may be seen from afar
  const base = (name) => url.origin + (upstream ? "" : `/${name}`);
  const agents = [
    ["Claude Code, Anthropic SDK", `export ANTHROPIC_BASE_URL=${base("anthropic")}`],
    ["OpenAI SDK and frameworks", `export OPENAI_BASE_URL=${base("openai")}/v1`],
    ["Codex", `codex -c openai_base_url=${base("openai")}/v1`],
    ["Gemini CLI and SDK", `export GOOGLE_GEMINI_BASE_URL=${base("gemini")}`],
  ];
  return h(
    "section.welcome",
    h("span.badge.good", "Listening for the first call"),
    h("h1", { tabindex: -1 }, "Point an agent at LoopGuard"),
    h(
      "p.muted",
      "Change its base URL and run it as usual, with its own API key. It shows up here with its first call.",
    ),
    h("ul.panel.rows", agents.map(command)),
    h("h2", "No agent at hand?"),
    h(
      "ul.panel.rows",
      command(["Watch a few scripted ones, offline and free", "loopguard demo --watch"]),
    ),
  );
}

function command([label, text]) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  return h(
    "li.command",
    h("div", h("small.muted", label), h("code.step", text)),
    navigator.clipboard && button("Copy", copy, { "aria-label": `Copy: ${label}` }),
  );
}
