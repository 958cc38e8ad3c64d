// What a newcomer sees: the sign-in form, and how to connect a first agent.

import { signIn } from "./api.js";
import { field, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { button } from "./parts.js";

const NEW_LINK =
  "LoopGuard prints a new link each time it starts, and so does loopguard status in a terminal." +
  " Open that, or paste it here.";
export const LINK_EXPIRED = `That link has expired. ${NEW_LINK}`;
export const SIGN_IN_ENDED = `Your sign-in has ended, as it may after a restart. ${NEW_LINK}`;

export function signInView(error, done) {
  function onsubmit(event) {
    event.preventDefault();
    const given = event.target.token.value.trim();
    const inLink = given.match(/#token=(\S+)/)?.[1];
    const refusal = inLink ? LINK_EXPIRED : "That is not the admin token.";
    signIn(inLink ?? given).then(
      () => done(""),
      (problem) => done(problem.status === 401 ? refusal : problem.message),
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
      " or ",
      h("code", "loopguard status"),
      " prints, or paste it here.",
    ),
    h("input", { hidden: true, autocomplete: "username", value: "admin" }), // for password managers
    field(
      "Admin token or link",
      input,
      "The value of LOOPGUARD_ADMIN_TOKEN, or your own token as a user.",
    ),
    error && h("p.error", { role: "alert" }, error),
    h("button.primary", "Sign in"),
  );
}

export function welcome({ agent_url, upstream, keys_required, provider_keys }) {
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
    keys_required || provider_keys.length
      ? keyAdvice(provider_keys)
      : h("p.muted", "Change its base URL and run it as usual, with its own API key."),
    h("ul.panel.rows", agents.map(command)),
    h("h2", "No agent at hand?"),
    h(
      "ul.panel.rows",
      command(["Watch a few scripted ones, offline and free", "loopguard demo --watch"]),
    ),
  );
}

function keyAdvice(providerKeys) {
  const asApiKey = `For ${providerKeys.join(", ")}, use it as the agent's API key. Otherwise send`;
  return [
    h("p.muted", "This server needs a LoopGuard key: a provider's key alone gets 401."),
    h("ul.panel.rows", command(["Make one", "loopguard keys create --team TEAM --name NAME"])),
    h(
      "p.muted",
      `${providerKeys.length ? asApiKey : "Send"} it in the header `,
      h("code", "x-loopguard-key"),
      ", beside the agent's own login. Then change the agent's base URL.",
    ),
  ];
}

function command([label, text]) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  return h(
    "li.command",
    h("div", h("small.muted", label), h("code.step", text)),
    navigator.clipboard && button("Copy", copy, { "aria-label": `Copy: ${label}` }),
  );
}
