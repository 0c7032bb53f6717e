// The address holds all that a reader has chosen, so that Back, a reload and a shared link show the same.
"use strict";

const modelAddress = (model) => `#/models/${encodeURIComponent(model)}`;
const featureAddress = (model, name) => `${modelAddress(model)}/features/${encodeURIComponent(name)}`;
const modelLink = (model) => el("a", { href: modelAddress(model) }, named(model));
const featureLink = (model, name) => el("a", { href: featureAddress(model, name) }, named(name));

function currentRoute() {
  const [, path, search] = location.hash.match(/^([^?]*)\??(.*)/);
  const query = Object.fromEntries(new URLSearchParams(search));
  if (path === "#/pipeline") return { view: "pipeline", path, query, title: "Pipeline" };
  // Unlike decodeURIComponent, this takes a mistyped address too.
  const decoded = (text) => text && new URLSearchParams(`name=${text.replace(/[+&]/g, encodeURIComponent)}`).get("name");
  const [model, name] = (path.match(/^#\/models\/(.+?)(?:\/features\/(.+))?$/) ?? []).slice(1).map(decoded);
  if (!model) return { view: "models", path: "#/", query, title: "Models" };
  return { view: name ? "feature" : "model", path, query, model, name, title: name ? `${name} · ${model}` : model };
}

// Leaves out what is empty.
const queryText = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();

// Changes the query in place, so that Back leaves the view. `trail` has the cursors of the pages before this one.
function choose({ trail = [], ...changes }) {
  const { path, query } = currentRoute();
  const text = queryText({ ...query, before: "", page: "", ...changes });
  history.replaceState({ ...history.state, trail }, "", text ? `${path}?${text}` : path);
  dispatchEvent(new Event("choice"));
}

// With no `changes` it does nothing, but can keep the focus.
const choiceButton = (label, changes, attributes = {}) =>
  el("button", { type: "button", ...(changes ? { "data-choice": JSON.stringify(changes) } : { "aria-disabled": true }), ...attributes }, label);

function pager(label, position, buttons) {
  const controls = buttons.map(([text, changes]) => choiceButton(text, changes));
  return buttons.some(([, changes]) => changes) && el("div.pager", { role: "group", "aria-label": label, "data-key": "pager" }, el("span.detail", position), controls);
}

// For a list that is all here. Gives the items of that page, and the pager.
function paged(items, size, page, label) {
  const last = Math.ceil(items.length / size);
  const number = Math.max(Math.min(parseInt(page) || 1, last), 1);
  const start = (number - 1) * size;
  const shown = items.slice(start, start + size);
  const controls = pager(label, `${whole(start + 1)} to ${whole(start + shown.length)} of ${whole(items.length)}`, [
    ["First", number > 1 && {}],
    ["Previous", number > 1 && { page: number - 1 }],
    ["Next", number < last && { page: number + 1 }],
    ["Last", number < last && { page: last }],
  ]);
  return { shown, controls };
}

// For a list that goes back in time, where `next` is the cursor of the older page.
function cursorPager(label, { before }, next) {
  const trail = history.state?.trail ?? [];
  const position = before ? trail[0] === "" && `Page ${whole(trail.length + 1)}` : "Page 1";
  return pager(label, position, [
    ["Newest", before && {}],
    ["Newer", before && trail.length > 0 && { before: trail.at(-1), trail: trail.slice(0, -1) }],
    ["Older", next && { before: next, trail: [...trail, before ?? ""] }],
  ]);
}

// A field with `data-query` edits that part of the query.
function showChoices({ query }) {
  for (const field of document.querySelectorAll("[data-query]")) {
    field.value = query[field.dataset.query] ?? "";
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
}

addEventListener("input", ({ target }) => target.dataset.query && choose({ [target.dataset.query]: target.value }));
addEventListener("click", ({ target }) => {
  const button = target.closest("[data-choice]");
  if (!button) return;
  const list = button.closest(".pager")?.closest(".card");
  if (list?.getBoundingClientRect().top < 0) list.scrollIntoView();
  choose(JSON.parse(button.dataset.choice));
  showChoices(currentRoute());
});
