// One model: its figures, its charts, its features and its verdicts.
"use strict";

const LOW_COVERAGE = 0.9;
let shownHistory = null;

async function loadModel({ model, query: { search = "", status, before } }) {
  const past = await read("history", { model });
  return { past, page: await readLedger(past, { search: search.trim(), status, before }) };
}

function showModel({ past, page }, { query }) {
  const { model, decisions } = past;
  const news = decisions.at(-1);
  if (shownHistory?.model.model === model.model && shownHistory.decisions.at(-1)?.sequence !== news?.sequence) {
    fill("news", news?.note ?? news?.candidates.slice(0, 1).map((each) => `${each.name}: ${each.status}`));
  }
  shownHistory = past;
  const counts = { accounts: model.accounts.length, starved: model.accounts.filter((each) => each.starved).length, held: model.held.length, passed: model.passed.length };
  fill("model-name", model.model);
  fill("model-summary", modelBadges({ ...model, ...counts }), ` Version ${model.version} · ${counted(model.retrains, "retrain event")}`, model.updated > 0 && ` · updated ${moment(model.updated)}`);
  fill("judged", judgedAgainst(model.settings));
  fill("model-notices", modelNotices(model, decisions));
  fill("model-tiles", modelTiles(model));
  fill("features", featureTable(model));
  fill("pending", waitingTable(model));
  fill("accounts", accountTable(model));
  fill("row-counts", rowCounts(model));
  fill("settings", pairs(Object.entries(model.settings).map(([key, value]) => [key, JSON.stringify(value)])));
  const lead = (entry) => [entry.name ? featureLink(model.model, entry.name) : el("strong", "The model"), " ", el("span.detail", asker(entry))];
  const nothing = query.search || query.status || query.before || page.forgotten
    ? empty("", "No entry of the ledger matches.")
    : empty("No verdicts yet", "Propose a field that the rows carry, and its verdict appears here.", "stream-app propose MODEL FIELD");
  fill("verdicts", ledgerTable(page, query, "Candidate", lead, nothing));
  drawHistory();
}

function modelTiles(model) {
  const { settings } = model;
  const whose = model.accounts.some((each) => each.name === "shared") ? "of the shared account" : "the highest of the sources'";
  return [
    tile("Alpha wealth", figure(model.wealth), model.withheld ? `${counted(model.withheld, "payout")} withheld` : settings.rule && `started at ${figure(settings.initial_wealth)}`),
    tile("Next bid", figure(model.next_bid, 2), model.accounts.length > 1 ? whose : settings.rule && `by the ${settings.rule} rule`),
    tile("Features", whole(model.selected.length), featureCounts(model)),
    tile("Discovery rate", model.tested ? percent(model.discovery_rate) : "–", `${whole(model.accepted)} of ${counted(model.tested, "test")}`),
    tile("Prediction error", figure(model.prediction_error), model.usual_error === null ? "root mean square" : `usually ${figure(model.usual_error)}`),
    tile("Rows in the window", whole(model.rows), `${whole(receivedRows(model))} received`),
  ];
}

// A view that an earlier release stored lacks the count, until its model next changes.
const receivedRows = ({ received, counts }) => received || counts.observations - counts.joined - counts.updated;

function featureCounts({ confirmed, shipped = [], counts }) {
  const waiting = confirmed.length - shipped.length;
  const parts = [(waiting || !shipped.length) && `${whole(waiting)} confirmed`, shipped.length && `${whole(shipped.length)} shipped`];
  return [...parts.filter(Boolean), `${whole(counts.candidates.retired ?? 0)} retired`].join(", ");
}

function featureTable(model) {
  if (!model.selected.length) return empty("", model.accepted ? "No feature is selected now." : "No feature has been accepted yet.");
  const coverage = (share) => (share < LOW_COVERAGE ? badge(percent(share), "warn") : percent(share));
  const gain = ({ gain_interval }) => gain_interval && `saves ${gainSpan(gain_interval)}`;
  const columns = [
    ["Feature", "lead", (feature) => [featureLink(model.model, feature.name), detail(feature.expression), detail(gain(feature)), detail(estimates(feature))]],
    ["State", "", (feature) => badge(feature.state)],
    ["Coverage", "number", (feature) => coverage(feature.coverage)],
  ];
  return table("table", columns, model.selected, { key: (feature) => feature.name });
}

// The service has rounded them as the model's `disclosure` demands, so no digit is added here.
// A shipped feature's effect is inside the baseline, so its own are near 0 and say nothing.
function estimates({ name, state, shape = "line", estimates }) {
  if (state === "shipped") return shape;
  const own = shape === "line" && estimates.find((each) => each.term === name);
  return estimates.length > 0 && `${shape}, ${own ? withError(own) : counted(estimates.length, "term")}`;
}

function waitingTable(model) {
  const aside = (status, note) => model[status].map((name) => ({ key: `${status} ${name}`, names: [name], count: 1, status, note }));
  const items = [
    ...aside("held", "A suspected leak. Release it, or retire it."),
    ...aside("passed", "It waits to be adopted."),
    ...model.pending.map((each) => ({ ...each, key: `event ${each.id}`, status: "pending", note: `It waits for ${waitsFor(model, each)}, and expires ${moment(each.expires)}.` })),
  ];
  if (!items.length) return empty("", "No candidate is pending, held or ready to adopt.");
  const links = ({ names, count }) => [listed(names, (name) => featureLink(model.model, name)), count > names.length && ` and ${whole(count - names.length)} more`];
  const columns = [
    ["Candidate", "lead", (item) => [links(item), detail(item.note)]],
    ["Status", "number", (item) => badge(item.status)],
  ];
  const unlisted = model.pending_candidates - sum(model.pending.map((each) => each.count));
  return [table("table", columns, items, { key: (item) => item.key }), unlisted > 0 && detail(`${whole(unlisted)} more are pending. Search the ledger for one.`)];
}

function accountTable(model) {
  if (!model.accounts.length) return empty("", "The budgets are not known.");
  const source = (account) => [
    named(account.name),
    account.starved && [" ", badge("starved")],
    detail(`${whole(account.accepted)} of ${whole(account.tested)} accepted`),
  ];
  const columns = [
    ["Source", "lead", source],
    ["Wealth", "number", (account) => figure(account.wealth)],
    ["Next bid", "number", (account) => figure(account.next_bid, 2)],
  ];
  const next = model.withheld > 1 ? `${whole(model.withheld)} acceptances earn` : "acceptance earns";
  return [table("table", columns, model.accounts), model.withheld > 0 && detail(`The next ${next} no payout: each feature that a person retires withholds one.`)];
}

function rowCounts({ counts, waiting, featureless, holdout }) {
  const items = [
    ["Waiting for a label", waiting],
    ["Joined to a late label", counts.joined],
    ["Expired without a label", counts.unmatched],
    ["Left out, with no label or id", counts.unlabelled],
    ["In the window with only a label", featureless],
    ...(holdout ? [["Held out", holdout.rows], ["Holdout answers left", holdout.budget]] : []),
  ];
  return pairs(items.map(([term, count]) => [term, whole(count)]));
}

// The charts end at the model's last event, so that a quiet model still shows its past.
function drawHistory() {
  const { points, acceptances } = shownHistory;
  const end = points.at(-1)?.time ?? 0;
  const span = Number(byId("span").querySelector(":checked").value);
  const start = Math.min(end - 10, Math.max(end - span, Math.min(points[0]?.time ?? 0, acceptances[0]?.time ?? end)));
  const series = (read, extra = []) => {
    const all = [...extra, ...points.map((point) => ({ x: point.time, y: read(point) ?? null }))]
      .filter((point) => point.y !== null)
      .sort((a, b) => a.x - b.x);
    const before = all.findLast((point) => point.x < start);
    return [...(before ? [{ ...before, x: start }] : []), ...all.filter((point) => point.x >= start)];
  };
  const marks = acceptances.filter((each) => each.time >= start).map(({ time, wealth, name }) => ({ x: time, y: wealth, name }));
  const margin = (end - start) / 100;
  const common = { range: [start - margin, end + margin], format: figure, nothing: "No history yet." };
  drawChart("wealth-chart", { ...common, label: "Alpha wealth", line: series((p) => p.wealth, marks), marks });
  drawChart("bid-chart", { ...common, label: "Next bid", line: series((p) => p.next_bid), log: true });
  drawChart("rate-chart", {
    ...common,
    label: "Discovery rate",
    line: series((p) => (p.tested ? p.accepted / p.tested : null)),
    format: percent,
    ticks: ".2~p",
    nothing: "Nothing has been tested yet.",
  });
  drawChart("error-chart", {
    ...common,
    label: "Prediction error",
    line: series((p) => p.error),
    nothing: "Too few rows have been scored yet.",
  });
}

byId("span").addEventListener("change", drawHistory);
