// Talking to the server, and telling the inspector how that went.

export const $ = (selector) => document.querySelector(selector);
export const all = (selector) => [...document.querySelectorAll(selector)];

async function call(path, options) {
  let response;
  try {
    response = await fetch(path, { signal: AbortSignal.timeout(15000), ...options });
  } catch {
    throw new Error("No answer. Is the instrument on, and this device on its network?");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const get = (path, query) => call(`${path}?${new URLSearchParams(query)}`);

let posted = Promise.resolve();
/** One at a time, so that a slow link cannot reorder them. */
export function post(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const send = () => call(path, options);
  return (posted = posted.then(send, send));
}

let fading;
export function say(text, seconds = 5) {
  Object.assign($("#message"), { textContent: text, hidden: false });
  clearTimeout(fading);
  fading = setTimeout(() => ($("#message").hidden = true), 1000 * seconds);
}

/** Handle an event, and show whatever goes wrong. */
export function on(selector, type, handler) {
  $(selector).addEventListener(type, async (event) => {
    if (type === "submit") event.preventDefault();
    try {
      await handler(event);
    } catch (error) {
      say(error.message, 10);
    }
  });
}

/** Give a list these [value, text] options and this value. An unchanged list is left alone: it may be open. */
export function fill(list, options, value) {
  const key = JSON.stringify([options, value]);
  if (list.dataset.key === key) return;
  list.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  Object.assign(list, { value }).dataset.key = key;
}

/** Show the elements whose selectors have a true value, and hide the others. */
export function showOnly(wanted) {
  for (const [selector, shown] of Object.entries(wanted)) for (const each of all(selector)) each.hidden = !shown;
}

/** The phone's own date. The instrument has no clock. */
export const today = () => new Date(Date.now() - new Date().getTimezoneOffset() * 60000).toISOString().slice(0, 10);
