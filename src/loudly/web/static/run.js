// Keys, the copy button and live updates. The page works without any of it.
import { patch } from "./patch.js";

const POLL_MS = 1000;
const byId = (id) => document.getElementById(id);
const run = byId("run").dataset;
const say = (text) => { byId("said").textContent = text; };
const LOST = "The viewer does not answer.";

// Whether the page goes to each new step of a live run.
let follows = "follows" in run;
// How many of this step's first events the reader has opened, or "all".
let events = "";
// Presses of `j` (1) and `k` (-1) that are not shown yet.
const moves = [];
let shownQuery = location.search;
let updates = Promise.resolve();

async function get(address) {
  const response = await fetch(address, { cache: "no-store" });
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

// One at a time, so that each starts from the step that the last one showed.
function queue(update) {
  updates = updates.then(update).then(
    () => byId("said").textContent === LOST && say(""),
    () => say(LOST),
  );
  return updates;
}

async function load(asked) {
  const query = new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(location.search)), ...asked });
  return new DOMParser().parseFromString(await get(`${run.address}?${query}`), "text/html");
}

function show(fresh) {
  const { step, version = "" } = fresh.getElementById("run").dataset;
  const moved = step !== run.step;
  const landmark = ["run-panels", "steps"].map(byId).find((part) => part.getBoundingClientRect().top < innerHeight / 2);
  const top = landmark?.getBoundingClientRect().top;
  fresh.getElementById("state").hidden = byId("state").hidden;
  for (const id of ["state", "verdict", "outline", "selected", "run-panels"]) patch(byId(id), fresh.getElementById(id));
  if (scrollY > 0 && landmark) scrollBy(0, landmark.getBoundingClientRect().top - top);
  document.title = fresh.title;
  if (run.version && !version) say("The run has ended.");
  Object.assign(run, { step, version });
  if (moved) {
    events = "";
    centreOutline();
  }
  setFollows(follows);
  setClock();
}

async function refresh() {
  const followed = follows;
  const fresh = await load(follows ? { step: "last" } : { step: run.step, events });
  // The reader took over while it loaded.
  return followed && !follows ? refresh() : show(fresh);
}

async function move() {
  if (!moves.length) return;
  // Only presses in one direction add up, since a move stops at either end of the run.
  const turn = moves.indexOf(-moves[0]);
  const presses = moves.splice(0, turn < 0 ? moves.length : turn);
  const fresh = await load({ step: run.step, move: presses[0] * presses.length });
  if (fresh.getElementById("run").dataset.step === run.step) return;
  show(fresh);
  setAddress(run.step, "#steps");
  const { top } = byId("selected").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) byId("steps").scrollIntoView();
}

// The address always leads to what is shown, and Back to the page before this one.
function setAddress(step, hash) {
  const address = new URL(run.address + location.search, location);
  if (step) address.searchParams.set("step", step);
  else address.searchParams.delete("step");
  address.hash = hash;
  history.replaceState(null, "", address);
  shownQuery = location.search;
}

// Back may lead to a link within this page, from a time when it showed another step.
addEventListener("popstate", () => location.search !== shownQuery && location.reload());

function setFollows(value) {
  if (value !== follows) setAddress(value ? "" : run.step, location.hash);
  follows = value;
  byId("follow").hidden = follows || !run.version;
}

function press(direction) {
  setFollows(false);
  moves.push(direction);
  queue(move);
}

function centreOutline() {
  const current = document.querySelector("#outline [aria-current]");
  if (current) byId("outline").scrollTop = current.offsetTop - byId("outline").clientHeight / 2;
}

document.addEventListener("keydown", (event) => {
  const direction = { j: 1, k: -1 }[event.key];
  if (!direction || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea")) return;
  press(direction);
});

byId("selected").addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const link = event.target.closest("a, summary");
  if (!link && getSelection().isCollapsed) return;
  // Whoever opens or selects something is reading this step.
  setFollows(false);
  if (link?.rel) {
    event.preventDefault();
    press(link.rel === "next" ? 1 : -1);
  } else if (link?.dataset.opens) {
    // The server lays the step out anew, since it may have grown.
    event.preventDefault();
    events = link.dataset.opens;
    queue(refresh);
  } else if (!byId("selected").querySelector(".gap")) {
    // What is being read must not drop into a gap as the step grows.
    events = "all";
  }
});

byId("follow").addEventListener("click", () => {
  setFollows(true);
  queue(refresh);
});

if (navigator.clipboard) {
  byId("copy").hidden = false;
  byId("evidence").hidden = true;
  byId("copy").addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(await get(byId("evidence").href));
      say("Copied.");
    } catch {
      byId("evidence").hidden = false;
      say("Could not copy. Open the evidence instead.");
    }
  });
}

// When the run began, by this page's clock. The server's may be set differently.
let began = 0;

function setClock() {
  began = performance.now() - 1000 * (byId("clock")?.dataset.seconds ?? 0);
  tick();
}

function tick() {
  if (!run.version || !byId("clock") || byId("said").textContent === LOST) return;
  const seconds = Math.floor((performance.now() - began) / 1000);
  const padded = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  byId("clock").textContent = `${Math.floor(seconds / 3600)}:${padded(seconds / 60)}:${padded(seconds)}`;
}

async function poll() {
  const asked = performance.now();
  if (!document.hidden) {
    await queue(async () => run.version && (await get(`${run.address}/version`)) !== run.version && refresh());
  }
  // A long run is slow to check, and the agent needs the machine more than its watcher does.
  if (run.version) setTimeout(poll, Math.max(POLL_MS, 3 * (performance.now() - asked)));
}

centreOutline();
if (run.version) {
  new ResizeObserver(() => {
    document.documentElement.style.setProperty("--head", `${byId("run").offsetHeight}px`);
  }).observe(byId("run"));
  setFollows(follows);
  setClock();
  setInterval(tick, 250);
  poll();
}
