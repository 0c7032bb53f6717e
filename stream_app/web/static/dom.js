// Building blocks. Text enters the page only as text nodes: no script here parses markup.
"use strict";

const byId = (id) => document.getElementById(id);
const isContent = (child) => child !== null && child !== undefined && child !== false && child !== "";

// el("td.number", {title: "…"}, ...children). The attributes may be left out.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ").trim();
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(isContent));
  return node;
}

// Changes only what differs, so that focus, selection and scrolling outlive an update.
function fill(target, ...children) {
  const [node, focused] = [typeof target === "string" ? byId(target) : target, document.activeElement];
  patch(node, el("div", ...children));
  if (document.activeElement === focused) return;
  // It was moved or is gone. The next Tab goes on from here, not from the top of the page.
  if (!focused.isConnected && !node.hasAttribute("tabindex")) node.tabIndex = -1;
  (focused.isConnected ? focused : node).focus({ preventScroll: true });
}

const keyOf = (node) => node?.dataset?.key;

// A node with `data-key` is matched by that, wherever it has moved to, and the others by their order.
function patch(old, fresh) {
  const [present, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  const keyed = new Map(present.map((node) => [keyOf(node), node]));
  const unkeyed = present.filter((node) => keyOf(node) === undefined).values();
  const nodes = wanted.map((node) => {
    const match = keyOf(node) === undefined ? unkeyed.next().value : keyed.get(keyOf(node));
    keyed.delete(keyOf(node));
    return match?.nodeName === node.nodeName ? update(match, node) : node;
  });
  const kept = new Set(nodes);
  for (const node of present) if (!kept.has(node)) node.remove();
  let place = old.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else old.insertBefore(node, place);
  }
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) return old.data === fresh.data ? old : fresh;
  // A link to another place is another link, which must not inherit the focus.
  if (old.getAttribute("href") !== fresh.getAttribute("href")) return fresh;
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patch(old, fresh);
  return old;
}

// A word that is not here, such as a later release's status, is shown plain.
const TONES = {
  accepted: "good",
  confirmed: "good",
  shipped: "good",
  running: "good",
  passed: "accent",
  pending: "accent",
  provisional: "accent",
  held: "warn",
  paused: "warn",
  retired: "warn",
  uncarried: "warn",
  drift: "warn",
  starved: "warn",
  drifting: "warn",
  halted: "bad",
  refused: "bad",
  untestable: "bad",
};

const badge = (word, tone = TONES[word] ?? "") => el(`span.badge.${tone}`, word);
const named = (text) => el("strong.name", text);
const detail = (...text) => el("div.detail.name", ...text);
const notice = (tone, lead, text) => el(`p.notice.${tone}`, el("strong", lead), " ", text);
const pairs = (items) => items.map(([term, value]) => [el("dt", term), el("dd", value)]);

const tile = (label, value, note) =>
  el("div.tile", el("dt", label), el("dd.value", value), el("dd.detail", note));

const empty = (lead, text, command) =>
  el("div.empty", lead && el("strong", lead), el("p", text), command && el("pre", command));

// Each column is [heading, its class such as "lead" or "number", item => content]. `key` names an item's row across
// updates, and `heading` gives a heading's attributes and content.
function table(selector, columns, items, { key, heading = (label) => [{}, label] } = {}) {
  const head = ([label, kind]) => {
    const [attributes, content] = heading(label);
    return el(`th.${kind}`, { scope: "col", ...attributes }, content);
  };
  const row = (item) =>
    el("tr", key ? { "data-key": key(item) } : {}, columns.map(([label, kind, show]) => el(`td.${kind}`, { "data-label": label }, show(item))));
  return el(selector, el("thead", el("tr", columns.map(head))), el("tbody", items.map(row)));
}
