// One model: its figures, its charts, its features and its verdicts.
"use strict";

const LOW_COVERAGE = 0.9;
const ESTIMATES_LISTED = 20;
const NOTE_TITLES = { control: "Control event", import: "Import", drift: "Prediction error" };
let shownHistory = null;

function showModel(history) {
  const { model, decisions } = history;
  const verdicts = decisions.toReversed().flatMap(decisionLines);
  if (shownHistory?.model.model !== model.model) resetVerdictFilters();
  else if (verdicts.length && shownHistory.decisions.at(-1)?.sequence !== decisions.at(-1).sequence) {
    fill("news", `${verdicts[0].name}: ${verdicts[0].status}`);
  }
  shownHistory = history;
  fill("model-name", model.model);
  fill("model-summary", modelBadges(model), ` Version ${model.version} · ${counted(model.retrains, "retrain event")}`, model.updated > 0 && ` · updated ${moment(model.updated)}`);
  fill("judged", judgedAgainst(model.settings));
  fill("model-notices", modelNotices(model));
  fill("model-tiles", modelTiles(model));
  fill("features", featureTable(model));
  fill("pending", waitingTable(model));
  fill("accounts", accountTable(model));
  fill("row-counts", rowCounts(model));
  fill("settings", pairs(Object.entries(model.settings).map(([key, value]) => [key, JSON.stringify(value)])));
  showVerdicts(verdicts, () =>
    empty("No verdicts yet", "Propose a field that the rows carry, and its verdict appears here.", "stream-app propose MODEL FIELD"),
  );
  drawHistory();
}

function decisionLines({ time, cause, candidates, left_out, note, refused }) {
  const size = candidates.length + sum(Object.values(left_out));
  const lines = Object.entries(left_out).map(([status, count]) => ({
    name: `${whole(count)} of a block of ${whole(size)}`,
    status,
    reason: "Too many to list here. The decisions topic has each of them.",
  }));
  // What is kept of a large block has its rarest verdicts first, and they stay there.
  lines.push(...(lines.length ? candidates : candidates.toReversed()));
  const outcome = cause === "drift" ? "drift" : "done";
  if (note) lines.push({ name: NOTE_TITLES[cause] ?? `${cause} event`, status: refused ? "refused" : outcome, reason: note });
  return lines.map((line) => ({ ...line, time }));
}

function modelNotices(model) {
  const uncarried = model.selected.filter((feature) => feature.state === "uncarried").map((feature) => feature.name);
  return [
    model.state === "halted" && notice("bad", "Halted.", model.problem),
    model.untestable && notice("bad", "Nothing can be tested.", model.untestable),
    model.state === "paused" && notice("warn", "Paused.", "Rows still enter, and candidates wait until it is resumed."),
    model.starved &&
      notice("warn", "The budget is nearly spent.", "Bids are so small that only a very strong feature can pass."),
    model.drifting && notice("warn", "Drift.", "The prediction error has risen, and the window still holds rows from before that."),
    uncarried.length > 0 &&
      notice("warn", "Not in new rows.", ["Fresh rows cannot confirm ", el("span.name", uncarried.join(", ")), " until they carry values."]),
  ];
}

function modelTiles(model) {
  const { settings } = model;
  return [
    tile("Alpha wealth", figure(model.wealth), settings.rule && `started at ${figure(settings.initial_wealth)}`),
    tile("Next bid", figure(model.next_bid, 2), settings.rule && `by the ${settings.rule} rule`),
    tile("Features", whole(model.selected.length), featureCounts(model)),
    tile("Discovery rate", model.tested ? percent(model.discovery_rate) : "–", `${whole(model.accepted)} of ${counted(model.tested, "test")}`),
    tile("Prediction error", figure(model.prediction_error), model.usual_error === null ? "root mean square" : `usually ${figure(model.usual_error)}`),
    tile("Rows in the window", whole(model.rows), `${whole(model.received)} received`),
  ];
}

function featureCounts({ confirmed, shipped = [], counts }) {
  const waiting = confirmed.length - shipped.length;
  const parts = [(waiting || !shipped.length) && `${whole(waiting)} confirmed`, shipped.length && `${whole(shipped.length)} shipped`];
  return [...parts.filter(Boolean), `${whole(counts.candidates.retired ?? 0)} retired`].join(", ");
}

function featureTable(model) {
  if (!model.selected.length) return empty("", "No feature has been accepted yet.");
  const coverage = (share) => (share < LOW_COVERAGE ? badge(percent(share), "warn") : percent(share));
  const gain = ({ gain_interval }) => gain_interval && `saves ${gainSpan(gain_interval)}`;
  const columns = [
    ["Feature", "lead", (feature) => [named(feature.name), detail(feature.expression), detail(gain(feature)), detail(estimates(feature))]],
    ["State", "", (feature) => badge(feature.state)],
    ["Coverage", "number", (feature) => coverage(feature.coverage)],
  ];
  return table("table", columns, model.selected);
}

// The service has rounded them as the model's `disclosure` demands, so no digit is added here.
// A shipped feature's effect is inside the baseline, so its own are near 0 and say nothing.
function estimates({ name, state, shape = "line", estimates }) {
  if (state === "shipped") return shape;
  const own = shape === "line" && estimates.find((each) => each.term === name);
  const lines = estimates.slice(0, ESTIMATES_LISTED).map((each) => `${each.term}: ${withError(each)}`);
  if (estimates.length > lines.length) lines.push(`and ${whole(estimates.length - lines.length)} more`);
  const text = `${shape}, ${own ? withError(own) : counted(estimates.length, "term")}`;
  return estimates.length > 0 && el("span", { title: lines.join("\n") }, text);
}

function waitingTable(model) {
  const pending = model.pending.map(({ names, count, expires }) => ({
    name: names.join(", ") + (count > names.length ? ` and ${whole(count - names.length)} more` : ""),
    status: "pending",
    note: `Expires ${moment(expires)}`,
  }));
  const held = model.held.map((name) => ({ name, status: "held", note: "A suspected leak. If it is none, release it." }));
  if (!pending.length && !held.length) return empty("", "No candidate is pending or held.");
  const columns = [
    ["Candidate", "lead", (item) => [named(item.name), detail(item.note)]],
    ["Status", "number", (item) => badge(item.status)],
  ];
  const unlisted = model.pending_candidates - sum(model.pending.map((each) => each.count));
  return [table("table", columns, [...held, ...pending]), unlisted > 0 && detail(`${whole(unlisted)} more are pending.`)];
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
  return table("table", columns, model.accounts);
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
    smooth: true,
    nothing: "Too few rows have been scored yet.",
  });
}

byId("span").addEventListener("change", drawHistory);
