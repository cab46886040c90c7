// Asks the server what the view shows, again and again, and draws it. The page itself infers nothing.

import { $, all, fill, get, on, post, say, showOnly, today } from "./api.js";
import { asked, showInstrument } from "./instrument.js";
import { mark, showMap } from "./map.js";
import { showList, showSpot, spotIsOnMap } from "./spot.js";
import { look, setView, toJob, view } from "./view.js";

const POLL_MS = 250;
const STALE_MS = 3000;
const DETAILS = ["part", "serial", "inspector", "procedure", "date"];
const VERDICTS = ["pass", "match", "unsure", "defect"];
const SILENT = ["fault", "Not answering", "The instrument has stopped reporting. Do not trust its lights."];
const SLOW = ["fault", "Slow link", "The page is some seconds behind. Go by the instrument's lights."];

let state = {};
let jobs = [];
let complete = false; // the map has no cell left to tap
let heard = Date.now();
let turn = 0;
let timer;

function showBanner(banner) {
  showOnly({ "#banner": banner });
  if (!banner) return;
  const [colour, word, detail] = banner;
  $("#banner").className = `${colour} ${word.length > 9 ? "long" : ""}`;
  for (const [part, text] of [[$("#banner strong"), word], [$("#banner span"), detail]]) {
    if (part.textContent !== text) part.textContent = text;
  }
}

const PARTS = {
  jobs: (listed) => (jobs = listed),
  result: (html) => ($("#result").innerHTML = html),
  findings: (html) => ($("#findings").innerHTML = html),
  limits: (html) => ($("#limits").innerHTML = html),
  list: showList,
  map(map) {
    complete = Boolean(map?.complete);
    showOnly({ "#chart, #downloads [data-kind=png]": map, "#layer": map?.scored });
    showMap(map?.html ?? "", map?.lattice);
  },
  spot: (spot) => showSpot(spot, state.log, state.job.id),
};

function showJob({ log, job, instrument }, before) {
  const live = job && instrument?.job === job.id;
  $("#link").textContent = live ? "● Live" : "Not live";
  document.body.className = live ? "live" : "";
  const named = jobs.map(([id, name, ended]) => [id, `Job ${id}${name && `: ${name}`}${ended ? "" : " (open)"}`]);
  fill($("#jobs"), named.length ? named : [["", "No job yet"]], job?.id ?? "");
  showOnly({ "#job, #items": job, "#simulated": job ? job.simulated : instrument?.simulated });
  if (!job) return;
  const next = live ? instrument.position : null;
  mark({ next });
  $("#next").textContent = next ? `Next, mm: ${next.join(",\u00a0")}` : "Map";
  $("#layer").textContent = view.layer === "score" ? "Show verdicts" : "Show scores";
  if (job.id !== before?.id) $("#search").value = view.search ?? "";
  // A field is written only when the log changes it, so typing is never overwritten.
  for (const name of DETAILS) {
    if (job.id !== before?.id || job[name] !== before[name]) $("#details").elements[name].value = job[name];
  }
  for (const link of all("#downloads a")) link.href = `/logs/${log}/jobs/${job.id}/report.${link.dataset.kind}`;
  if (live && !job.date) post(`/logs/${log}/jobs/${job.id}`, { date: today() }).catch((error) => say(error.message));
}

function show(fresh) {
  if (view.log && view.log !== fresh.log) {
    // Nothing on the screen belongs to this log.
    history.replaceState(null, "", location.pathname);
    document.body.hidden = true;
    return location.reload();
  }
  const before = state;
  state = fresh;
  setView({ log: state.log, ...(state.job && String(state.job.id) !== view.job && toJob(state.job.id)) });
  for (const [name, draw] of Object.entries(PARTS)) if (name in state.parts) draw(state.parts[name]);
  $("#review").inert = false;
  showBanner(state.silent ? SILENT : state.banner);
  showJob(state, before.job);
  showInstrument({ ...state, complete, spotIsOnMap: spotIsOnMap() }, before);
}

/** A verdict that may be out of date must not stay on the screen. */
function showLost(reason) {
  showBanner(["fault", "No connection", reason]);
  $("#link").textContent = "Offline";
  document.body.classList.add("lost");
  mark({ next: null });
  showInstrument({ ...state, instrument: null, refusal: "", silent: true }, state);
}

async function poll() {
  clearTimeout(timer);
  const [mine, sent] = [++turn, Date.now()];
  try {
    const fresh = await get("/state", { ...view, seen: state.stamps ?? "", asked });
    if (mine !== turn) return;
    heard = Date.now();
    // A verdict that took this long to come may be that of an earlier tap.
    const late = heard - sent > STALE_MS && VERDICTS.includes(fresh.banner?.[0]);
    show(late ? { ...fresh, banner: SLOW } : fresh);
  } catch (error) {
    if (mine === turn) showLost(error.message);
  }
  if (mine === turn) timer = setTimeout(poll, POLL_MS);
}

on("#jobs", "change", ({ target }) => {
  const job = Number(target.value);
  look({ ...toJob(job), follow: job === state.instrument?.job ? null : false });
});
on("#layer", "click", () => look({ layer: view.layer === "score" ? null : "score" }));
on("#details", "submit", async ({ target }) => {
  await post(`/logs/${state.log}/jobs/${state.job.id}`, Object.fromEntries(new FormData(target)));
  say("Saved.");
});

const watch = () => state.instrument && Date.now() - heard > STALE_MS && showLost("The page is waiting for an answer.");
setInterval(watch, 250);
document.addEventListener("visibilitychange", watch);
addEventListener("refresh", poll);
poll();
