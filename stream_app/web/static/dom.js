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
  node.append(...children.flat(2).filter(isContent));
  return node;
}

// Changes only what differs, so that focus, selection and scrolling outlive an update.
function fill(target, ...children) {
  patch(typeof target === "string" ? byId(target) : target, el("div", ...children));
}

function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(node);
    else if (present.cloneNode().isEqualNode(node.cloneNode())) patch(present, node);
    else present.replaceWith(node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

// A word that is not here, such as a later release's status, is shown plain.
const TONES = {
  accepted: "good",
  confirmed: "good",
  shipped: "good",
  running: "good",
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

// Each column is [heading, "lead" | "number" | "status" | "", item => content].
function table(selector, columns, items) {
  const heading = ([label, kind]) => el(`th.${kind}`, { scope: "col" }, label);
  const row = (item) =>
    el("tr", columns.map(([label, kind, show]) => el(`td.${kind}`, { "data-label": label }, show(item))));
  return el(selector, el("thead", el("tr", columns.map(heading))), el("tbody", items.map(row)));
}
