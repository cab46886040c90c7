// The instrument's controls. A request names the log, the job and the cell that were on the screen.

import { $, all, fill, on, post, say, showOnly, today } from "./api.js";
import { look, refresh, toJob } from "./view.js";

const DOUBLE_PRESS_MS = 400;
let shown = {}; // the state on the screen
let sending = false;
let askedAt = 0;
/** The latest request, until the instrument has taken it up. */
export let asked = "";

function enable() {
  const busy = sending || asked || Date.now() - askedAt < DOUBLE_PRESS_MS;
  for (const control of all(".asks")) control.disabled = !shown.instrument || Boolean(busy || shown.instrument.task);
}

export function showInstrument(state, before) {
  shown = state;
  const { instrument, job, refusal } = state;
  if (refusal) say(refusal, 10);
  if (!instrument || instrument.taken >= asked) asked = "";
  const inHand = job && instrument?.job === job.id;
  const idle = instrument && !instrument.task;
  const ours = job && instrument && !job.from_files && job.simulated === instrument.simulated;
  const canMove = job?.grid && (inHand || (ours && instrument.job === null));
  showOnly({
    "#instrument": instrument ?? (!$("#instrument").hidden && state.silent),
    "#cancel": instrument?.task?.total,
    "#first-reference": idle && !instrument.judge,
    "#show-running": idle && instrument.job !== null && !inHand,
    "#new": idle && instrument.judge && instrument.job === null,
    "#back": canMove,
    "#redo": canMove && state.spotIsOnMap,
    "#skip": inHand && job.grid,
    "#end": inHand,
    "#resume": ours && !inHand && !(job.ended && state.complete),
  });
  enable();
  if (!instrument) return;
  const names = instrument.judges.map((name) => [name, name]);
  fill($("#judges"), instrument.judge ? names : [["", "None"], ...names], instrument.judge);
  // The next job is most often the same inspection of another part. A default yields to what was typed.
  if (job && (job.id !== before.job?.id || !before.instrument)) {
    const { width_mm: width, height_mm: height, pitch_mm: pitch } = job.grid ?? {};
    const same = { inspector: job.inspector, procedure: job.procedure, width, height, pitch };
    for (const [name, value] of Object.entries(same)) $("#start_job").elements[name].defaultValue = value ?? "";
  }
}

export async function ask(action, data = {}) {
  if (sending) return;
  const { job, position } = shown.instrument;
  sending = true;
  enable();
  try {
    ({ asked } = await post(`/logs/${shown.log}/requests`, { action, job, position, ...data }));
    scrollTo(0, 0);
    if (action !== "cancel") look({ follow: null });
  } finally {
    [sending, askedAt] = [false, Date.now()];
    refresh();
  }
}

const leaves = () => !shown.instrument.position || confirm("Leave the unfinished scan? It can be resumed.");
const fieldsOf = (form) => Object.fromEntries(new FormData(form));

on("#back", "click", () => ask("back", { job: shown.job.id }));
on("#skip", "click", () => ask("skip"));
on("#check", "click", () => ask("check"));
on("#cancel", "click", () => ask("cancel"));
on("#first-reference", "click", () => ask("reference"));
on("#end", "click", () => confirm("End this job?") && ask("end_job"));
on("#resume", "click", () => leaves() && ask("resume_job", { target: shown.job.id }));
on("#show-running", "click", () => look({ ...toJob(shown.instrument.job), follow: null }));
on("#judges", "change", ({ target }) => {
  const name = target.value;
  target.value = shown.instrument.judge; // until the instrument says otherwise
  return ask("use_judge", { name });
});
on("#new", "click", () => {
  $("#start_job").parentElement.open = true;
  $("#start_job").elements.part.focus();
});
on("#start_job", "submit", async ({ target: form }) => {
  const { width, height, pitch, ...details } = fieldsOf(form);
  const sizes = [width, height, pitch];
  if (sizes.some(Boolean) && !sizes.every(Boolean)) throw new Error("A grid needs a width, a height and a pitch.");
  if (!leaves()) return;
  await ask("start_job", { ...details, date: today(), grid: width ? sizes.map(Number) : null });
  form.elements.serial.value = "";
  form.parentElement.open = false;
});
for (const action of ["reference", "test_reference", "teach", "record"]) {
  on(`#${action}`, "submit", ({ target }) => ask(action, fieldsOf(target)));
}
