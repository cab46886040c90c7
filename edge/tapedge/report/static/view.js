// What the inspector is looking at: the server's `Selection`. It lives in the address, so a reload keeps it.

export const view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const NO_SPOT = { tap: null, x: null, y: null };

/** Change the view; null takes a key away. */
export function setView(changes) {
  const before = JSON.stringify(view);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === "") delete view[name];
    else view[name] = String(value);
  }
  if (JSON.stringify(view) !== before) history.replaceState(null, "", `#${new URLSearchParams(view)}`);
}

export const refresh = () => dispatchEvent(new Event("refresh"));

/** Change the view, and fetch what it shows at once. */
export function look(changes) {
  setView(changes);
  refresh();
}

/** The changes that turn to a job, with nothing of it selected. */
export const toJob = (job) => ({ job, ...NO_SPOT, filter: null, search: null, page: null });
