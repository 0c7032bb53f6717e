// Routes, polling, the token, and what to say when the service does not answer.
"use strict";

const POLL_MS = 1500;
const TIMEOUT_MS = 20_000;
let token = remembered("sessionStorage", "token");
let turn = 0;
let timer = null;
let lastAnswer = null;

function currentRoute() {
  if (location.hash === "#/pipeline") {
    return { view: "pipeline", tab: "pipeline", title: "Pipeline", url: "api/pipeline", show: showPipeline };
  }
  const encoded = location.hash.match(/^#\/models\/(.+)/)?.[1];
  if (!encoded) return { view: "models", tab: "models", title: "Models", url: "api/models", show: showModels };
  // Unlike decodeURIComponent, this takes a mistyped address too.
  const name = new URLSearchParams(`name=${encoded.replace(/[+&]/g, encodeURIComponent)}`).get("name");
  const url = `api/history?${new URLSearchParams({ model: name })}`;
  return { view: "model", tab: "models", title: name, url, show: showModel };
}

// Gives the status and the body. The status is 0 if nothing answered.
async function ask(url) {
  // A header is made of bytes, and the service expects the token's in UTF-8.
  const bytes = token && String.fromCharCode(...new TextEncoder().encode(token));
  try {
    const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    return { status: response.status, body: await response.json().catch(() => null) };
  } catch {
    return { status: 0, body: null };
  }
}

async function refresh({ focus = false } = {}) {
  clearTimeout(timer);
  const [route, mine] = [currentRoute(), ++turn];
  const [{ status, body }, health] = await Promise.all([ask(route.url), ask("readyz")]);
  if (mine !== turn) return;
  if (status === 401) return askForToken();
  timer = setTimeout(() => document.hidden || refresh(), POLL_MS);
  const missing = status === 404 && body && route.view === "model";
  if (!missing && (status !== 200 || !body)) return reportTrouble(status, body);
  lastAnswer = Date.now() / 1000;
  const problems = health.body?.problems ?? [];
  const troubles = [...problems, ...(health.body?.warnings ?? [])];
  const headline = problems.length ? "This worker is not doing all of its work:" : "Some models get no input:";
  fill("trouble", troubles.length > 0 && notice("warn", headline, troubles.slice(0, 3).join("; ")));
  setConnection(problems.length ? "warn" : "good", problems.length ? "Not ready" : "Live");
  if (missing) fill("missing-name", route.title);
  else route.show(body);
  reveal(missing ? "missing" : route.view, focus);
}

function reportTrouble(status, body) {
  const cause = status
    ? [`The worker cannot answer.`, `${body?.error ?? `HTTP status ${status}`}.`]
    : ["The worker does not answer.", "Check that it is running."];
  const stale = lastAnswer ? ` What you see is as of ${moment(lastAnswer)}.` : "";
  fill("trouble", notice("bad", cause[0], `${cause[1]}${stale} This page keeps trying.`));
  setConnection("bad", "Offline");
  if (!lastAnswer) reveal(null);
}

function askForToken() {
  fill("trouble");
  fill("token-problem", token && "The service refused that token.");
  setConnection("warn", "Locked");
  reveal("token");
  byId("token").focus();
}

function setConnection(tone, word) {
  byId("connection").className = `connection ${tone}`;
  fill("connection", word);
}

function reveal(view, focus) {
  for (const each of document.querySelectorAll(".view")) each.hidden = each.id !== `${view}-view`;
  if (!focus) return;
  scrollTo(0, 0);
  byId(`${view}-view`).querySelector("h1").focus({ preventScroll: true });
}

function navigate(options) {
  const { tab, title } = currentRoute();
  document.title = `${title} · stream-app`;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.id === `to-${tab}` ? "page" : null;
  lastAnswer = null;
  refresh(options);
}

byId("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value;
  byId("token").value = "";
  remembered("sessionStorage", "token", token);
  navigate({ focus: true });
});
addEventListener("hashchange", () => navigate({ focus: true }));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
