// The shape of a selected feature's effect. The service has rounded it as `disclosure` demands, so no digit is added.
"use strict";

const TERMS_PER_PAGE = 40;
const SCALES = {
  gaussian: "the prediction",
  binomial: "the log-odds",
  poisson: "the logarithm of the expected count",
  multinomial: "the class's log-odds, relative to the classes' average",
};

function showEffect(model, feature, query) {
  const shown = feature.state !== "shipped";
  const classes = shown ? (feature.classes ?? []) : [];
  const at = Math.max(classes.indexOf(query.class), 0);
  const choice = byId("effect-class");
  fill(choice, classes.map((each) => el("option", { value: each }, `Class ${each}`)));
  choice.selectedIndex = at;
  choice.hidden = !classes.length;
  byId("effect-chart").hidden = !(shown && feature.curve);
  if (!shown) {
    fill("effect-hint");
    return fill("effect", empty("", "Its effect is inside the baseline now, so it has none of its own to show."));
  }
  // Each term has an estimate for each class, and then the class's name in brackets.
  const suffix = classes.length ? ` [${classes[at]}]`.length : 0;
  const terms = feature.estimates
    .filter((_, index) => index % (classes.length || 1) === at)
    .map((each) => ({ ...each, term: each.term.slice(0, each.term.length - suffix) }));
  const scale = SCALES[model.settings.family ?? "gaussian"] ?? "the linear predictor";
  const rounded = model.settings.disclosure !== "full" && " Figures are rounded, as the model's disclosure asks.";
  fill("effect-hint", effectText(feature, scale), " The other features are held fixed.", rounded);
  if (feature.curve) {
    const line = feature.curve.knots.map((x, index) => ({ x, y: feature.curve.heights[at][index] }));
    drawChart("effect-chart", { label: "Effect", line, smooth: true, xTitle: "Value", xFormat: (x) => figure(x, 6), format: figure });
  }
  const list = termTable(feature, terms, query);
  fill("effect", feature.curve ? el("details.terms", el("summary", `Its ${counted(terms.length, "term")}`), list) : list);
}

function effectText({ shape, reference, partner, curve }, scale) {
  const texts = {
    line: `What one unit more adds to ${scale}.`,
    curve: curve && `What each value adds to ${scale}, against the average row. The most extreme values are not drawn, and small bends may be chance.`,
    category: [`What each level adds to ${scale}, against the most frequent`, reference && [", ", named(reference)], "."],
    interaction: [`What one unit more adds to ${scale} in the average row, and how that slope changes with `, named(partner ?? "an input"), "."],
    vector: `What one unit more of each field adds to ${scale}.`,
  };
  return texts[shape] ?? `Each term's coefficient, on the scale of ${scale}.`;
}

function termTable({ name, shape, reference }, terms, query) {
  // JSON has no infinity, so what no row can tell, such as a level that none has, comes as null.
  const isKnown = (each) => each.isReference || (each.value !== null && each.error > 0);
  let rows = terms;
  if (shape === "category") {
    const level = ({ term }) => (term.startsWith(`${name}=`) ? term.slice(name.length + 1) : { " is other": "(any other level)", " is missing": "(missing)" }[term.slice(name.length)]);
    rows = terms.map((each) => ({ ...each, term: level(each) ?? each.term }));
    if (isContent(reference)) rows.push({ term: reference, value: 0, error: 0, isReference: true });
    rows.sort((a, b) => isKnown(b) - isKnown(a) || b.value - a.value);
  }
  const ends = rows.filter(isKnown).flatMap(({ value, error }) => [value - 2 * error, value + 2 * error]);
  const [low, high] = [Math.min(0, ...ends), Math.max(0, ...ends)];
  const across = (value) => `${(3 + (94 * (value - low)) / (high - low || 1)).toFixed(2)}%`;
  const columns = [
    [shape === "category" ? "Level" : "Term", "lead", (each) => el("span.name", each.term === name && shape !== "category" ? "slope" : each.term)],
    ["Interval", "bar-cell", (each) => isKnown(each) && interval(each, across)],
    ["Estimate", "number", (each) => (each.isReference ? "reference" : isKnown(each) ? withError(each) : "not known")],
  ];
  const { shown, controls } = paged(rows, TERMS_PER_PAGE, query.page, "Pages of terms");
  return [table("table.intervals", columns, shown), controls, el("p.hint.footnote", "A bar spans two standard errors either way. The dashed line is 0.")];
}

function interval({ value, error }, across) {
  const svg = (tag, attributes, ...children) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const each of Object.entries(attributes)) node.setAttribute(...each);
    node.append(...children);
    return node;
  };
  return svg(
    "svg",
    { "aria-hidden": true },
    svg("line", { class: "zero", x1: across(0), x2: across(0), y1: 0, y2: "100%" }),
    svg("line", { x1: across(value - 2 * error), x2: across(value + 2 * error), y1: "50%", y2: "50%" }),
    svg("circle", { cx: across(value), cy: "50%", r: 4 }),
  );
}
