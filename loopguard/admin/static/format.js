// Figures and times as people read them.

let skew = 0;

/** Ages and countdowns go by the server's clock, which may differ from this device's. */
export const setClock = (moment) => (skew = Date.parse(moment) - Date.now());
export const secondsUntil = (moment) => (Date.parse(moment) - Date.now() - skew) / 1000;

const numbers = (options) => new Intl.NumberFormat("en-US", options).format;
const cents = numbers({ style: "currency", currency: "USD" });
const slivers = numbers({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });

export const whole = numbers({});
export const compact = numbers({ notation: "compact", maximumFractionDigits: 1 });
export const usd = (amount) => (amount > 0 && amount < 0.00995 ? slivers(amount) : cents(amount));
export const count = (amount, noun) => `${whole(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function duration(seconds) {
  const s = Math.max(Math.round(seconds), 0);
  const pair = (big, bigUnit, small, smallUnit) =>
    `${Math.floor(big)} ${bigUnit}` +
    (Math.floor(small) ? ` ${Math.floor(small)} ${smallUnit}` : "");
  if (s < 60) return `${s} s`;
  if (s < 3600) return pair(s / 60, "min", s < 600 ? s % 60 : 0, "s");
  if (s < 86400) return pair(s / 3600, "h", (s % 3600) / 60, "min");
  return pair(s / 86400, "d", (s % 86400) / 3600, "h");
}

export function ago(moment) {
  const seconds = -secondsUntil(moment);
  if (seconds < 5) return "just now";
  return `${duration(seconds < 60 ? seconds : seconds - (seconds % 60))} ago`;
}

function times(options) {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options }).format;
  return (moment) => format(new Date(moment));
}

export const clock = times({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
export const minute = times({ hour: "2-digit", minute: "2-digit" });
export const date = times({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

/** Characters that hide or reorder text are spelled out, so that a call reads as it will run. */
export function visible(text) {
  const spelled = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, spelled);
}
