// The table of verdicts, with its filters.
"use strict";

const VERDICTS_AT_FIRST = 10;
const verdictList = { items: [], limit: VERDICTS_AT_FIRST };

// Each item has a name, a status and a reason, and may have a gain_interval, a shape, a veto, a bid,
// a p_value, a wealth and a time.
function showVerdicts(items, nothing) {
  Object.assign(verdictList, { items, nothing });
  const choice = byId("verdict-status");
  const statuses = [...new Set([choice.value, ...items.map((item) => item.status)])].filter(Boolean).sort();
  const chosen = choice.value;
  fill(choice, el("option", { value: "" }, "Any status"), statuses.map((each) => el("option", { value: each }, each)));
  choice.value = chosen;
  choice.parentElement.hidden = !items.length;
  listVerdicts();
}

function resetVerdictFilters() {
  byId("verdict-search").value = byId("verdict-status").value = "";
  verdictList.limit = VERDICTS_AT_FIRST;
}

function listVerdicts() {
  const { items, limit, nothing } = verdictList;
  const [text, status] = [byId("verdict-search").value.toLowerCase(), byId("verdict-status").value];
  const matching = items.filter((item) => item.name.toLowerCase().includes(text) && (!status || item.status === status));
  const columns = verdictList.columns ?? [
    ["Candidate", "lead", (item) => [named(item.name), detail(item.reason)]],
    ["Verdict", "status", (item) => [badge(item.status), item.veto && detail(`veto: ${item.veto.replaceAll("_", " ")}`)]],
    items.some((item) => item.gain_interval) && ["Gain", "number", (item) => [gainSpan(item.gain_interval), item.shape && detail(item.shape)]],
    items.some((item) => item.bid) && ["Bid", "number", (item) => (item.bid ? figure(item.bid, 2) : "")],
    items.some((item) => "p_value" in item) && ["p-value", "number", (item) => "p_value" in item && figure(item.p_value, 2)],
    items.some((item) => item.wealth) && ["Wealth", "number", (item) => (item.wealth ? figure(item.wealth) : "")],
    items.some((item) => item.time) && ["Time", "number", (item) => moment(item.time)],
  ].filter(Boolean);
  if (matching.length) fill("verdicts", table("table.wide", columns, matching.slice(0, limit)));
  else fill("verdicts", items.length ? empty("", "No verdict matches the filter.") : nothing());
  byId("more-verdicts").hidden = matching.length <= limit;
  fill("more-verdicts", `Show more (${whole(Math.max(0, matching.length - limit))} left)`);
}

for (const id of ["verdict-search", "verdict-status"]) byId(id).addEventListener("input", listVerdicts);
byId("more-verdicts").addEventListener("click", () => {
  verdictList.limit *= 4;
  listVerdicts();
});
