// The admin API, and polling it. Polling the ledger sees every replica and the commands alike.

const TOKEN = "loopguard.token";
const PATIENCE_MS = 20_000;
const feeds = new Set();

class Problem extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const signedIn = () => Boolean(localStorage.getItem(TOKEN));
export const signOut = () => localStorage.removeItem(TOKEN);

/** The browser keeps a token of its own, never the one that it is given. */
export async function signIn(token) {
  localStorage.setItem(TOKEN, (await request("POST", "sign-in", {}, token)).token);
}

export const get = (path) => request("GET", path);

export async function post(path, body = {}) {
  try {
    return await request("POST", path, body);
  } finally {
    refresh();
  }
}

async function request(method, path, body, token = localStorage.getItem(TOKEN) ?? "") {
  const bytes = String.fromCharCode(...new TextEncoder().encode(token));
  const response = await fetch(`api/${path}`, {
    method,
    headers: { authorization: `Bearer ${bytes}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Problem(0, "LoopGuard does not answer.");
  });
  const data = await response.json().catch(() => null);
  if (response.ok && data) return data;
  throw new Problem(
    response.status,
    data?.error?.message ?? `LoopGuard answered ${response.status}.`,
  );
}

/** Keeps `data` and `problem` up to date until `stopFeeds`. */
export class Feed {
  data = null;
  problem = null;
  #round = 0;
  #timer = 0;

  constructor(load, onChange, restMs = 350) {
    Object.assign(this, { load, onChange, restMs });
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
    const least = document.hidden || this.problem ? 2000 : this.restMs;
    const rest = Math.max(least, Math.min(performance.now() - began, 5000));
    this.#timer = setTimeout(() => feeds.has(this) && this.refresh(), rest);
    this.onChange();
  }
}

export const refresh = () => feeds.forEach((feed) => feed.refresh());
export const stopFeeds = () => feeds.clear();
export const problems = () => [...feeds].map((feed) => feed.problem).filter(Boolean);
