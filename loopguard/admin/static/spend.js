// Spend by team, key, model and day, as `loopguard report` sums it, and what loop notes achieved.

import { filter, query, setFilters } from "./address.js";
import { Feed, download, get, post } from "./api.js";
import { reasonField } from "./controls.js";
import { ask, field, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { compact, count, serverNow, usd, whole } from "./format.js";
import {
  button,
  buttonFor,
  choices,
  dateInput,
  emptyState,
  panel,
  select,
  sessionLink,
} from "./parts.js";

const GROUPS = {
  team: "Team",
  person: "Person",
  key: "Key",
  model: "Model",
  day: "Day",
  month: "Month",
  session: "Session",
};
const TAG = "tag:";
const RANGES = { "24h": "24 hours", "7d": "7 days", "30d": "30 days", "": "All time" };
const MAX_ROWS = 200;
const POLL_MS = 5000;
// Each is a field, its heading, and how it is shown.
const SPEND_COLUMNS = [
  ["usd", "Spent", usd],
  ["calls", "Calls", whole],
  ["input_tokens", "Tokens in", compact],
  ["output_tokens", "Tokens out", compact],
  ["estimated_usd", "Of it estimated", usd],
  ["unpriced_calls", "Unpriced calls", whole],
];
const LOOP_COLUMNS = [
  ["notes", "Notes", whole],
  ["recovered", "Recovered", whole],
  ["stopped", "Stopped", whole],
  ["no_loop", "No loop", whole],
  ["steered", "Steered", whole],
  ["open", "Open", whole],
  ["usd_after", "Spent after", usd],
];

const range = () => ({ since: filter("since"), until: filter("until") });
const firstOfMonth = (now = serverNow()) =>
  `${now.getFullYear()}-${String(now.getMonth() + 1).padStart(2, "0")}-01`;
const ranges = () => ({ [firstOfMonth()]: "This month", ...RANGES });
const chosenGroups = () => (filter("by") || "team").split(",");
const sum = (rows, name) => rows.reduce((total, row) => total + row[name], 0);

export function spendView(redraw) {
  const report = new Feed(loadReport, redraw, POLL_MS);
  const loops = new Feed(() => get(`report/loops?${query(range())}`), redraw, POLL_MS);
  return (overview) => [
    h("h1", { tabindex: -1 }, "Spend"),
    controls(),
    report.data && reportPanel(report.data, overview.timezone),
    loops.data && loopsPanel(loops.data),
  ];
}

async function loadReport() {
  const by = chosenGroups();
  const asked = { by: by.join(","), ...range() };
  return { by, asked, rows: await get(`report?${query(asked)}`) };
}

function controls() {
  const [first, second = ""] = chosenGroups();
  const group = (...names) => setFilters({ by: [...new Set(names.filter(Boolean))].join(",") });
  const others = Object.keys(GROUPS).filter((name) => name !== first);
  const options = [["", "Then by nothing"], ...others.map((name) => [name, `Then by ${name}`])];
  if (second.startsWith(TAG)) options.push([second, `Then by ${second}`]);
  const tag = h("input", {
    "aria-label": "Group by a tag",
    placeholder: "Tag, such as project",
    value: first.startsWith(TAG) ? first.slice(TAG.length) : "",
    onchange: ({ target }) =>
      group(target.value.trim() ? TAG + target.value.trim().toLowerCase() : "team", second),
  });
  const bound = (label, name) =>
    dateInput(label, filter(name) in RANGES ? "" : filter(name), (day) =>
      setFilters({ [name]: day }),
    );
  return [
    h(
      "div.filters",
      choices("Group by", GROUPS, first, (name) => group(name, second)),
      tag,
      select("Then by", options, second, (name) => group(first, name)),
    ),
    h(
      "div.filters",
      choices("Range of time", ranges(), filter("until") ? null : filter("since"), (since) =>
        setFilters({ since, until: "" }),
      ),
      bound("From", "since"),
      bound("Before", "until"),
    ),
  ];
}

/** `names` maps each field that the rows are grouped by to its heading. */
function sumsTable(label, names, columns, rows) {
  const name = (row, group) =>
    group === "session" && row[group] ? sessionLink({ id: row[group] }) : row[group] || "(none)";
  const figures = (value) =>
    columns.map(([key, text, show]) => h("td.figure", { "data-name": text }, show(value(key))));
  const groups = Object.keys(names);
  function line(row) {
    const key = groups.map((group) => row[group]).join("\n");
    const labels = groups.map((group) => h("td.label", name(row, group)));
    const cells = figures((column) => row[column]);
    return h("tr", { key }, labels, cells);
  }
  const headings = [
    Object.values(names).map((text) => h("th", text)),
    columns.map(([, text]) => h("th.figure", text)),
  ];
  const totals = figures((column) => sum(rows, column));
  return h(
    "div.scrolls",
    { tabindex: 0, role: "group", "aria-label": label },
    h(
      "table.sums",
      h("thead", h("tr", headings)),
      h("tbody", rows.slice(0, MAX_ROWS).map(line)),
      h("tfoot", h("tr", h("th", { colspan: groups.length }, "Total"), totals)),
    ),
  );
}

function reportPanel({ by, asked, rows }, timezone) {
  const save = () =>
    download(`report?${query({ ...asked, format: "csv" })}`, `loopguard-${by.join("-")}.csv`).catch(
      (problem) => toast(problem.message, "bad"),
    );
  const flags = Object.entries(asked).map(([name, value]) => (value ? ` --${name} ${value}` : ""));
  const names = Object.fromEntries(by.map((group) => [group, GROUPS[group] ?? group]));
  const zone = timezone === "local" ? "the server's time zone" : timezone;
  return panel(
    "Report",
    h("span.actions", sum(rows, "estimated_usd") > 0 && writeOff(), button("Download CSV", save)),
    rows.length
      ? sumsTable("Spend", names, SPEND_COLUMNS, rows)
      : emptyState("No calls in that time."),
    h(
      "p.footnote",
      rows.length > MAX_ROWS && `The first ${MAX_ROWS} of ${count(rows.length, "row")}. `,
      `Dollars are list prices, or the provider's own figure. Days are those of ${zone}. Equal to `,
      h("code", `loopguard report${flags.join("")}`),
    ),
  );
}

function writeOff() {
  const bound = (label, name, hint, required) =>
    field(label, h("input", { name, value: filter(name), required, autocomplete: "off" }), hint);
  const form = {
    title: "Write off estimates",
    text: "For calls that were charged an estimate which the provider did not bill, as in an outage.",
    fields: [
      h(
        "div.fields",
        bound("From", "since", "Such as 2h, or a date.", true),
        bound("Before", "until", "Optional.", false),
      ),
      reasonField(),
    ],
    action: "Write off",
    submit: (body) => post("estimates/write-off", body),
  };
  return buttonFor("admin")("Write off estimates…", () => ask(form));
}

function loopsPanel(rows) {
  const [notes, unnoted] = [sum(rows, "notes"), sum(rows, "stops_without_note")];
  const summary = [
    notes > 0 &&
      `After ${whole(sum(rows, "recovered"))} of ${count(notes, "note")} the agent recovered. `,
    unnoted > 0 && `${count(unnoted, "loop")} had a stop with no note before it. `,
  ];
  return panel(
    "What notes and stops achieved",
    h("span.muted", summary),
    rows.length
      ? [
          sumsTable("Loop notes", { detector: "Detector" }, LOOP_COLUMNS, rows),
          h(
            "p.footnote",
            "No loop: a person said so. Steered: a person stepped in. Open: no ending is on record. ",
            "Spent after: by that thread, from the note until its ending.",
          ),
        ]
      : emptyState("No loop was noted or stopped in that time."),
  );
}
