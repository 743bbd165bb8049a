// DOM helpers: finding elements, and inserting the HTML fragments that the server renders.

/** @type {(selector: string, within?: ParentNode) => HTMLElement[]} */
export const all = (selector, within = document) => [...within.querySelectorAll(selector)].filter((found) => found instanceof HTMLElement);

/** @type {(selector: string, within?: ParentNode) => HTMLElement | null} */
export const find = (selector, within = document) => within.querySelector(selector);

/**
 * Adds a delegated event handler, which also covers matching elements that are added later.
 * @param {string} type
 * @param {string} selector
 * @param {(target: HTMLElement, event: Event) => unknown} handle
 */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target instanceof Element && event.target.closest(selector);
    if (target instanceof HTMLElement) handle(target, event);
  });
}

/** @param {ParentNode} within */
export function localiseTimes(within) {
  const now = new Date();
  for (const time of within.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const today = at.toDateString() === now.toDateString();
    time.textContent = at.toLocaleString([], today ? { timeStyle: "short" } : { dateStyle: "medium", timeStyle: "short" });
    time.title = at.toLocaleString();
  }
}

/**
 * @param {string} html HTML from the server, which has already escaped or sanitised everything in it.
 * @returns {HTMLElement[]}
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const parts = document.importNode(template.content, true);
  localiseTimes(parts);
  return [...parts.children].filter((part) => part instanceof HTMLElement);
}

/**
 * Replaces the element that has the same id, if there is one. Keeps its focus, scroll position and open `<details>`.
 * @param {HTMLElement} fresh
 */
export function swap(fresh) {
  const stale = document.getElementById(fresh.id);
  if (!stale || stale.isEqualNode(fresh)) return;
  const controls = "a, button, summary";
  const focused = all(controls, stale).findIndex((control) => control === document.activeElement);
  const open = all("details[open]", stale).map((details) => details.id);
  const { scrollTop } = stale;
  stale.replaceWith(fresh);
  fresh.scrollTop = scrollTop;
  for (const id of open) document.getElementById(id)?.setAttribute("open", "");
  all(controls, fresh)[focused]?.focus({ preventScroll: true });
}

/** @type {(scroller: HTMLElement) => boolean} */
export const isAtEnd = (scroller) => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;

/** @param {HTMLElement} scroller */
export function scrollToEnd(scroller) {
  scroller.scrollTop = scroller.scrollHeight;
}

/**
 * Runs `change`, then scrolls back to the bottom every pane that was at the bottom before.
 * @param {() => void} change
 */
export function keepScrolledToEnd(change) {
  const following = all(".scroller").filter(isAtEnd);
  change();
  following.forEach(scrollToEnd);
}
