// What a model's state means, and the command that changes it.
"use strict";

const NAMES_IN_NOTICE = 5;

// What cannot be seen, such as a line break or a mark that turns the text around, is spelled out in bytes.
function shellWord(name) {
  if (/^[\w@%+:,./-]+$/.test(name)) return name;
  const bytes = (text) => [...new TextEncoder().encode(text)].map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
  return `'${name.replaceAll("'", "'\\''").replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]+/gu, (text) => `'$'${bytes(text)}''`)}'`;
}

// A line for bash or zsh, in which no name can be more than one argument.
function command(verb, names, options = []) {
  const quoted = names.map(shellWord);
  const words = names.some((name) => name[0] === "-") ? [...options, "--", ...quoted] : [...quoted, ...options];
  return el("code.command.name", ["stream-app", verb, ...words].join(" "));
}

function listed(names, show) {
  const rest = names.length - NAMES_IN_NOTICE;
  return [...names.slice(0, NAMES_IN_NOTICE).flatMap((name, index) => [index > 0 && ", ", show(name)]), rest > 0 && ` and ${whole(rest)} more`];
}

// What keeps a model from testing, which its features' pages say too.
const stoppages = (model) => [
  model.state === "halted" && notice("bad", "Halted.", el("span.name", model.problem)),
  model.untestable && notice("bad", "Nothing can be tested.", el("span.name", model.untestable)),
  model.state === "paused" && notice("warn", "Paused.", ["Rows still enter, and candidates wait until it is resumed.", command("resume", [model.model])]),
];

function modelNotices(model, decisions) {
  const links = (names) => listed(names, (name) => featureLink(model.model, name));
  const one = (names) => [model.model, names.length > 1 ? "NAME" : names[0]];
  const uncarried = model.selected.filter((feature) => feature.state === "uncarried").map((feature) => feature.name);
  const drift = decisions.findLast((each) => each.cause === "drift");
  return [
    ...stoppages(model),
    budgetNotice(model),
    model.drifting &&
      notice("warn", "Drift.", ["The prediction error has risen, and the window still holds rows from before that.", drift && ` It was found at ${moment(drift.time)}.`]),
    uncarried.length > 0 &&
      notice("warn", "Not in new rows.", ["Fresh rows cannot confirm ", links(uncarried), ". Send the values with new rows, or retire what is no longer computed."]),
    model.held.length > 0 && notice("warn", "Held as a suspected leak:", [links(model.held), ". Release what is known before the target is, and retire what is not."]),
    model.passed.length > 0 && notice("accent", "Passed a check:", [links(model.passed), ". Nothing is selected until you adopt it.", command("adopt", one(model.passed))]),
  ];
}

function budgetNotice({ model, accounts }) {
  const starved = accounts.filter((each) => each.starved);
  if (!starved.length) return null;
  const richest = (some) => some.reduce((best, each) => (each.wealth > best.wealth ? each : best)).name;
  const transfer = (giver, taker) => command("transfer", [model, giver, taker], ["--share", "0.5"]);
  if (starved.length === accounts.length) {
    return notice("warn", "The budget is nearly spent.", [
      "Bids are so small that only a very strong feature can pass. They shrink with each rejection, and a new account has had none, so open one and propose with that source:",
      transfer(richest(accounts), "NEW_SOURCE"),
      "If too little wealth is left for that, a reset restores it, but the bound on false discoveries then starts anew.",
    ]);
  }
  const fed = accounts.filter((each) => !each.starved);
  return notice("warn", `${whole(starved.length)} of ${whole(accounts.length)} sources ${starved.length > 1 ? "are" : "is"} starved:`, [
    listed(starved.map((each) => each.name), named),
    ". Only a very strong feature can pass from there. The other sources' bids are not affected. To move wealth:",
    transfer(richest(fed), starved[0].name),
  ]);
}

// `standing` is as in feature.js.
function featureNotices(model, name, { feature, passed, held }) {
  const order = (verb) => command(verb, [model.model, name]);
  const which = feature ? "Its replacement" : "It";
  return [
    ...stoppages(model),
    passed &&
      notice("accent", `${which} passed its check.`, [
        feature ? "The selected definition stays until you adopt the new one." : "It is not selected until you adopt it.",
        " If the selected features or the settings have changed since, it is then tested again.",
        order("adopt"),
      ]),
    held &&
      notice("warn", `${which} is held as a suspected leak.`, [
        "If it is known before the target is, release it:",
        order("release"),
        !feature && ["If it is a leak, dismiss it:", order("retire")],
      ]),
    feature?.state === "uncarried" &&
      notice("warn", "Not in new rows.", ["Fresh rows cannot confirm it until they carry its values. If it is no longer computed, retire it:", order("retire")]),
  ];
}
