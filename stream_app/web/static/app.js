// Polling, the token, the reader's place, and what to say when the service does not answer.
"use strict";

const POLL_MS = 1500;
const TYPING_MS = 150;
const SLOW_MS = 5000;
const TIMEOUT_MS = 20_000;
const SERVERS = { redis: "Redis", kafka: "Kafka" };
// `load` gives what `show` takes, and the worker reads that from `server`.
const VIEWS = {
  models: { tab: "models", server: "redis", load: () => read("overview"), show: showModels },
  model: { tab: "models", server: "redis", load: loadModel, show: showModel },
  feature: { tab: "models", server: "redis", load: loadFeature, show: showFeature },
  pipeline: { tab: "pipeline", server: "kafka", load: loadPipeline, show: showPipeline },
};
let token = remembered("sessionStorage", "token");
let turn = 0;
let timer = null;
let lastAnswer = null;
// For each entry of the browser's history, where the reader left it.
const places = new Map();
let visit = null;

// Gives the status and the body. The status is 0 if nothing answered.
async function ask(url) {
  // A header is made of bytes, and the service expects the token's in UTF-8.
  const bytes = token && String.fromCharCode(...new TextEncoder().encode(token));
  try {
    const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    return { status: response.status, body: await response.json().catch(() => null) };
  } catch (error) {
    return { status: 0, body: null, late: error.name === "TimeoutError" };
  }
}

// Gives the body of a route under /api, or throws the answer.
async function read(route, query = {}) {
  const text = queryText(query);
  const answer = await ask(`api/${route}${text && `?${text}`}`);
  if (answer.status !== 200 || !answer.body) throw answer;
  return answer.body;
}

// For one list on a page. If only that list cannot be given, it has a `problem` and the rest is shown.
const readList = (route, query) =>
  read(route, query).catch((answer) => {
    if (![400, 500, 503].includes(answer.status)) throw answer;
    return { problem: answer.body?.error ?? `HTTP status ${answer.status}` };
  });

async function refresh() {
  clearTimeout(timer);
  const [route, mine, began] = [currentRoute(), ++turn, performance.now()];
  const view = VIEWS[route.view];
  const probe = ask("readyz");
  // The probe reads no server, so its answer tells a silent worker from one that is kept waiting.
  timer = setTimeout(async () => (await probe).body && mine === turn && waiting && reportWait(view), SLOW_MS);
  let waiting = true;
  const { data, failure } = await view.load(route).then((data) => ({ data }), (failure) => ({ failure }));
  waiting = false;
  const health = await probe;
  if (mine !== turn) return;
  clearTimeout(timer);
  // A page that is costly to answer asks less often, since the worker has other work.
  const rest = Math.max(POLL_MS, failure ? 0 : Math.min(3 * (performance.now() - began), TIMEOUT_MS));
  timer = setTimeout(() => document.hidden || refresh(), rest);
  if (failure instanceof Error) throw failure;
  if (failure?.status === 401) return askForToken();
  const missing = failure?.status === 404 && failure.body && route.model;
  if (failure && !missing) return failure.late && health.body ? reportWait(view) : reportFailure(failure, health);
  lastAnswer = Date.now() / 1000;
  reportHealth(health.body ?? {});
  if (missing) fill("missing-name", route.model);
  else view.show(data, route);
  reveal(missing ? "missing" : route.view);
}

function reportHealth({ problems = [], warnings = [] }) {
  const troubles = [...problems, ...warnings];
  const headline = problems.length ? "This worker is not doing all of its work:" : "Some models get no input:";
  const rest = troubles.length > 3 && `; and ${whole(troubles.length - 3)} more`;
  fill("trouble", troubles.length > 0 && notice("warn", headline, [troubles.slice(0, 3).join("; "), rest]));
  setConnection(problems.length ? "warn" : "good", problems.length ? "Not ready" : "Live");
}

function reportWait({ server }) {
  const name = SERVERS[server];
  reportTrouble("warn", "Waiting", `Waiting for ${name}.`, `The worker is running, but its read from ${name} has not finished.`);
}

function reportFailure({ status, body }, health) {
  const name = SERVERS[body?.server];
  const said = body?.error ?? (status ? `HTTP status ${status}` : "The connection was lost");
  if (name) reportTrouble("bad", `No ${name}`, `The worker is running, but cannot read from ${name}.`, `It says: ${said}.`);
  else if (health.body) reportTrouble("bad", "Error", "The worker is running, but did not give this page's data.", `${said}.`);
  else reportTrouble("bad", "Offline", "The worker does not answer.", "Check that it is running, and that you can reach it.");
}

function reportTrouble(tone, word, lead, text) {
  const stale = lastAnswer ? ` What you see is as of ${moment(lastAnswer)}.` : "";
  fill("trouble", notice(tone, lead, `${text}${stale} This page keeps trying.`));
  setConnection(tone, word);
  if (!lastAnswer && byId("token-view").hidden) reveal(null);
}

function askForToken() {
  lastAnswer = null;
  visit.arrived = false;
  fill("trouble");
  fill("token-problem", token && "The service refused that token.");
  setConnection("warn", "Locked");
  if (!byId("token-view").hidden) return;
  reveal("token");
  byId("token").focus();
}

function setConnection(tone, word) {
  byId("connection").className = `connection ${tone}`;
  fill("connection", word);
}

function reveal(view) {
  for (const each of document.querySelectorAll(".view")) each.hidden = each.id !== `${view}-view`;
  if (!view || view === "token" || visit.arrived) return;
  visit.arrived = true;
  const { scroll = 0, link, row } = places.get(visit.id) ?? {};
  const section = byId(`${view}-view`);
  const left = [...section.querySelectorAll("a")].find((each) => each.href === link && keyOf(each.closest("tr")) === row);
  scrollTo(0, scroll);
  if (visit.moves) (left ?? section.querySelector("h1")).focus({ preventScroll: true });
}

function navigate() {
  const focused = document.activeElement;
  if (visit?.arrived) places.set(visit.id, { scroll: scrollY, link: focused.href, row: keyOf(focused.closest("tr")) });
  if (!history.state?.id) history.replaceState({ id: Math.random() }, "");
  visit = { id: history.state.id, arrived: false, moves: visit !== null };
  const route = currentRoute();
  document.title = `${route.title} · stream-app`;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.id === `to-${VIEWS[route.view].tab}` ? "page" : null;
  showChoices(route);
  lastAnswer = null;
  refresh();
}

byId("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value;
  byId("token").value = "";
  fill("token-problem");
  remembered("sessionStorage", "token", token);
  navigate();
});
addEventListener("choice", () => {
  if (currentRoute().view === "models") return listModels();
  turn++;
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MS);
});
history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
