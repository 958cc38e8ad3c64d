// The frame: signing in, the address, the header, and which view is shown.

import { Feed, get, problems, refresh, signIn, signOut, signedIn, stopFeeds } from "./api.js";
import { inFull } from "./approvals.js";
import { undismissed } from "./attention.js";
import { h, render } from "./dom.js";
import { setClock } from "./format.js";
import { overviewView } from "./overview.js";
import { icon } from "./parts.js";
import { sessionView } from "./session.js";
import { sessionsView } from "./sessions.js";
import { steadily } from "./steady.js";
import { signInView } from "./welcome.js";

const THEME = "loopguard.theme";
const app = document.getElementById("app");
let overview = null;
let view = null;
let signInError = "";
let wantsFocus = false;

async function loadOverview() {
  const data = await get("overview");
  setClock(data.now);
  return { ...data, held: await inFull(data.approvals) };
}

async function navigate() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    history.replaceState(null, "", "#/"); // out of the address bar and the history
    await signIn(token).catch(() => (signInError = signedIn() ? "" : "That link has expired."));
  }
  stopFeeds();
  view = null;
  if (signedIn()) {
    const [, section, id] = location.hash.split("/");
    const open = section !== "sessions" ? overviewView : id ? sessionView : sessionsView;
    const known = overview?.data ?? null;
    overview = Object.assign(new Feed(loadOverview, draw), { data: known });
    view = open(draw, new URLSearchParams(`id=${id}`).get("id"));
  }
  draw();
  app.querySelector("input[name=token]")?.focus();
}

function leave(error = "") {
  signOut();
  signInError = error;
  overview = null;
  navigate();
}

function draw() {
  if (problems().some(({ status }) => status === 401)) return leave("Your sign-in has run out.");
  const trouble = problems().find(({ status }) => status !== 404);
  const data = overview?.data;
  const content = view
    ? data && view(data)
    : signInView(signInError, (error) => ((signInError = error), navigate()));
  const parts = [
    header(trouble),
    trouble &&
      h("p.banner.bad", { role: "alert" }, `${trouble.message} What you see may be out of date.`),
    data?.observe &&
      h("p.banner.ask", "Observing only: LoopGuard reports what it would do, and changes nothing."),
    h("main", { key: view ? location.hash : "sign-in" }, content),
  ];
  steadily(app, () => render(app, parts));
  const waiting = data ? data.approval_count + undismissed(data.attention).length : 0;
  document.title = waiting ? `(${waiting}) LoopGuard` : "LoopGuard";
  if (wantsFocus && view && app.querySelector("h1")) {
    app.querySelector("h1").focus(); // so that the keyboard and screen readers start at the new view
    wantsFocus = false;
  }
}

function header(trouble) {
  const inSessions = location.hash.startsWith("#/sessions");
  const tab = (label, href, current) => h("a", { href, "aria-current": current && "page" }, label);
  const tool = (label, sign, onclick) =>
    h("button.plain.tool", { key: sign, "aria-label": label, title: label, onclick }, icon(sign));
  return h(
    "header.top",
    h(
      "a.brand",
      { href: "#/", "aria-label": "LoopGuard" },
      h("img", { src: "static/icon.svg", alt: "" }),
      h("span", "LoopGuard"),
    ),
    h(
      "nav",
      view && [tab("Overview", "#/", !inSessions), tab("Sessions", "#/sessions", inSessions)],
    ),
    view && h("span.pulse", { class: trouble ? "bad" : "good" }, trouble ? "Offline" : "Live"),
    tool("Switch between light and dark", "theme", switchTheme),
    view && tool("Sign out", "leave", () => leave()),
  );
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.dataset.theme = dark ? "light" : "dark"));
}

addEventListener("hashchange", () => {
  wantsFocus = true;
  scrollTo(0, 0);
  navigate();
});
addEventListener("keydown", (event) => {
  const search = app.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
navigate();
