// Follows the log, and passes the inspector's requests on to the instrument.

import { $, fill, get, on, post, say } from "./api.js";
import { mark, showMap } from "./map.js";
import { setJob } from "./spot.js";

const POLL_MS = 250;
const STALE_MS = 3000;
const DETAILS = ["part", "serial", "inspector", "procedure", "date"];

let state = {};
let asked = ""; // the latest request, which the instrument may yet answer
let judges = [];
let heard = performance.now();

/** The phone's own date. The instrument has no clock. */
const today = () => new Date(Date.now() - new Date().getTimezoneOffset() * 60000).toISOString().slice(0, 10);

function showBanner([colour, word, detail]) {
  $("#banner").className = `${colour} ${word.length > 9 ? "long" : ""}`;
  for (const [part, text] of [[$("#banner strong"), word], [$("#banner span"), detail]]) {
    if (part.textContent !== text) part.textContent = text;
  }
}

function showInstrument({ instrument, job, live }) {
  $("#link").textContent = instrument ? "● Live" : "Log";
  $("#instrument").hidden = !instrument;
  $("#new").hidden = !instrument || instrument.job !== null;
  if (!instrument) return;
  fill($("#judges"), [...new Set([instrument.judge, ...judges])].map((name) => [name, name]));
  if (document.activeElement !== $("#judges")) $("#judges").value = instrument.judge;
  if (live && !job.date) post(`/jobs/${job.id}`, { date: today() }).catch((error) => say(error.message));
}

function showJob({ job, live, next, map, findings, lattice }, before) {
  $("#chart").hidden = $("#job").hidden = !job;
  if (!job) return;
  setJob(job.id);
  $("#simulated").hidden = !job.simulated;
  if (map !== undefined) {
    showMap(map, lattice);
    const list = $("#findings");
    if (list.dataset.html !== findings) list.innerHTML = findings.trim();
    list.dataset.html = findings;
    $("#downloads [data-kind=png]").hidden = !lattice;
    $("#find").hidden = Boolean(lattice);
  }
  mark({ next });
  const scanning = live && job.grid;
  $("#next").textContent = next ? `Next, mm: ${next.join(",\u00a0")}` : scanning ? "Scan complete" : "Overview";
  $("#back").hidden = $("#skip").hidden = !scanning;
  $("#end").hidden = !live;
  // A field is written only when the log changes it, so typing is never overwritten.
  for (const name of DETAILS) {
    if (job.id !== before?.id || job[name] !== before[name]) $("#details").elements[name].value = job[name];
  }
  // The next job is most often the same inspection of another part. A default yields to what was typed.
  if (job.id !== before?.id) {
    const { width_mm: width, height_mm: height, pitch_mm: pitch } = job.grid ?? {};
    const same = { inspector: job.inspector, procedure: job.procedure, width, height, pitch };
    for (const [name, value] of Object.entries(same)) $("#start").elements[name].defaultValue = value ?? "";
  }
  for (const link of $("#downloads").children) link.href = `/jobs/${job.id}/report.${link.dataset.kind}`;
}

function show(fresh) {
  const before = state.job;
  state = { banner: state.banner, ...fresh };
  const named = state.jobs.map(([id, name]) => [id, `Job ${id}${name && `: ${name}`}`]);
  const chosen = $("#jobs").value;
  const latest = named.find(([id]) => id === state.job?.id && !chosen)?.[1];
  fill($("#jobs"), [["", latest ? `${latest} (latest)` : "Latest job"], ...named]);
  if ($("#jobs").value !== chosen) $("#jobs").value = chosen;
  const { fault } = state.instrument ?? {};
  showBanner(fault ? ["fault", "Fault", fault] : (state.banner ?? ["untapped", "No job", "The log has none yet."]));
  showJob(state, before);
  showInstrument(state);
  if (state.answer) {
    say(state.answer);
    asked = "";
  }
}

function showLost(reason) {
  showBanner(["fault", "No connection", reason]);
  $("#link").textContent = "Offline";
  mark({ next: null });
}

async function poll() {
  try {
    show(await get("/state", { job: $("#jobs").value, seen: state.revision ?? "", asked }));
    heard = performance.now();
  } catch (error) {
    showLost(error instanceof TypeError ? "Is the instrument on, and this device on its network?" : error.message);
  }
  setTimeout(poll, POLL_MS);
}

async function ask(action, data = {}) {
  ({ asked } = await post("/requests", { action, ...data }));
}

on("#back", "click", () => ask("back"));
on("#skip", "click", () => ask("skip"));
on("#new", "click", () => $("#start").elements.part.focus());
on("#check", "click", async () => {
  await ask("check");
  say("Tap a known good spot until the instrument signals the result.");
});
on("#end", "click", () => confirm("End this job?") && ask("end_job"));
on("#judges", "change", ({ target }) => (target.blur(), ask("use_judge", { name: target.value })));
on("#details", "submit", async ({ target }) => {
  await post(`/jobs/${state.job.id}`, Object.fromEntries(new FormData(target)));
  say("Saved.");
});
on("#start", "submit", async ({ target }) => {
  const { width, height, pitch, ...details } = Object.fromEntries(new FormData(target));
  const sizes = [width, height, pitch];
  if (sizes.some(Boolean) && !sizes.every(Boolean)) throw new Error("A grid needs a width, a height and a pitch.");
  if (state.instrument.position && !confirm("End the unfinished scan and start a new job?")) return;
  await ask("start_job", { ...details, date: details.date || today(), grid: width ? sizes.map(Number) : null });
  $("#jobs").value = target.elements.serial.value = "";
  scrollTo(0, 0);
});

// A verdict that may be out of date must not stay on the screen.
setInterval(() => state.live && performance.now() - heard > STALE_MS && showLost("The instrument is not answering."), 500);
$("#start").elements.date.value = today();
get("/judges").then((names) => (judges = names), (error) => say(error.message));
poll();
