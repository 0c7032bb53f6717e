// Lag and dead letters.
"use strict";

function showPipeline({ topics, dead_letter_topic, dead_letters, recent_dead_letters, dead_letter_problem }) {
  const lag = (topic) => sum(topic.lag ?? []);
  const newest = recent_dead_letters.at(-1);
  // The journal comes last.
  fill(
    "pipeline-tiles",
    tile("Intake lag", whole(sum(topics.slice(0, -1).map(lag))), "messages not yet in the journal"),
    tile("Selection lag", whole(lag(topics.at(-1))), "journal records not yet applied"),
    dead_letter_problem
      ? tile("Dead letters", "unknown", "their topic cannot be read")
      : tile("Dead letters", whole(dead_letters), newest ? `the last at ${moment(newest.time)}` : "nothing was refused"),
  );
  const topicColumns = [
    ["Topic", "lead", (topic) => [named(topic.topic), topic.problem && [" ", badge("not read", "warn"), detail(topic.problem)]]],
    ["Partitions", "number", (topic) => topic.lag && whole(topic.lag.length)],
    ["Worst partition", "number", (topic) => topic.lag && whole(Math.max(...topic.lag))],
    ["Lag", "number", (topic) => topic.lag && whole(lag(topic))],
  ];
  fill("lag", table("table.wide", topicColumns, topics));
  const source = (letter) => detail(`${letter.topic}, partition ${letter.partition}, offset ${letter.offset}`);
  const letterColumns = [
    ["Cause", "lead", (letter) => [el("span.name", letter.cause), source(letter)]],
    ["Reason", "", (letter) => badge(letter.reason, "bad")],
    ["Time", "number", (letter) => moment(letter.time)],
  ];
  fill("letters-hint", "Messages that could not be used. Their original bytes are in ", el("code.name", dead_letter_topic), ".");
  fill("letters", newest ? table("table.wide", letterColumns, recent_dead_letters.toReversed()) : empty("", dead_letter_problem ?? "There are no dead letters."));
}
