// The report of a selection from a file.
"use strict";

{
  const REJECTIONS_AT_FIRST = 25;
  const VERDICTS_PRINTED = 200;
  const NAMES_UNFOLDED = 40;

  const report = JSON.parse(byId("data").textContent);
  const { classes, method, settings, steps } = report;
  const counts = { accepted: 0, ...report.counts };
  const verdicts = report.verdicts.map((each) => ({ ...each, reason: report.reasons[each.reason] }));
  const selected = new Map(verdicts.slice(0, counts.accepted).map((each) => [each.name, each]));
  const doubted = [...selected.values()].filter((each) => each.caveat);
  const isLeastSquares = settings.family === "gaussian";
  const bids = report.wealth !== null;
  const doubt = (name) => selected.get(name)?.caveat && [" ", badge("leak?", "warn")];
  // A flag must not break at its hyphens.
  const withFlags = (text) => text.split(/(?<= )(--[a-z-]{1,20})\b/).map((part, at) => (at % 2 ? el("code.flag", part) : part));

  function showOverview() {
    document.title = `${report.file} · stream-app`;
    fill("title", "Features for ", el("span.name", report.target));
    const options = report.options.length > 0 && [", with ", el("code.name", report.options.join(" "))];
    fill("summary", "Selected from ", el("span.name", report.file), ` by the ${method} method`, options);
    fill("judged", judgedAgainst(settings));
    fill(
      "warnings",
      !bids && notice("warn", "No guarantee.", "Stepwise is a baseline, with no bound on false discoveries."),
      report.warnings.map((text) => notice("warn", "Warning.", withFlags(text))),
    );
    const others = [[doubted.length, "may leak"], [counts.held, "held"], [counts.skipped, "skipped"]].filter(([count]) => count);
    const fitted = settings.baseline ? "with the baseline" : "on these rows";
    fill(
      "tiles",
      tile("Features", whole(counts.accepted), others.map(([count, what]) => `${whole(count)} ${what}`).join(", ") || "accepted"),
      tile("Discovery rate", report.tested ? percent(counts.accepted / report.tested) : "–", `of ${whole(report.tested)} tested`),
      tile(isLeastSquares ? "R-squared" : "Deviance explained", report.r_squared.toFixed(3), doubted.length ? "may rest on a leak" : fitted),
      bids && tile("Alpha wealth", figure(report.wealth), "left at the end"),
      tile("Rows", whole(report.rows), report.rows < report.file_rows ? `of ${whole(report.file_rows)} in the file` : "all of the file"),
    );
  }

  function showCharts() {
    const byTest = method === "stream";
    const common = { xTitle: byTest ? "Test" : "Step", format: figure, nothing: "Nothing was tested." };
    fill("wealth-hint", byTest ? "A rejection loses its bid, and an acceptance earns more." : "A step is a pass, for which every open candidate pays, or an acceptance, which earns.");
    for (const [key, label] of [["wealth", "Alpha wealth"], ["bid", "Bid"]]) {
      const drawn = steps.length > 1 ? steps.filter((each) => key === "wealth" || each.bid) : [];
      const point = (each) => ({ x: each.step, y: each[key] });
      const mark = (each) => ({ ...point(each), name: each.accepted + (doubt(each.accepted) ? " (leak?)" : "") });
      const marks = drawn.filter((each) => each.accepted !== null).map(mark);
      byId(`${key}-chart`).parentElement.hidden = !bids;
      drawChart(`${key}-chart`, { ...common, label, line: drawn.map(point), marks, log: key === "bid" });
    }
  }

  function showFit() {
    const perClass = report.intercepts.length > 1;
    const rowsOf = (term) => term.coefficients.map((value, at) => ({ ...term, value, name: perClass ? `${term.name} [${classes[at]}]` : term.name }));
    const coefficient = (row) => [figure(row.value), selected.get(row.name)?.type === "time" && detail("per second")];
    const termTable = (rows, reference = null) =>
      table("table", [
        ["Term", "lead", (row) => [el("span.name", row.name), reference === null && doubt(row.name)]],
        reference !== null && ["Rows", "number", (row) => row.share !== null && percent(row.share)],
        ["Coefficient", "number", (row) => (reference !== null && row.level === reference ? el("span.muted", "reference") : coefficient(row))],
      ].filter(Boolean), rows);
    // A curve, a category or a vector has many terms, which stay folded under its name.
    const folded = ({ name, reference, terms }) => {
      const levels = counted(terms.filter((term) => term.level !== null).length, "level");
      const about = reference === null ? counted(terms.length, "term") : [`${levels}, against `, el("span.name", reference)];
      return el("details.terms", el("summary", named(name), doubt(name), " ", about), termTable(terms.flatMap(rowsOf), reference));
    };
    const effects = [...report.effects, { name: "(intercept)", reference: null, terms: [{ name: "(intercept)", coefficients: report.intercepts }] }];
    const isSingle = (effect) => !perClass && effect.reference === null && effect.terms.length === 1;
    const single = effects.filter(isSingle).flatMap((effect) => rowsOf(effect.terms[0]));
    fill("coefficients", single.length > 0 && termTable(single), effects.filter((each) => !isSingle(each)).map(folded));
    fill(
      "fit-hint",
      `${isLeastSquares ? "Least squares" : "Fitted, on the link's scale,"} on the rows that chose these features, which flatters the weak ones.`,
      effects.some((each) => each.reference !== null) && " A level is measured against the reference, which is the most frequent one.",
      settings.baseline && " The terms of the baseline and its inputs are left out.",
      settings.family === "binomial" && classes.length === 2 && [" It gives the chance of ", el("span.name", classes[1]), "."],
    );
  }

  function showIgnored() {
    const { ignored } = report;
    const names = el("p.name", ignored.join(", "));
    byId("ignored").parentElement.hidden = !ignored.length;
    fill("ignored", ignored.length > NAMES_UNFOLDED ? el("details.terms", el("summary", counted(ignored.length, "column")), names) : names);
  }

  function showCandidates() {
    const gain = (each) => {
      const [estimate, span] = [gainSpan([each.gain]), gainSpan(each.gain_interval)];
      return span && [el("strong", estimate), span !== estimate && detail(span)];
    };
    const kind = ({ type, shape }) => [...new Set([type, shape])].filter(Boolean).join(", ");
    verdictList.columns = [
      ["Candidate", "lead", (each) => [named(each.name), " ", el("span.detail", kind(each)), detail(withFlags(each.reason))]],
      ["Verdict", "status", (each) => [each.caveat ? badge(each.status, "warn") : badge(each.status), doubt(each.name), each.veto && detail(`veto: ${each.veto.replaceAll("_", " ")}`)]],
      verdicts.some((each) => each.gain_interval) && ["Gain", "number", gain],
      bids && ["Bid", "number", (each) => each.bid > 0 && figure(each.bid, 2)],
    ].filter(Boolean);
    verdictList.limit = counts.accepted + Math.min(counts.held ?? 0, VERDICTS_PRINTED) + REJECTIONS_AT_FIRST;
    showVerdicts(verdicts);
    const unlisted = sum(Object.values(counts)) - verdicts.length;
    fill("unlisted", unlisted > 0 && `${whole(unlisted)} more are not in this report, and the filter does not find them. --json gives every verdict.`);
  }

  // Paper is white and cannot be clicked, and its width is not known until it is too late to draw.
  let restore = null;
  addEventListener("beforeprint", () => {
    if (restore) return;
    const root = document.documentElement;
    const [{ theme }, { limit }, closed] = [root.dataset, verdictList, document.querySelectorAll("details:not([open])")];
    const show = (theme, limit, open) => {
      [root.dataset.theme, verdictList.limit] = [theme, limit];
      for (const each of closed) each.open = open;
      listVerdicts();
      dispatchEvent(new Event("themechange"));
    };
    restore = () => show(theme, limit, false);
    show("light", Math.max(limit, VERDICTS_PRINTED), true);
    for (const svg of document.querySelectorAll(".main-svg")) svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    const [rows, all] = [byId("verdicts").querySelectorAll("tbody tr").length, sum(Object.values(counts))];
    fill("unprinted", rows < all && `Printed: ${whole(rows)} of ${whole(all)} verdicts. --json gives every verdict.`);
  });
  addEventListener("afterprint", () => {
    for (const svg of document.querySelectorAll(".main-svg")) svg.removeAttribute("viewBox");
    restore?.();
    restore = null;
  });

  for (const show of [showOverview, showCharts, showFit, showIgnored, showCandidates]) show();
}
