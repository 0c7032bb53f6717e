// The report of a selection from a file.
"use strict";

{
  const report = JSON.parse(byId("data").textContent);
  const { classes, counts, method, settings, steps } = report;
  const isLeastSquares = settings.family === "gaussian";
  const bids = report.wealth !== null;
  document.title = `${report.file} · stream-app`;
  fill("title", "Features for ", el("span.name", report.target));
  fill("summary", "Selected from ", el("span.name", report.file), ` by the ${method} method`);
  fill("judged", judgedAgainst(settings));
  fill(
    "warnings",
    !bids && notice("warn", "No guarantee.", "Stepwise is a baseline, with no bound on false discoveries."),
    report.warnings.map((text) => notice("warn", "Warning.", text)),
  );
  fill(
    "tiles",
    tile("Features", whole(counts.accepted), `${whole(counts.held)} held, ${whole(counts.skipped)} skipped`),
    tile("Discovery rate", report.tested ? percent(counts.accepted / report.tested) : "–", `of ${whole(report.tested)} tested`),
    tile(isLeastSquares ? "R-squared" : "Deviance explained", report.r_squared.toFixed(3), settings.baseline ? "with the baseline" : "on these rows"),
    bids && tile("Alpha wealth", figure(report.wealth), "left at the end"),
    tile("Rows", whole(report.rows), "with a target"),
  );

  const byTest = method === "stream";
  const common = { xTitle: byTest ? "Test" : "Acceptance", format: figure, nothing: `Nothing was ${byTest ? "tested" : "accepted"}.` };
  fill("wealth-hint", `After each ${common.xTitle.toLowerCase()}. A rejection loses its bid, and an acceptance earns more.`);
  for (const [key, label] of [["wealth", "Alpha wealth"], ["bid", "Bid"]]) {
    const line = steps.map((each) => ({ x: each.step, y: each[key], name: each.name }));
    const marks = line.filter((_, index) => steps[index].status === "accepted");
    byId(`${key}-chart`).parentElement.hidden = !bids;
    drawChart(`${key}-chart`, { ...common, label, line, marks, log: key === "bid" });
  }

  const columns = [
    ["Term", "lead", ([term]) => el("span.name", term)],
    ["Coefficient", "number", ([, value]) => figure(value)],
  ];
  // A curve, a category or a vector has many terms, which stay folded under its name.
  const names = report.verdicts.filter((each) => each.status === "accepted").map((each) => each.name);
  const owners = [...names, "intercept"].sort((a, b) => b.length - a.length);
  const groups = new Map();
  for (const [term, value] of report.coefficients) {
    const owner = owners.find((name) => term.startsWith(name)) ?? term;
    if (!groups.has(owner)) groups.set(owner, []);
    groups.get(owner).push([term, value]);
  }
  const single = [...groups.values()].filter((terms) => terms.length === 1).flat();
  if (settings.family !== "multinomial") single.push(["(intercept)", report.intercept]);
  const folded = ([name, terms]) =>
    terms.length > 1 && el("details.terms", el("summary", named(name), ` ${counted(terms.length, "term")}`), table("table", columns, terms));
  fill("coefficients", single.length > 0 && table("table", columns, single), [...groups].map(folded));
  fill(
    "fit-hint",
    `${isLeastSquares ? "Least squares" : "Fitted, on the link's scale,"} on the rows that chose these features, which flatters the weak ones.`,
    settings.baseline && " The terms of the baseline and its inputs are left out.",
    settings.family === "binomial" && classes.length === 2 && [" It gives the chance of ", el("span.name", classes[1]), "."],
  );

  verdictList.limit = Math.max(25, counts.accepted + counts.held);
  showVerdicts(report.verdicts.map((each) => (bids ? each : { ...each, bid: 0, wealth: 0 })));
  const unlisted = sum(Object.values(counts)) - report.verdicts.length;
  fill("unlisted", unlisted > 0 && `${whole(unlisted)} more are not in this report. --json gives every verdict.`);
}
