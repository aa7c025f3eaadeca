// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

// A zero-width joiner between non-ASCII characters is kept, since emoji and Persian need it.
const HIDDEN = new RegExp(
  String.raw`(?![\t\n]|(?<=[^\0-\x7f])[\u200c\u200d][^\0-\x7f])` +
    String.raw`[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\u115f\u1160\u3164\uffa0]`,
  "gu",
);

/** Escapes the characters that would be invisible, or would reorder their neighbours. */
export function visible(text) {
  const spelt = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return text.replaceAll("\r\n", "\n").replace(HIDDEN, spelt);
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(visible(String(child)))));
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0) element.setAttribute(name, visible(String(value)));
  }
  element.append(...nodes(children));
  return element;
}

/** An attribute that is a function listens for the event of its name. */
export function el(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function fill(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/** Like `fill`, but keeps focus, scrolling and selection. The children may have no listeners. */
export function patch(parent, ...children) {
  reconcile(parent, nodes(children));
}

function reconcile(parent, wanted) {
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) assimilate(old, node);
  });
}

function assimilate(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  reconcile(old, [...node.childNodes]);
}
