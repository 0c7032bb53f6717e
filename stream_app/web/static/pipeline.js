// Lag and dead letters.
"use strict";

async function loadPipeline({ query: { before } }) {
  const view = await read("pipeline");
  const first = { letters: view.recent_dead_letters.toReversed(), next: view.older_dead_letters, problem: view.dead_letter_problem };
  return { ...view, page: before && !first.problem ? await readList("dead-letters", { before }) : first };
}

function showPipeline({ topics, dead_letter_topic, dead_letters, dead_letter_count, recent_dead_letters, dead_letter_problem, page }, { query }) {
  const lag = (topic) => sum(topic.lag ?? []);
  const newest = recent_dead_letters.at(-1);
  // The journal comes last.
  fill(
    "pipeline-tiles",
    tile("Intake lag", whole(sum(topics.slice(0, -1).map(lag))), "messages not yet in the journal"),
    tile("Selection lag", whole(lag(topics.at(-1))), "journal records not yet applied"),
    dead_letter_problem
      ? tile("Dead letters", "unknown", "their topic cannot be read")
      : dead_letter_count === null
        ? tile("Dead letters", `up to ${whole(dead_letters)}`, "messages in their topic, where a large letter takes several")
        : tile("Dead letters", whole(dead_letter_count), newest ? `the last at ${moment(newest.time)}` : "their topic holds none"),
  );
  const topicColumns = [
    ["Topic", "lead", (topic) => [named(topic.topic), topic.problem && [" ", badge("not read", "warn"), detail(topic.problem)]]],
    ["Partitions", "number", (topic) => topic.lag && whole(topic.lag.length)],
    ["Worst partition", "number", (topic) => topic.lag && whole(Math.max(...topic.lag))],
    ["Lag", "number", (topic) => topic.lag && whole(lag(topic))],
  ];
  fill("lag", table("table.wide", topicColumns, topics));
  fill("letters-hint", "Messages that could not be used, the newest first. Their original bytes are in ", el("code.name", dead_letter_topic), ".");
  fill("letters", letterTable(page), cursorPager("Pages of dead letters", query, page.next));
}

function letterTable({ letters = [], next, problem }) {
  if (!letters.length) return empty("", problem ?? (next ? "This stretch of the topic has no dead letters." : "There are no dead letters."));
  const source = (letter) => detail(`${letter.topic}, partition ${letter.partition}, offset ${letter.offset}`);
  const columns = [
    ["Cause", "lead", (letter) => [el("span.name", letter.cause), source(letter)]],
    ["Model", "", (letter) => (letter.model ? modelLink(letter.model) : el("span.name.muted", "no model named"))],
    ["Reason", "", (letter) => badge(letter.reason, "bad")],
    ["Time", "number", (letter) => moment(letter.time)],
  ];
  return table("table.wide", columns, letters, { key: (letter) => letter.id });
}
