// Builds the page's nodes. Text only ever becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

/** `element("p.note", {title: "…"}, child, …)`. The properties may be left out. */
export function element(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(node, rest.shift());
  node.append(...rest.filter(Boolean));
  return node;
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#icon-${name}`);
  return svg;
}

/** As `replaceChildren`, but nodes that stay keep their focus, selection and scroll position. */
export function setChildren(parent, children) {
  const wanted = children.filter(Boolean);
  const staying = new Set(wanted);
  for (const child of [...parent.childNodes]) if (!staying.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** One view for each item, made on first sight and kept for as long as the item lives. */
export function viewsOf(make) {
  const views = new WeakMap();
  return (item) => {
    if (!views.has(item)) views.set(item, make(item));
    return views.get(item);
  };
}
