// Cards move up as others go. A click that was aimed at one must not land on another.

const DEAF_MILLISECONDS = 800;
const timers = new WeakMap();

const places = (parent) =>
  new Map([...parent.querySelectorAll("article.card")].map((card) => [card, card.offsetTop]));

/** Run `draw`. If it moves a card, those that are new to their place ignore the pointer a while. */
export function steadily(parent, draw) {
  const before = places(parent);
  draw();
  const taken = new Set(before.values());
  for (const [card, top] of places(parent)) {
    const moved = before.has(card) ? before.get(card) !== top : taken.has(top);
    if (!moved) continue;
    card.style.pointerEvents = "none";
    clearTimeout(timers.get(card));
    timers.set(
      card,
      setTimeout(() => card.style.removeProperty("pointer-events"), DEAF_MILLISECONDS),
    );
  }
}
