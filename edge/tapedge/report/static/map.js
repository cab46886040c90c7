// The map that the server draws: zoom, the marks on it, and which cell a finger means.

import { $, on } from "./api.js";

const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const marks = { next: null, selected: null };
let lattice = null;
let zoom = 1;

const cellAt = ([x, y]) => [
  Math.floor((x - lattice.left_mm) / lattice.pitch_x_mm),
  Math.floor((y - lattice.top_mm) / lattice.pitch_y_mm),
];
const round = (mm) => Math.round(mm * 1e6) / 1e6;
/** The map's width and height in cells. The last column and row may be narrow. */
const extent = () => [
  lattice.columns - lattice.trim_x_mm / lattice.pitch_x_mm,
  lattice.rows - lattice.trim_y_mm / lattice.pitch_y_mm,
];
const middleOf = (cell) => cell.map((index, axis) => (index + Math.min(index + 1, extent()[axis])) / 2);

/** The middle of a cell, or null for one off the map. */
function centre(column, row) {
  if (!(column >= 0 && column < lattice.columns && row >= 0 && row < lattice.rows)) return null;
  const [x, y] = middleOf([column, row]);
  return [round(lattice.left_mm + x * lattice.pitch_x_mm), round(lattice.top_mm + y * lattice.pitch_y_mm)];
}

/** `html` comes from the server's templates, which escape all that users typed. */
export function showMap(html, newLattice) {
  const fresh = Object.assign(document.createElement("div"), { innerHTML: html });
  const [kept, replaced] = [$(".viewport"), fresh.querySelector(".viewport")];
  if (kept && replaced && JSON.stringify(lattice) === JSON.stringify(newLattice)) {
    // The drawing's frame stays, so that new taps interrupt neither a scroll nor a touch.
    const [frame, drawn] = [kept, replaced].map((viewport) => viewport.querySelector("svg"));
    frame.replaceChildren(...drawn.childNodes);
    frame.setAttribute("aria-label", drawn.getAttribute("aria-label"));
    while (kept.nextSibling) kept.nextSibling.remove();
    replaced.remove();
    kept.after(...fresh.childNodes);
  } else {
    $("#map").replaceChildren(...fresh.childNodes);
  }
  lattice = newLattice;
  mark({});
}

/** Move the mark of the `next` or the `selected` cell to a position, or with null take it away. */
export function mark(changes) {
  Object.assign(marks, changes);
  $(".marker")?.remove();
  if (!lattice) return;
  const frame = $(".map svg");
  const least = (14 * extent()[0]) / (frame.getBoundingClientRect().width || Infinity); // cells in 14 px
  const boxes = Object.entries(marks).flatMap(([name, position]) => {
    if (!position) return [];
    const cell = cellAt(position);
    const [width, height] = middleOf(cell).map((middle, axis) => Math.max(2 * (middle - cell[axis]), least));
    const [x, y] = middleOf(cell).map((middle, axis) => middle - [width, height][axis] / 2);
    return ["halo", name].map((kind) => `<rect class="${kind}" x="${x}" y="${y}" width="${width}" height="${height}"/>`);
  });
  const view = `viewBox="0 0 ${extent().join(" ")}" preserveAspectRatio="none" overflow="visible"`;
  frame.insertAdjacentHTML("beforeend", `<svg class="marker" ${view}>${boxes.join("")}</svg>`);
}

function zoomBy(factor) {
  const view = $(".viewport");
  const middle = [
    (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth,
    (view.scrollTop + view.clientHeight / 2) / view.scrollHeight,
  ];
  zoom = Math.min(Math.max(zoom * factor, 1), 32);
  $("#map").style.setProperty("--zoom", zoom);
  mark({});
  const cell = marks.selected ?? marks.next;
  const [x, y] = cell ? [cellAt(cell)[0] / lattice.columns, cellAt(cell)[1] / lattice.rows] : middle;
  view.scrollTo(x * view.scrollWidth - view.clientWidth / 2, y * view.scrollHeight - view.clientHeight / 2);
}

/** Call `select(position)` whenever the inspector picks a cell. */
export function onSelect(select) {
  const pick = (position) => position && select(position);
  const step = (key) => {
    const [column, row] = marks.selected ? cellAt(marks.selected) : [-STEPS[key][0], -STEPS[key][1]];
    return pick(centre(column + STEPS[key][0], row + STEPS[key][1]));
  };
  on("#map", "click", (event) => {
    if (!lattice || !event.target.closest(".map")) return null;
    const box = $(".map svg").getBoundingClientRect();
    const column = Math.floor(((event.clientX - box.left) / box.width) * extent()[0]);
    return pick(centre(column, Math.floor(((event.clientY - box.top) / box.height) * extent()[1])));
  });
  on("#map", "keydown", (event) => {
    if (!lattice || !(event.key in STEPS)) return null;
    event.preventDefault();
    return step(event.key);
  });
  on("#nudges", "click", (event) => event.target.dataset.key && step(event.target.dataset.key));
  on("#zoom-in", "click", () => zoomBy(2));
  on("#zoom-out", "click", () => zoomBy(0.5));
}
