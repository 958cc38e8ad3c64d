// The admin API, and polling it. Polling the ledger sees every replica and the commands alike.

const TOKEN = "loopguard.token";
const TIMEOUT_MS = 20_000;
const feeds = new Set();

/** A request that failed. Its `status` is 0 if no usable answer came. */
class Problem extends Error {
  constructor(status, message, fields) {
    super(message);
    Object.assign(this, { status, fields });
  }
}

let proxied = false;

export const hasToken = () => Boolean(localStorage.getItem(TOKEN));
export const signedIn = () => proxied || hasToken();

export function forgetToken() {
  localStorage.removeItem(TOKEN);
  proxied = false;
}

/** A company's proxy may have signed this browser in. Gives the reason if it is refused. */
export async function tryProxy() {
  try {
    await get("me");
    proxied = true;
    return "";
  } catch (problem) {
    return problem.status === 403 ? problem.message : "";
  }
}

/** The browser keeps a token of its own, never the one that it is given. */
export async function signIn(token) {
  localStorage.setItem(TOKEN, (await request("POST", "sign-in", {}, token)).token);
}

export const get = (path) => request("GET", path);

export const post = (path, body) => change("POST", path, body);

export async function change(method, path, body = {}) {
  try {
    return await request(method, path, body);
  } finally {
    refresh();
  }
}

/** A link cannot carry the token, so the file is fetched and then handed to the browser. */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await send("GET", path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

async function request(...parts) {
  return (await send(...parts)).json().catch(() => {
    throw new Problem(0, "LoopGuard's answer cannot be read.");
  });
}

async function send(method, path, body, token = localStorage.getItem(TOKEN) ?? "") {
  // A header holds bytes, and a token may be any text.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token));
  const response = await fetch(`api/${path}`, {
    method,
    headers: {
      ...(token && { authorization: `Bearer ${bytes}` }),
      "content-type": "application/json",
    },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Problem(0, "LoopGuard does not answer.");
  });
  if (response.ok) return response;
  const { message, fields } = (await response.json().catch(() => null))?.error ?? {};
  throw new Problem(response.status, message ?? `LoopGuard answered ${response.status}.`, fields);
}

/** Polls `load`, and keeps `data` and `problem` up to date until `stopFeeds`. */
export class Feed {
  data = null;
  problem = null;
  #round = 0;
  #timer = 0;

  constructor(load, onChange, intervalMs = 350) {
    Object.assign(this, { load, onChange, intervalMs });
    feeds.add(this);
    this.refresh();
  }

  async refresh() {
    clearTimeout(this.#timer);
    const round = ++this.#round;
    const began = performance.now();
    const outcome = await this.load().then(
      (data) => ({ data, problem: null }),
      (problem) => ({ problem }),
    );
    if (round !== this.#round || !feeds.has(this)) return;
    Object.assign(this, outcome);
    // A slow server is asked less often, and so is one whose page nobody is looking at.
    const least = Math.max(this.intervalMs, document.hidden || this.problem ? 2000 : 0);
    const interval = Math.max(least, Math.min(performance.now() - began, 5000));
    this.#timer = setTimeout(() => feeds.has(this) && this.refresh(), interval);
    this.onChange();
  }
}

export const refresh = () => feeds.forEach((feed) => feed.refresh());
export const stopFeeds = () => feeds.clear();
export const problems = () => [...feeds].map((feed) => feed.problem).filter(Boolean);
