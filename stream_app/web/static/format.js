// Numbers and times as people read them.
"use strict";

const whole = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

function figure(number, digits = 3) {
  if (number === null || number === undefined) return "–";
  const size = Math.abs(number);
  if (size && (size < 1e-4 || size >= 1e9)) return number.toExponential(digits - 1);
  return number.toLocaleString("en-US", { maximumSignificantDigits: digits });
}

// Both have the error's decimal places, as in 0.990 ± 0.005.
function withError({ value, error }) {
  const shown = figure(error, 2);
  if (!error || shown.includes("e")) return `${figure(value, 6)} ± ${shown}`;
  const places = shown.split(".")[1]?.length ?? 0;
  return `${value.toLocaleString("en-US", { minimumFractionDigits: places, maximumFractionDigits: places })} ± ${shown}`;
}

// Only all is 100%, and only none is 0%.
function percent(share) {
  if (share > 0.99 && share < 1) return `${Math.floor(1000 * share) / 10}%`;
  return `${figure(100 * share, 2)}%`;
}

// A gain's interval, as in 4.1% to 6.3%.
const gainSpan = (interval) => interval && [...new Set(interval.map((end) => `${figure(100 * end, 4)}%`))].join(" to ");

function moment(seconds) {
  const date = new Date(1000 * seconds);
  const today = date.toDateString() === new Date().toDateString();
  const year = date.getFullYear() === new Date().getFullYear() ? {} : { year: "numeric" };
  const day = today ? {} : { ...year, month: "short", day: "numeric" };
  return date.toLocaleString("en-US", { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
}

// Unicode does not take these letters apart.
const PLAIN_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };

// Gives a text without its case and its accents, for searching.
const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{Mn}/gu, "").replace(/[^ -~]/g, (letter) => PLAIN_LETTERS[letter] ?? letter);
