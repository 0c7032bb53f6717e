// One name in one model: where it stands, how it is defined, and all that has happened to it.
"use strict";

const KINDS = { field: "a field that rows carry", backfill: "backfilled values", expression: "an expression", table: "a column of a table" };
// The verdicts that give a name a definition, and the statuses that it can keep once it is free again.
const CLAIMS = ["accepted", "passed", "held"];
const ENDINGS = ["rejected", "retired", "skipped"];

async function loadFeature({ model, name, query }) {
  const past = await read("history", { model });
  const latest = await readLedger(past, { name });
  const page = query.before ? await readLedger(past, { name, before: query.before }) : latest;
  // A long history may have pushed its acceptance off the first page.
  const claims = latest.next ? await readLedger(past, { name, status: CLAIMS.join() }) : latest;
  return { model: past.model, page, latest: latest.entries, claims: claims.entries.filter((entry) => CLAIMS.includes(entry.status)) };
}

// The model says what is selected or waits, and the ledger how it came to that. A selected name may also have a
// replacement that waits. `verdict` is the entry that tested the definition shown, and `origin` the one that gave it.
function standingOf(name, { model, latest, claims }) {
  const feature = model.selected.find((each) => each.name === name);
  const [passed, held] = [model.passed.includes(name), model.held.includes(name)];
  const isOpen = (entry) => entry.status === "pending" && latest.find((each) => each.event_id === entry.event_id) === entry;
  const announced = model.pending_candidates > 0 && latest.find(isOpen);
  const event = model.pending.find((each) => (announced ? each.id === announced.event_id : each.names.includes(name)));
  const last = latest.find((entry) => entry.status !== "refused");
  const claim = feature ? "accepted" : passed ? "passed" : held && "held";
  const ending = last ? (ENDINGS.includes(last.status) ? last.status : "not selected") : "unknown";
  const state = feature?.state ?? (claim || (announced || event ? "pending" : ending));
  let verdict = claim ? claims.find((entry) => entry.status === claim) : announced || last;
  if (state === "retired") verdict = claims[0];
  const byOrder = ["adopt", "release"].includes(verdict?.action);
  const origin = byOrder ? claims.find((entry) => entry.number < verdict.number && entry.kind) : verdict;
  return { feature, passed, held, announced, event, state, last, verdict, origin };
}

function showFeature(data, { name, query }) {
  const { model, page } = data;
  const standing = standingOf(name, data);
  const { feature, state, last, announced, event } = standing;
  const known = state !== "unknown";
  fill("feature-model", modelLink(model.model));
  fill("feature-name", name);
  fill("feature-summary", known && [badge(state), " ", stateText(standing)]);
  fill("feature-notices", featureNotices(model, name, standing));
  fill("feature-tiles", known && featureTiles(standing));
  byId("wait-card").hidden = !announced && !event;
  fill("feature-wait", (announced || event) && waitDetails(model, name, standing));
  byId("definition-card").hidden = !known;
  byId("effect-card").hidden = !feature;
  if (feature) showEffect(model, feature, query);
  fill("definition", definition(standing));
  fill("retiring", feature && ["To take it out, which withholds the model's next payout:", command("retire", [model.model, name])]);
  const nothing = known || last
    ? empty("", "The ledger has no entry for it here.")
    : empty("Nothing is known of this name", ["Names must match exactly. ", el("a", { href: `${modelAddress(model.model)}?${queryText({ search: name })}` }, "Search the ledger"), " for it, or propose it."]);
  fill("feature-history", ledgerTable(page, query, "Event", (entry) => el("div", asker(entry)), nothing));
}

function stateText({ state, last }) {
  const texts = {
    provisional: "Selected, and on probation until fresh rows confirm it.",
    uncarried: "Selected, but no fresh row carries it.",
    confirmed: "Selected, and confirmed on rows that came after it was proposed.",
    shipped: "The deployed model has taken it in.",
    pending: "It has not been tested yet, and has cost no wealth.",
    "not selected": "Its last verdict has lapsed. Check or propose it again.",
  };
  return ENDINGS.includes(state) ? el("span.name", last.reason) : texts[state];
}

function featureTiles({ feature, state, verdict }) {
  const gain = feature?.gain_interval ?? verdict?.gain_interval;
  const tested = verdict && !["pending", "skipped"].includes(verdict.status);
  return [
    gain && tile("Gain", gainSpan(gain), "of the loss saved, at its test"),
    tested && tile("Rows tested", whole(verdict.rows), `${verdict.status} ${moment(verdict.time)}`),
    tested && verdict.bid > 0 && tile("Bid", figure(verdict.bid, 2), isContent(verdict.p_value) ? `its p-value was ${figure(verdict.p_value, 2)}` : "the p-value that it had to reach"),
    feature && tile("Coverage", percent(feature.coverage), "of the window's rows carry it"),
    feature && state !== "shipped" && tile("Fresh rows", whole(feature.fresh_rows), state === "confirmed" ? "confirmed it" : "have carried it so far"),
  ];
}

function definition({ feature, verdict, origin }) {
  const expression = feature ? feature.expression : origin?.expression;
  const items = [
    ["Formula", formula(expression)],
    ["Values", !expression && (KINDS[origin?.kind] ?? origin?.kind)],
    [origin?.as_of ? "Joined, as of each row's time, on" : "Joined on", origin?.on && el("span.name", origin.on)],
    ["Shape", feature?.shape ?? origin?.declared],
    ["Source", origin?.source && el("span.name", origin.source)],
    [origin?.action === "check" ? "Checked by" : "Proposed by", origin?.by && el("span.name", origin.by)],
    ["Reference", origin?.ref && reference(origin.ref)],
    [verdict?.action === "adopt" ? "Adopted by" : "Released by", verdict !== origin && verdict.by && el("span.name", verdict.by)],
    ["Event id", origin?.event_id && el("span.name", origin.event_id)],
  ].filter(([, value]) => value);
  return items.length ? el("dl.pairs", pairs(items)) : empty("", "The ledger does not have its definition.");
}

const neededRows = ({ settings, kept_rows }) => Math.min(settings.min_rows, kept_rows ?? settings.window);

// In a few words, for a pending event.
function waitsFor(model, { parts_missing, settling, backfill }) {
  if (parts_missing) return `${counted(parts_missing, "more part")} of its event`;
  if (model.state === "paused") return "the model to be resumed";
  if (settling) return `the rest of its rows, for at most ${whole(model.settings.backfill_seconds)} seconds after the last`;
  return backfill ? "more of its backfill's rows to be in the window" : `${whole(neededRows(model))} rows that carry it`;
}

function waitDetails(model, name, { announced, event, feature }) {
  const needed = neededRows(model);
  // An event of many names counts only the first few.
  const fields = Object.entries(event?.carried ?? {}).filter(([field]) => event.count === 1 || field === name);
  const columns = [
    ["Field", "lead", ([field]) => named(field)],
    ["Progress", "bar-cell", ([field, rows]) => el("progress", { max: needed, value: rows, "aria-label": field })],
    ["Rows that carry it now", "number", ([, rows]) => `${whole(rows)} of ${whole(needed)}`],
  ];
  return [
    event && el("p", `${feature ? "A new proposal of this name" : "It"} waits for ${waitsFor(model, event)}. It expires ${moment(event.expires)}.`),
    fields.length > 0 && table("table", columns, fields),
    fields.length > 0 && model.state !== "paused" && fields.every(([, rows]) => rows >= needed) &&
      detail("A row counts only if it carries all of these, and has the baseline, class and weight that the settings ask for."),
    announced && detail(`When it was proposed, ${moment(announced.time)}: ${announced.reason}`),
  ];
}
