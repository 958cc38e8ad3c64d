// The address holds the view and its filters, as in #/sessions?sort=usd, so reload and Back keep them.

export const path = () => location.hash.slice(1).split("?")[0] || "/";
export const filters = () => new URLSearchParams(location.hash.split("?").slice(1).join("?"));
export const filter = (name) => filters().get(name) ?? "";

/** An empty value removes a filter, and a list repeats it. `replace` adds no step for Back. */
export function setFilters(changes, { replace = false } = {}) {
  const next = filters();
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat()) if (value) next.append(name, value);
  }
  const address = `#${path()}${next.size ? "?" : ""}${next}`;
  if (replace) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** A query string of the values that are not empty. */
export const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
