// The report of a selection from a file.
"use strict";

{
  const report = JSON.parse(byId("data").textContent);
  const { counts, method, steps } = report;
  const bids = report.wealth !== null;
  document.title = `${report.file} · stream-app`;
  fill("title", "Features for ", el("span.name", report.target));
  fill("summary", "Selected from ", el("span.name", report.file), ` by the ${method} method`);
  fill(
    "warnings",
    !bids && notice("warn", "No guarantee.", "Stepwise is a baseline, with no bound on false discoveries."),
    report.warnings.map((text) => notice("warn", "Warning.", text)),
  );
  fill(
    "tiles",
    tile("Features", whole(counts.accepted), `${whole(counts.held)} held, ${whole(counts.skipped)} skipped`),
    tile("Discovery rate", report.tested ? percent(counts.accepted / report.tested) : "–", `of ${whole(report.tested)} tested`),
    tile("R-squared", report.r_squared.toFixed(3), "on these rows"),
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
  fill("coefficients", table("table", columns, [...report.coefficients, ["(intercept)", report.intercept]]));

  verdictList.limit = Math.max(25, counts.accepted + counts.held);
  showVerdicts(report.verdicts.map((each) => (bids ? each : { ...each, bid: 0, wealth: 0 })));
  const unlisted = sum(Object.values(counts)) - report.verdicts.length;
  fill("unlisted", unlisted > 0 && `${whole(unlisted)} more are not in this report. --json gives every verdict.`);
}
