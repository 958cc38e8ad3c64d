// Describes elements, and brings the document in line with a description. Elements that stay
// keep their focus, selection and typed text. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/** h("a.big.quiet", {href, onclick, key}, ...children). The properties may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = isProps(children[0]) ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, props, flatten(children));
}

export function render(parent, ...children) {
  patchChildren(parent, flatten(children));
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

const isProps = (value) => value?.constructor === Object;

const flatten = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function identity(child) {
  if (!(child instanceof Description)) return "#text";
  return `${child.tag} ${child.props.key ?? child.props.class?.split(" ")[0]}`;
}

function patchChildren(parent, children) {
  const spare = Map.groupBy(parent.childNodes, (node) => identity(described.get(node)));
  const nodes = children.map(
    (child) => spare.get(identity(child))?.shift() ?? create(parent, child),
  );
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    patch(node, children[index]);
  });
  if (focused !== document.activeElement && focused?.isConnected) focused.focus(); // it was moved
}

function create(parent, child) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const drawn = child.tag === "svg" || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function patch(node, child) {
  if (!(child instanceof Description)) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  const before = described.get(node)?.props ?? {};
  described.set(node, child);
  for (const name in { ...before, ...child.props }) {
    if (name !== "key" && before[name] !== child.props[name]) set(node, name, child.props[name]);
  }
  patchChildren(node, child.children);
  // Once a person has used a control, its attribute no longer sets what it shows.
  for (const [name, otherwise] of [
    ["value", ""],
    ["checked", false],
  ]) {
    const wanted = child.props[name] ?? otherwise;
    if (before[name] !== child.props[name] && node[name] !== wanted) node[name] = wanted;
  }
}

function set(node, name, value) {
  if (name.startsWith("on")) node[name] = value;
  else if (name.startsWith("--")) node.style.setProperty(name, value);
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
