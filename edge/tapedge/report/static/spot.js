// The selected spot and the list of spots: plots and sounds, and the inspector's notes and overrules.

import { $, all, fill, on, post, say, showOnly } from "./api.js";
import { ask } from "./instrument.js";
import { mark, onSelect } from "./map.js";
import { look, NO_SPOT, refresh } from "./view.js";

const NEW_CLASS = "\n"; // no class has this name
const FIELDS = Object.fromEntries(all("#review [name]").map((field) => [field.name, field]));
let spot = null; // the one on the screen, with its log and its job
let reveal = false;

// What is typed belongs to one spot, and is kept for it through a reload or a lost connection.
const draftOf = (key) => ({ text: "", label: "", new_label: "", ...JSON.parse(sessionStorage.getItem(key)) });
const keepDraft = (key, draft) => sessionStorage.setItem(key, JSON.stringify(draft));

function showDraft() {
  const draft = draftOf(spot.key);
  for (const [name, field] of Object.entries(FIELDS)) if (field.value !== draft[name]) field.value = draft[name];
  showOnly({ "#new-class": spot.reviewable && draft.label === NEW_CLASS });
}

export function showSpot(part, log, job) {
  spot = part && { ...part, log, job, key: JSON.stringify([log, job, part.on_map ? part.position : part.tap]) };
  showOnly({ "#spot": spot });
  mark({ selected: spot?.on_map ? spot.position : null });
  markListed();
  if (!spot) return;
  $("#spot-details").innerHTML = spot.html;
  showOnly({
    "#play": spot.audible,
    "#play-good": spot.has_good,
    "#nudges": spot.on_map,
    ".judged": spot.reviewable,
    "#review .aside": spot.reviewable && spot.unjudged,
  });
  [$("#previous").disabled, $("#following").disabled] = [!spot.previous, !spot.next];
  const classes = spot.classes.map((name) => [name, name]);
  fill(FIELDS.label, [["", "As it is"], ...classes, [NEW_CLASS, "New class…"]], "");
  showDraft();
  if (reveal) $(reveal).scrollIntoView({ block: reveal === "#spot" ? "start" : "nearest" });
  reveal = false;
}

export const spotIsOnMap = () => spot?.on_map;

export function showList({ html, filters }) {
  $("#list").innerHTML = html;
  fill($("#filter"), filters.options, filters.chosen);
  markListed();
}

function markListed() {
  for (const row of all("#list [data-tap]")) row.ariaCurrent = String(Number(row.dataset.tap) === spot?.tap);
}

function select(which, shown = false) {
  reveal = shown;
  $("#review").inert = true; // until the spot has come, so that nothing is said of the one before
  if (shown && spot && Number(which.tap) === spot.tap) $(shown).scrollIntoView();
  look({ ...NO_SPOT, ...which });
}

/** Save a note, or with a verdict an overrule, on the spot that is shown now, however long that takes. */
async function save(verdict) {
  const { key, log, job, tap, position } = spot;
  const sent = draftOf(key);
  const path = `/logs/${log}/jobs/${job}`;
  const new_class = sent.label === NEW_CLASS;
  const label = new_class ? sent.new_label.trim() : sent.label;
  if (verdict && new_class && !label) throw new Error("Name the new class.");
  let saved = ["text"];
  if (verdict) {
    const named = await post(`${path}/overrules`, { tap, verdict, label, new_class, text: sent.text });
    if (named.label) saved = Object.keys(FIELDS);
    const what = verdict === "aside" ? "aside" : `to ${verdict}${named.label ? ` (${named.label})` : ""}`;
    say(`Number ${tap} is set ${what}.${new_class && named.label === label ? " That is a new class." : ""}`);
  } else {
    await post(`${path}/notes`, { tap, position, text: sent.text });
    say(`Note added.${label ? " The class is saved by Set pass or Set defect." : ""}`);
  }
  const draft = draftOf(key);
  for (const name of saved) if (draft[name] === sent[name]) draft[name] = "";
  keepDraft(key, draft);
  if (spot) showDraft();
  refresh();
}

const play = (path) => new Audio(`/logs/${spot.log}/taps/${spot.tap}${path}.wav`).play();

onSelect(([x, y]) => select({ x, y }, !spot && "#spot-details h2"));
on("#findings", "click", ({ target }) => target.matches("button") && select({ ...target.dataset }, "#spot"));
on("#list", "click", ({ target }) => {
  const { tap, page } = target.closest("button")?.dataset ?? {};
  if (tap) select({ tap }, "#spot");
  if (page) look({ page });
});
on("#filter", "change", ({ target }) => look({ filter: target.value, page: null }));
on("#search", "input", ({ target }) => look({ search: target.value, page: null }));
on("#previous", "click", () => select({ tap: spot.previous }));
on("#following", "click", () => select({ tap: spot.next }));
on("#play", "click", () => play(""));
on("#play-good", "click", () => play("/good"));
on("#redo", "click", () => ask("redo", { job: spot.job, position: spot.position }));
on("#review", "input", () => {
  keepDraft(spot.key, Object.fromEntries(Object.entries(FIELDS).map(([name, field]) => [name, field.value])));
  showDraft();
});
on("#review", "click", ({ target }) => target.matches("button") && save(target.value));
on("#review [name=text]", "keydown", ({ key }) => key === "Enter" && save(""));
