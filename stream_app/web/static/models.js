// The list of models.
"use strict";

const MODELS_LISTED = 200;
let allModels = [];

const modelAddress = (name) => `#/models/${encodeURIComponent(name)}`;
const modelBadges = (model) =>
  [model.state, model.untestable && "untestable", model.starved && "starved", model.drifting && "drifting"].filter(Boolean).flatMap((word) => [badge(word), " "]);

function showModels({ models }) {
  allModels = models;
  const halted = models.filter((model) => model.state === "halted").length;
  fill("models-summary", counted(models.length, "model"), halted > 0 && `, ${whole(halted)} halted`);
  byId("model-search").hidden = models.length < 10 && !byId("model-search").value;
  listModels();
}

function listModels() {
  const text = byId("model-search").value.toLowerCase();
  const matching = allModels.filter((model) => model.model.toLowerCase().includes(text));
  const columns = [
    ["Model", "lead", (m) => [el("a", { href: modelAddress(m.model) }, named(m.model)), (m.problem ?? m.untestable) && detail(m.problem ?? m.untestable)]],
    ["State", "", modelBadges],
    ["Rows", "number", (m) => whole(m.rows)],
    ["Features", "number", (m) => whole(m.selected.length)],
    ["Tested", "number", (m) => whole(m.tested)],
    ["Pending", "number", (m) => whole(m.pending_candidates)],
    ["Wealth", "number", (m) => figure(m.wealth)],
    ["Next bid", "number", (m) => figure(m.next_bid, 2)],
    ["Updated", "number", (m) => (m.updated ? moment(m.updated) : "")],
  ];
  if (!allModels.length) {
    const command = "stream-app send MODEL rows.csv --target COLUMN";
    fill("models", empty("No models yet", "A model's first rows create it, and it appears here at once.", command));
  } else if (!matching.length) {
    fill("models", empty("", "No model matches the filter."));
  } else {
    const rest = matching.length - MODELS_LISTED;
    fill(
      "models",
      table("table.wide", columns, matching.slice(0, MODELS_LISTED)),
      rest > 0 && empty("", `Filter by name to find the other ${whole(rest)}.`),
    );
  }
}

byId("model-search").addEventListener("input", listModels);
