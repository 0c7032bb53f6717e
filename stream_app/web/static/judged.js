// What a model's candidates are judged against.
"use strict";

const INPUTS_LISTED = 12;

// Gives those of these settings that are set, or else nothing.
function judgedAgainst({ family = "gaussian", baseline, baseline_inputs = [], groups = [], weight, shape, min_gain }) {
  const rest = baseline_inputs.length - INPUTS_LISTED;
  const items = [
    ["Baseline", baseline],
    ["Its inputs", baseline_inputs.slice(0, INPUTS_LISTED).join(", ") + (rest > 0 ? ` and ${whole(rest)} more` : "")],
    ["Groups", groups.join(", ")],
    ["Weight", weight],
    ["Shape", shape],
    ["Least gain", min_gain && percent(min_gain)],
  ].filter(([, value]) => value);
  if (!items.length && family === "gaussian") return [];
  return [["Family", family], ...items].map(([term, value]) => el("div", el("dt", term), el("dd.name", value)));
}
