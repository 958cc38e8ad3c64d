// The forms of the Team view. Each function gives the button that opens one.

import { change, post } from "./api.js";
import { ask, field } from "./dialogs.js";
import { h } from "./dom.js";
import { buttonFor } from "./parts.js";

export const PERIOD_NAMES = {
  hour: "an hour",
  day: "a day",
  week: "a week",
  month: "a month",
  total: "in all",
};
const ROLES = {
  viewer: "Viewer: only looks",
  approver: "Approver: also decides on tool calls",
  admin: "Admin: changes anything",
};
const CLEARED = { max_usd: "", models: "", rpm: "", max_parallel: "", tags: "" };

const opens = (label, form, props) => buttonFor("admin")(label, () => ask(form), props);
const at = (kind, name) => `${kind}/${encodeURIComponent(name)}`;
const whose = (key) => (key.name ? `${key.name}'s key` : `the key ${key.id}`);
const row = (...fields) => h("div.fields", fields);

const text = (label, name, value, props, hint) =>
  field(label, h("input", { name, value, autocomplete: "off", ...props }), hint);

function oneOf(label, name, options, chosen) {
  const option = ([value, words]) => h("option", { value, selected: value === chosen }, words);
  return field(label, h("select", { name }, Object.entries(options).map(option)));
}

/** A user who is held to a team cannot choose another. */
const teamField = (user, value, props) =>
  text("Team", "team", user.team ?? value, { readonly: Boolean(user.team), ...props });

const limitFields = ({ models = [], rpm, max_parallel }) => [
  row(text("Calls a minute", "rpm", rpm), text("Calls at once", "max_parallel", max_parallel)),
  text("Only these models", "models", models.join(", "), {
    placeholder: "such as claude-*, gpt-5",
  }),
];

function keyFields(key) {
  const tags = Object.entries(key.tags ?? {}).map(([name, value]) => `${name}=${value}`);
  return [
    row(
      text("Own budget in dollars", "max_usd", key.max_usd),
      oneOf("Period", "period", PERIOD_NAMES, key.period ?? "day"),
    ),
    limitFields(key),
    text("Tags", "tags", tags.join("; "), { placeholder: "such as project=atlas" }),
  ];
}

/** The period's list always has a choice, which means nothing without an amount. */
const keyBody = ({ period, ...body }) => (body.max_usd ? { ...body, period } : body);

export const addPerson = (user, keys) =>
  opens(
    "Add a person",
    {
      title: "Add a person",
      text: "They get a key, which they use as their agent's API key. Only the team is required.",
      fields: [
        row(text("Name", "name"), teamField(user, keys.at(-1)?.team, { required: true })),
        keyFields({}),
        text("Expires", "expires", "", { placeholder: "such as 90d" }),
      ],
      action: "Make the key",
      submit: (body) => post("keys", keyBody(body)),
      secret: "key",
    },
    { class: "primary" },
  );

export const editKey = (key) =>
  opens("Edit", {
    title: `Change ${whose(key)}`,
    text: "An empty field means no limit.",
    fields: keyFields(key),
    action: "Save",
    submit: (body) => change("PATCH", at("keys", key.id), { ...CLEARED, ...keyBody(body) }),
  });

export const rotateKey = (key) =>
  opens("Rotate", {
    title: `Rotate ${whose(key)}?`,
    text: "The old secret stops working within two seconds. Budgets, limits and sessions stay.",
    action: "Rotate",
    submit: () => post(`${at("keys", key.id)}/rotate`),
    secret: "key",
  });

const removal = (label, what, text, path) =>
  opens(
    label,
    {
      title: `${label} ${what}?`,
      text,
      action: label,
      tone: "danger",
      submit: () => change("DELETE", path),
    },
    { class: "danger" },
  );

export const revokeKey = (key) =>
  removal(
    "Revoke",
    whose(key),
    "It stops working within two seconds, for good.",
    at("keys", key.id),
  );

export const removeBudget = ({ name }) =>
  removal("Remove", `the budget ${name}`, "It will no longer limit any call.", at("budgets", name));

export const removeUser = ({ name }) =>
  removal("Remove", name, "Their token and their browsers stop working.", at("users", name));

/** Without a budget, the form makes a new one. */
export function editBudget(budget, user) {
  const now = budget ?? { period: "month", models: [], timezone: "UTC" };
  // A grant is for one period, and must not become part of the cap. Dollars are exact to 9 places.
  const cap = (unit) =>
    now[`max_${unit}`] == null ? "" : +(now[`max_${unit}`] - now[`granted_${unit}`]).toFixed(9);
  const sharing = { "": "All together", key: "Each person" };
  const form = {
    title: budget ? `Change ${budget.name}` : "Add a budget",
    text: "Spend never passes it. What was spent earlier in the period counts.",
    fields: [
      row(
        text("Name", "name", now.name, { required: true, readonly: Boolean(budget) }),
        teamField(user, now.team, { placeholder: "Everyone" }),
        text("Dollars", "max_usd", cap("usd")),
        oneOf("Period", "period", PERIOD_NAMES, now.period),
        oneOf("For", "per", sharing, now.per ?? ""),
        text("Tokens", "max_tokens", cap("tokens"), { placeholder: "Optional" }),
        text("Models", "models", now.models.join(", "), { placeholder: "All" }),
        text("Time zone", "timezone", now.timezone),
      ),
      now.key && h("input", { type: "hidden", name: "key", value: now.key }),
    ],
    action: "Save",
    submit: (body) => change("PUT", at("budgets", body.name ?? ""), body),
  };
  return opens(budget ? "Edit" : "Add a budget", form);
}

export const editTeam = (team) =>
  opens("Edit", {
    title: `Limits of ${team.name}`,
    text: "They count the calls of all its keys together. An empty field means no limit.",
    fields: limitFields(team),
    action: "Save",
    submit: (body) => change("PUT", at("teams", team.name), body),
  });

export const addUser = (user) =>
  opens(
    "Add a user",
    {
      title: "Add a user",
      text: "They sign in with a token of their own, or through your company's proxy.",
      fields: [
        row(
          text("Name", "name", "", { required: true }),
          teamField(user, "", { placeholder: "All teams" }),
        ),
        oneOf("Role", "role", ROLES, "viewer"),
      ],
      action: "Add",
      submit: (body) => post("users", body),
      secret: "token",
    },
    { class: "primary" },
  );
