// The frame: signing in, the header, and which view is shown.

import { path } from "./address.js";
import * as api from "./api.js";
import { needCount } from "./attention.js";
import { toast } from "./dialogs.js";
import { h, render } from "./dom.js";
import { showsExact, toggleExact } from "./format.js";
import { loadOverview, overviewView } from "./overview.js";
import { icon } from "./parts.js";
import { sessionView } from "./session.js";
import { runsView, sessionsView } from "./sessions.js";
import { spendView } from "./spend.js";
import { drawSteadily } from "./steady.js";
import { teamView } from "./team.js";
import { LINK_EXPIRED, SIGN_IN_ENDED, signInView } from "./welcome.js";

const THEME = "loopguard.theme";
const TABS = [
  { section: "", label: "Overview", open: overviewView },
  { section: "sessions", label: "Sessions", open: sessionsView },
  { section: "runs", label: "Runs", open: runsView },
  { section: "spend", label: "Spend", open: spendView },
  { section: "team", label: "Team", open: teamView },
];
const app = document.getElementById("app");
let overview = null;
let budgets = null;
let view = null;
let viewPath = "";
let signInError = "";
let wantsFocus = false;

const currentTab = () => TABS.find(({ section }) => section === path().split("/")[1]) ?? TABS[0];

async function navigate() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    history.replaceState(null, "", "#/"); // out of the address bar and the history
    await api.signIn(token).catch(() => (signInError = api.signedIn() ? "" : LINK_EXPIRED));
  }
  if (!api.signedIn() && !viewPath) signInError = (await api.tryProxy()) || signInError;
  api.stopFeeds();
  view = null;
  viewPath = path();
  if (api.signedIn()) {
    // Decoded so, a stray % in the address is no error.
    const id = new URLSearchParams(`id=${viewPath.split("/")[2] ?? ""}`).get("id");
    // The last view's data stays until the new arrives, so that the page does not flash.
    const keeping = (feed, before) => Object.assign(feed, { data: before?.data ?? null });
    overview = keeping(new api.Feed(loadOverview, draw), overview);
    budgets = keeping(new api.Feed(() => api.get("budgets?personal=used_up"), draw, 1000), budgets);
    view = id ? sessionView(draw, id) : currentTab().open(draw);
  }
  draw();
  app.querySelector("input[name=token]")?.focus();
}

function showSignIn(error = "") {
  api.forgetToken();
  signInError = error;
  overview = budgets = null;
  navigate();
}

function afterSignIn(error) {
  signInError = error;
  navigate();
}

function signOut() {
  api.stopFeeds();
  api.post("sign-out").then(
    () => showSignIn(),
    (problem) => {
      if (problem.status === 401) return showSignIn();
      toast(`This browser is still signed in. ${problem.message}`, "bad");
      return navigate();
    },
  );
}

function draw() {
  if (api.problems().some(({ status }) => status === 401)) return showSignIn(SIGN_IN_ENDED);
  const trouble = api.problems().find(({ status }) => status !== 404);
  const offline = trouble && trouble.status !== 400;
  const data = overview?.data && budgets.data && { ...overview.data, budgets: budgets.data };
  const content = view ? data && view(data) : signInView(signInError, afterSignIn);
  document.documentElement.dataset.role = data?.user.role ?? "";
  const advice = offline ? " What you see may be out of date." : "";
  const parts = [
    header(offline),
    trouble && h("p.banner.bad", { role: "alert" }, trouble.message + advice),
    data?.observe &&
      h("p.banner.ask", "Observing only: LoopGuard reports what it would do, and changes nothing."),
    h("main", { key: view ? viewPath : "sign-in" }, content),
  ];
  drawSteadily(app, () => render(app, parts));
  const waiting = data ? needCount(data) : 0;
  document.title = waiting ? `(${waiting}) LoopGuard` : "LoopGuard";
  if (wantsFocus && view && app.querySelector("h1")) {
    app.querySelector("h1").focus(); // so that the keyboard and screen readers start at the new view
    wantsFocus = false;
  }
}

function header(offline) {
  const user = overview?.data?.user;
  const tab = (each) =>
    h(
      "a",
      { href: `#/${each.section}`, "aria-current": each === currentTab() && "page" },
      each.label,
    );
  const tool = (label, sign, onclick, props) =>
    h(
      "button.plain.tool",
      { key: sign, "aria-label": label, title: label, onclick, ...props },
      icon(sign),
    );
  return h(
    "header.top",
    h(
      "a.brand",
      { href: "#/", "aria-label": "LoopGuard" },
      h("img", { src: "static/icon.svg", alt: "" }),
      h("span", "LoopGuard"),
    ),
    h("nav", view && TABS.map(tab)),
    view && user?.created_at && h("small.muted.user", `${user.name}, ${user.role}`),
    view && h("span.pulse", { class: offline ? "bad" : "good" }, offline ? "Offline" : "Live"),
    view && tool("Exact figures", "digits", switchExact, { "aria-pressed": String(showsExact()) }),
    tool("Switch between light and dark", "theme", switchTheme),
    view && api.hasToken() && tool("Sign out", "leave", signOut),
  );
}

function switchExact() {
  toggleExact();
  draw();
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.dataset.theme = dark ? "light" : "dark"));
}

addEventListener("hashchange", () => {
  const onlyFiltersChanged = view && path() === viewPath;
  if (onlyFiltersChanged) {
    api.refresh();
    return draw();
  }
  wantsFocus = true;
  scrollTo(0, 0);
  return navigate();
});
addEventListener("keydown", (event) => {
  const search = app.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input")) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) api.refresh();
});
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
navigate();
