// The list of models.
"use strict";

const MODELS_PER_PAGE = 50;
const FEW_MODELS = 10;
// What may need a person, the gravest first. Each is [its word in the address, label, test].
const CONCERNS = [
  ["halted", "Halted", (m) => m.state === "halted"],
  ["untestable", "Untestable", (m) => m.untestable],
  ["paused", "Paused", (m) => m.state === "paused"],
  ["starved", "Starved", (m) => m.starved],
  ["held", "Holding a leak", (m) => m.held],
  ["drifting", "Drifting", (m) => m.drifting],
  ["passed", "Ready to adopt", (m) => m.passed],
];
// Each is [heading, the field to sort by, how to show it].
const MODEL_FIGURES = [
  ["Rows", "rows", whole],
  ["Features", "features", whole],
  ["Tested", "tested", whole],
  ["Pending", "pending", whole],
  ["Wealth", "wealth", figure],
  ["Next bid", "next_bid", (bid) => figure(bid, 2)],
  ["Updated", "updated", (time) => (time ? moment(time) : "")],
];
// The order that each heading gives first. A minus reverses one.
const MODEL_SORTS = new Map([["Model", ""], ["State", "state"], ...MODEL_FIGURES.map(([label, field]) => [label, `-${field}`])]);
const byName = new Intl.Collator("en", { numeric: true }).compare;
let allModels = [];

// It takes a row of the list, where `held`, `passed`, `starved` and `accounts` are counts.
function modelBadges({ state, untestable, starved, accounts, held, passed, drifting }) {
  return [
    badge(state),
    untestable && badge("untestable"),
    starved > 0 && badge(starved === accounts ? "starved" : `${starved} of ${accounts} sources starved`, "warn"),
    held > 0 && badge(`${whole(held)} held`, "warn"),
    drifting && badge("drifting"),
    passed > 0 && badge(`${whole(passed)} passed`, "accent"),
  ].flatMap((each) => (each ? [each, " "] : []));
}

function showModels({ models }) {
  allModels = models.sort((a, b) => byName(a.model, b.model)).map((model) => ({ ...model, text: folded(model.model) }));
  listModels();
}

function sortedModels(models, sort) {
  const field = sort.replace(/^-/, "");
  const sign = sort === field ? 1 : -1;
  const gravity = (model) => CONCERNS.findIndex(([, , has]) => has(model)) + 1 || CONCERNS.length + 1;
  if (field === "state") return models.toSorted((a, b) => sign * (gravity(a) - gravity(b)));
  if (MODEL_FIGURES.some((each) => each[1] === field)) return models.toSorted((a, b) => sign * (a[field] - b[field]));
  return sign > 0 ? models : models.toReversed();
}

function sortingHeading(label, sort) {
  const first = MODEL_SORTS.get(label);
  const reversed = (order) => ({ "": "-name", "-name": "" })[order] ?? (order[0] === "-" ? order.slice(1) : `-${order}`);
  const active = sort === first || sort === reversed(first);
  const direction = active ? { "aria-sort": sort[0] === "-" ? "descending" : "ascending" } : {};
  return [direction, choiceButton(label, { sort: active ? reversed(sort) : first })];
}

function listModels() {
  const { search = "", state = "", sort = "", page } = currentRoute().query;
  const text = folded(search.trim());
  const found = allModels.filter((model) => model.text.includes(text));
  const wanted = CONCERNS.find(([word]) => word === state);
  const matching = sortedModels(wanted ? found.filter(wanted[2]) : found, sort);
  const some = matching.length < allModels.length && `${whole(matching.length)} of `;
  fill("models-summary", some, counted(allModels.length, "model"));
  byId("model-filters").hidden = allModels.length < FEW_MODELS && !search && !state && !sort;
  const chip = ([word, label, has]) =>
    choiceButton([label, " ", el("span.muted", whole(found.filter(has).length))], { state: word }, { "aria-pressed": word === (wanted?.[0] ?? ""), "data-key": word });
  const concerns = CONCERNS.filter((each) => each === wanted || allModels.some(each[2]));
  fill("model-states", concerns.length > 0 && [["", "All", () => true], ...concerns].map(chip));

  if (!allModels.length) {
    return fill("models", empty("No models yet", "A model's first rows create it, and it appears here at once.", "stream-app send MODEL rows.csv --target COLUMN"));
  }
  if (!matching.length) return fill("models", empty("", "No model matches."));
  const { shown, controls } = paged(matching, MODELS_PER_PAGE, page, "Pages of models");
  const columns = [
    ["Model", "lead", (m) => [modelLink(m.model), (m.problem ?? m.untestable) && detail(m.problem ?? m.untestable)]],
    ["State", "", modelBadges],
    ...MODEL_FIGURES.map(([label, field, show]) => [label, "number", (m) => show(m[field])]),
  ];
  fill("models", table("table.wide", columns, shown, { key: (m) => m.model, heading: (label) => sortingHeading(label, sort) }), controls);
}

fill("model-sort", [...MODEL_SORTS].map(([label, value]) => el("option", { value }, `By ${value ? label.toLowerCase() : "name"}`)));
