// The console pane. It follows whichever turn is running, unless the reader has chosen an earlier one.

import { busy, fetchPart } from "./api.js";
import { all, find, keepScrolledToEnd, parse, scrollToEnd, swap } from "./dom.js";

const RETRY_MS = 2000;
/** True if the reader has chosen an earlier turn, so that the console must not switch to the running one. */
let pinned = false;
/** Updates wait here while a turn is being fetched, so that none is lost between the fetch and the event stream. */
let queue = Promise.resolve();

/** @param {() => unknown} change */
function enqueue(change) {
  queue = queue.then(change).then(() => {}, reportError);
}

/** @type {() => string | undefined} */
const shownTurn = () => find("#console > header")?.dataset.dispatch;

/** Moves each tool result into the element of its tool call. */
export function pairResults() {
  for (const result of all("#entries > [data-result]")) {
    find(`[data-call="${CSS.escape(result.dataset.result ?? "")}"]`)?.append(result);
  }
}

let lastNumber = -1;

export function initConsole() {
  lastNumber = Number(all("#entries > [data-number]").at(-1)?.dataset.number ?? -1);
  pairResults();
  all("#console .scroller").forEach(scrollToEnd);
}

/** @param {string} id */
async function load(id) {
  const parts = parse(await fetchPart(`/parts/turns/${id}`));
  find("#console")?.replaceChildren(...all("#setup"), ...parts);
  initConsole();
}

/** @param {string} id */
export function chooseTurn(id) {
  pinned = id !== all(".progress:not([data-phase='Queued'])").at(-1)?.dataset.dispatch && !find(`#progress-${id}[data-phase='Queued']`);
  all("#console").forEach((pane) => enqueue(() => busy(pane, () => load(id))));
}

/** Makes the console follow the running turn again. Called when the reader has just sent a request. */
export function followTurns() {
  pinned = false;
}

/** @param {HTMLElement} head */
export function turnChanged(head) {
  const { dispatch = "", phase } = head.dataset;
  enqueue(async () => {
    const idle = !find("#console > header:is([data-phase='Running'], [data-phase='Queued'])");
    if (dispatch === shownTurn()) {
      swap(head);
    } else if (!pinned && (phase === "Running" || idle)) {
      await load(dispatch).catch(() => setTimeout(() => turnChanged(head), RETRY_MS));
    }
  });
}

/** @param {HTMLElement} entry */
export function addEntry(entry) {
  enqueue(() => {
    const number = Number(entry.dataset.number);
    if (entry.dataset.dispatch !== shownTurn() || number <= lastNumber) return;
    lastNumber = number;
    keepScrolledToEnd(() => {
      if (entry.matches(".said")) all("#entries > .delta").forEach((piece) => piece.remove());
      find("#entries")?.append(entry);
      pairResults();
    });
  });
}
