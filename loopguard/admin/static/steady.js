// The page redraws under the person's hands. A click that was aimed at one button must not land on
// another, and the keyboard must not lose its place.

const SETTLING_MS = 1500;
const BUTTONS = "main div.actions button";
const timers = new WeakMap();
let focus = null; // where the keyboard last was

function places(parent) {
  const place = ({ left, top }) => `${Math.round(left + scrollX)} ${Math.round(top + scrollY)}`;
  const buttons = [...parent.querySelectorAll(BUTTONS)];
  return new Map(buttons.map((button) => [button, place(button.getBoundingClientRect())]));
}

/** Run `draw`. Buttons that it adds to a view, or moves, ignore the pointer for a moment. */
export function drawSteadily(parent, draw) {
  const heading = parent.querySelector("h1");
  const before = places(parent);
  draw();
  if (!heading?.isConnected) return; // a new view, at which nobody has aimed yet
  for (const [button, place] of places(parent)) if (before.get(button) !== place) settle(button);
  restoreFocus();
}

function settle(button, { keyboardToo = false } = {}) {
  button.dataset.settling = keyboardToo ? "all" : (button.dataset.settling ?? "pointer");
  clearTimeout(timers.get(button));
  timers.set(
    button,
    setTimeout(() => delete button.dataset.settling, SETTLING_MS),
  );
}

/** If the focused element has gone, focus what stands in its place. */
export function restoreFocus() {
  if (!focus || (focus.element.isConnected && !focus.element.disabled)) return;
  if (document.querySelector("dialog[open]")) return;
  if (![document.body, focus.element].includes(document.activeElement)) return;
  const { group, index, card, cardIndex } = focus;
  const nearest = (all, at) => all[Math.min(at, all.length - 1)];
  const button = group?.isConnected && nearest(group.querySelectorAll("button:enabled"), index);
  // Never another card's button: a second Enter would decide on a call that nobody has read.
  const next =
    button ||
    (card && nearest(document.querySelectorAll("article.card"), cardIndex)) ||
    document.querySelector("h1");
  if (button) settle(button, { keyboardToo: true });
  next?.focus({ preventScroll: true });
}

document.getElementById("app").addEventListener("focusin", ({ target: element }) => {
  const group = element.closest(".actions");
  const card = element.closest("article.card");
  const index = [...(group?.children ?? [])].indexOf(element);
  const cardIndex = [...document.querySelectorAll("article.card")].indexOf(card);
  focus = { element, group, index, card, cardIndex };
});

// The second click of a double click does nothing, not even in a dialog that the first one opened.
addEventListener(
  "click",
  (event) => {
    const button = event.target.closest?.("div.actions button");
    if (!button || (event.detail < 2 && button.dataset.settling !== "all")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  true,
);
