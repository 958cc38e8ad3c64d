// Figures and times as people read them.

const EXACT = "loopguard.exact";
let exact = localStorage.getItem(EXACT) === "true";
let skew = 0; // how far the server's clock is ahead, in milliseconds

/** Ages and countdowns go by the server's clock, which may differ from this device's. */
export const setClock = (moment) => (skew = Date.parse(moment) - Date.now());
export const serverNow = () => new Date(Date.now() + skew);
export const secondsUntil = (moment) => (Date.parse(moment) - Date.now() - skew) / 1000;

export const showsExact = () => exact;
export const toggleExact = () => localStorage.setItem(EXACT, (exact = !exact));

const numbers = (options) => new Intl.NumberFormat("en-US", options).format;
const dollars = (options) => numbers({ style: "currency", currency: "USD", ...options });
const cents = dollars({});
const belowACent = dollars({ maximumSignificantDigits: 2 });
const rounded = numbers({ notation: "compact", maximumFractionDigits: 1 });
const isBelowACent = (amount) => amount !== 0 && Math.abs(amount) < 0.00995;

export const whole = numbers({});
export const exactUsd = dollars({ maximumFractionDigits: 9 });
export const compact = (amount) => (exact ? whole : rounded)(amount);
export const usd = (amount) =>
  (exact ? exactUsd : isBelowACent(amount) ? belowACent : cents)(amount);
export const count = (amount, noun, plural = `${noun}s`) =>
  `${whole(amount)} ${amount === 1 ? noun : plural}`;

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

const DAY = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit" };
const SECOND = { ...MINUTE, second: "2-digit" };
const shortDate = times({ ...DAY, ...MINUTE });
const dateWithYear = times({ year: "numeric", ...DAY, ...MINUTE });
const exactDate = times({ year: "numeric", ...DAY, ...SECOND });
const isThisYear = (moment) => new Date(moment).getFullYear() === new Date().getFullYear();

export const clock = times(SECOND);
export const minute = times(MINUTE);
export const day = times({ weekday: "short", year: "numeric", ...DAY });
export const date = (moment) =>
  (exact ? exactDate : isThisYear(moment) ? shortDate : dateWithYear)(moment);

// A joiner after a letter of another script, or an emoji, is part of the spelling.
const HIDDEN = /(?![\n\t]|(?<=[^\0-\x7f\p{Cf}])[\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Characters that hide or reorder text are spelled out, so that a call reads as it will run. */
export const visible = (text) =>
  text.replace(HIDDEN, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
