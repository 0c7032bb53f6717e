// Line charts, drawn by Plotly. It reads markup in its text, so it is given only numbers and dates.
"use strict";

const MARK_PIXELS = 6;
const charts = new Map();

// A spec has:
//   label     what is drawn, for screen readers
//   line      [{x, y}], in order; if there are none, `nothing` is shown instead
//   marks     [{x, y, name}], the acceptances
//   format    y => text
//   xTitle    what x counts, in our own words; without one, x is a time in seconds
//   xFormat   x => text, where x is a measurement and no count
//   range, log, smooth, ticks   of x; of y; a line with no steps; the d3 format of y
function drawChart(id, spec) {
  const chart = charts.get(id) ?? newChart(id);
  const signature = JSON.stringify(spec);
  if (signature === chart.signature) return;
  Object.assign(chart, { spec, signature });
  plot(chart);
}

function newChart(id) {
  const chart = {
    area: el("div.plot", { role: "img", tabindex: 0 }),
    blank: el("div.empty"),
    cursor: el("div.cursor", { hidden: "" }),
    tooltip: el("div.tooltip", { hidden: "", role: "status" }),
    pointed: null,
  };
  byId(id).append(chart.area, chart.blank, chart.cursor, chart.tooltip);
  listen(chart);
  charts.set(id, chart);
  new ResizeObserver(() => plot(chart)).observe(byId(id));
  return chart;
}

function plot(chart) {
  const { area, blank, spec } = chart;
  area.hidden = !spec.line.length;
  blank.hidden = !area.hidden;
  fill(blank, spec.nothing);
  if (!window.Plotly || !area.clientWidth) return pointAt(chart, null);
  const [first, last] = [spec.line[0], spec.line.at(-1)].map((point) => spec.format(point.y));
  area.setAttribute("aria-label", `${spec.label}, from ${first} to ${last}`);
  Plotly.react(area, traces(spec), layout(spec, area), { displayModeBar: false, doubleClick: false });
  pointAt(chart, chart.pointed);
}

function colour(name, opacity = 1) {
  const probe = document.body.appendChild(el("span"));
  probe.style.color = `var(--${name})`;
  const channels = getComputedStyle(probe).color.match(/[\d.]+/g);
  probe.remove();
  return `rgba(${channels.slice(0, 3)},${opacity})`;
}

// Plotly has no time zones, so it is given the local time as if that were UTC.
function position(spec, x) {
  if (spec.xTitle) return x;
  const local = 1000 * x - 60_000 * new Date(1000 * x).getTimezoneOffset();
  return new Date(local).toISOString().slice(0, -1);
}

function traces(spec) {
  const trace = (points) => ({
    type: "scatter",
    x: points.map((point) => position(spec, point.x)),
    y: points.map((point) => point.y),
    cliponaxis: false,
  });
  return [
    {
      ...trace(spec.line),
      mode: spec.line.length > 1 ? "lines" : "markers",
      line: { color: colour("accent"), width: 2, shape: spec.smooth ? "linear" : "hv" },
      marker: { color: colour("accent") },
      fill: spec.log ? "none" : "tozeroy",
      fillcolor: colour("accent", 0.08),
    },
    {
      ...trace(spec.marks ?? []),
      mode: "markers",
      marker: { color: colour("good"), size: 10, line: { color: colour("card"), width: 2 } },
    },
  ];
}

function layout(spec, area) {
  const axis = { fixedrange: true, automargin: true, zeroline: false, ticklabelstandoff: 6 };
  const nticks = Math.max(3, Math.floor(area.clientWidth / 90));
  const few = spec.line.at(-1).x <= nticks;
  const x = spec.xTitle
    ? { type: "linear", title: { text: spec.xTitle, standoff: 4 }, ...(!spec.xFormat && { tickformat: ",d", ...(few && { dtick: 1 }) }) }
    : { type: "date", range: spec.range.map((end) => position(spec, end)), tickformat: timeTicks(spec.range) };
  const y = spec.log
    ? { type: "log", tickformat: ".1~g", ...decades(spec.line) }
    : { type: "linear", rangemode: "tozero", tickformat: spec.ticks ?? ",.3~g", nticks: area.clientHeight > 200 ? 7 : 5 };
  return {
    width: area.clientWidth,
    height: area.clientHeight,
    margin: { t: 8, r: 8, b: 24, l: 40 },
    paper_bgcolor: colour("card", 0),
    plot_bgcolor: colour("card", 0),
    font: { family: getComputedStyle(area).fontFamily, size: 11, color: colour("muted") },
    showlegend: false,
    dragmode: false,
    hovermode: false,
    xaxis: { ...axis, showgrid: false, linecolor: colour("line"), tickangle: 0, nticks, ...x },
    yaxis: { ...axis, gridcolor: colour("line"), ...y },
  };
}

function timeTicks([start, end]) {
  if (end - start < 600) return "%H:%M:%S";
  if (end - start < 86_400) return "%H:%M";
  return end - start < 10 * 86_400 ? "%b %-d, %H:%M" : "%b %-d";
}

function decades(line) {
  const logs = line.filter((point) => point.y > 0).map((point) => Math.log10(point.y));
  if (!logs.length) return {};
  const [low, high] = [Math.floor(Math.min(...logs)), Math.floor(Math.max(...logs)) + 1];
  return { range: [low - 0.1, high + 0.1], dtick: Math.ceil((high - low) / 4) };
}

// A mouse, a finger and the arrow keys all move one cursor. What a finger chose stays until it touches elsewhere.
function listen(chart) {
  const { area } = chart;
  const follow = (event) => {
    const across = scale(chart);
    if (across) pointAt(chart, nearest(chart, (x) => Math.abs(area.getBoundingClientRect().left + across(x) - event.clientX)).x);
  };
  for (const name of ["pointerdown", "pointermove"]) area.addEventListener(name, follow);
  for (const name of ["pointercancel", "blur"]) area.addEventListener(name, () => pointAt(chart, null));
  area.addEventListener("pointerleave", (event) => event.pointerType === "touch" || pointAt(chart, null));
  addEventListener("pointerdown", (event) => area.contains(event.target) || pointAt(chart, null));
  area.addEventListener("keydown", (event) => {
    const xs = chart.spec.line.map((point) => point.x);
    const [first, last, now] = [xs[0], xs.at(-1), chart.pointed];
    const moves = {
      ArrowLeft: xs.findLast((x) => x < (now ?? Infinity)) ?? first,
      ArrowRight: xs.find((x) => x > (now ?? -Infinity)) ?? last,
      Home: first,
      End: last,
      Escape: null,
    };
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    pointAt(chart, moves[event.key]);
  });
}

// Of several points at one x, the last holds the value that stood.
const nearest = ({ spec }, distance) => spec.line.reduce((best, point) => (distance(point.x) <= distance(best.x) ? point : best));

// Gives x => pixels from the chart's left edge, or nothing if it is not drawn.
function scale({ area, spec }) {
  const frame = area.clientWidth > 0 && area.querySelector(".nsewdrag")?.getBoundingClientRect();
  if (!frame) return null;
  const [low, high] = spec.xTitle ? area.layout.xaxis.range : spec.range;
  return (x) => frame.left - area.getBoundingClientRect().left + (frame.width * (x - low)) / (high - low);
}

function pointAt(chart, wanted) {
  const { area, cursor, tooltip, spec } = chart;
  const across = wanted !== null && scale(chart);
  chart.pointed = across ? wanted : null;
  cursor.hidden = tooltip.hidden = !across;
  if (!across) return;
  const point = nearest(chart, (x) => Math.abs(x - wanted));
  const x = across(point.x);
  const near = (spec.marks ?? []).filter((mark) => Math.abs(across(mark.x) - x) <= MARK_PIXELS);
  fill(
    tooltip,
    detail(spec.xTitle ? `${spec.xTitle} ${(spec.xFormat ?? whole)(point.x)}` : moment(point.x)),
    el("strong", spec.format(point.y)),
    near.slice(0, 5).map((mark) => el("div", badge("accepted"), " ", el("span.name", mark.name))),
    near.length > 5 && detail(`and ${whole(near.length - 5)} more`),
  );
  const onLeft = x > area.clientWidth / 2;
  cursor.style.left = `${x}px`;
  cursor.style.height = `${area.querySelector(".nsewdrag").getBoundingClientRect().bottom - area.getBoundingClientRect().top}px`;
  tooltip.style.left = onLeft ? "" : `${x + 12}px`;
  tooltip.style.right = onLeft ? `${area.clientWidth - x + 12}px` : "";
}

// The library loads last, so that the rest of the page need not wait for it.
for (const name of ["load", "themechange"]) addEventListener(name, () => charts.forEach(plot));
