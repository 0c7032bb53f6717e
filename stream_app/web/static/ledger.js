// A model's ledger: its verdicts and orders, searched and paged by the service.
"use strict";

const ENTRIES_PER_PAGE = 20;
const ACTIONS = {
  propose: "proposal",
  check: "check",
  adopt: "adoption",
  release: "release",
  retire: "retirement",
  transfer: "transfer",
  import: "import",
  review: "the model's own review",
  revisit: "the model's own test",
};
const ledgerPages = { basis: null, kept: new Map() };

// The ledger changes only with a decision, so until the next one each search is made once.
async function readLedger({ model, decisions }, conditions) {
  const basis = JSON.stringify([model.model, decisions.at(-1)?.sequence]);
  if (basis !== ledgerPages.basis || ledgerPages.kept.size > 100) Object.assign(ledgerPages, { basis, kept: new Map() });
  const [{ kept }, query] = [ledgerPages, { model: model.model, limit: ENTRIES_PER_PAGE, ...conditions }];
  const page = kept.get(queryText(query)) ?? (await readList("ledger", query));
  if (page.problem) return { ...page, entries: [] };
  kept.set(queryText(query), page);
  return page.next ? page : { ...page, entries: [...page.entries, ...beforeLedger(decisions, page, conditions)] };
}

// A model that is older than its ledger still has its last decisions from before.
function beforeLedger(decisions, { entries, forgotten_until }, { name, search = "", status }) {
  const isMissing = (each) => each.time <= forgotten_until && !entries.some((entry) => entry.sequence === each.sequence);
  return decisions
    .filter(isMissing)
    .flatMap(({ time, sequence, candidates }) => candidates.map((answer) => ({ ...answer, time, sequence })))
    .filter((each) => (!name || each.name === name) && (!status || status.split(",").includes(each.status)) && folded(each.name).includes(folded(search)))
    .reverse();
}

// A reference is a link only if all of it is a web address, which the reader then sees in full.
function reference(text) {
  const isAddress = /^https?:\/\/[!-~]+$/.test(text) && URL.canParse(text);
  return isAddress ? el("a.name", { href: text, rel: "noopener noreferrer", target: "_blank" }, text) : el("span.name", text);
}

const formula = (expression) => expression && el("div", el("code.name", expression));

function asker({ action, replace, by, source, ref }) {
  const parts = [
    action && [ACTIONS[action] ?? `${action} order`, replace && " of a replacement", by && " by ", by && el("span.name.who", by)],
    source && ["source ", el("span.name", source)],
    ref && [reference(ref)],
  ];
  return parts.filter(Boolean).flatMap((part, index) => [index > 0 && " · ", ...part]);
}

// `lead` gives an entry's first line, and `nothing` is shown if there are no entries.
function ledgerTable({ entries, next, problem, forgotten, forgotten_until }, query, heading, lead, nothing) {
  if (problem) return [notice("bad", "The ledger cannot be shown.", el("span.name", problem)), cursorPager("Pages of the ledger", query, null)];
  const columns = [
    [heading, "lead", (entry) => [lead(entry), formula(entry.expression), detail(entry.reason)]],
    ["Verdict", "status", (entry) => [badge(entry.status), entry.veto && detail(`veto: ${entry.veto.replaceAll("_", " ")}`)]],
    entries.some((entry) => entry.gain_interval) && ["Gain", "number", (entry) => gainSpan(entry.gain_interval)],
    entries.some((entry) => entry.bid) && ["Bid", "number", (entry) => (entry.bid ? figure(entry.bid, 2) : "")],
    entries.some((entry) => isContent(entry.p_value)) && ["p-value", "number", (entry) => isContent(entry.p_value) && figure(entry.p_value, 2)],
    ["Wealth", "number", (entry) => figure(entry.wealth)],
    ["Time", "number", (entry) => moment(entry.time)],
  ].filter(Boolean);
  const until = forgotten_until ? `, none later than ${moment(forgotten_until)}` : "";
  return [
    entries.length ? table("table.wide", columns, entries, { key: (entry) => entry.number ?? `${entry.sequence} ${entry.name}` }) : nothing,
    !next && forgotten > 0 && el("p.hint.footnote", `The model's ledger lacks ${whole(forgotten)} of its older entries${until}.`),
    cursorPager("Pages of the ledger", query, next),
  ];
}
