// The console pane. It follows whichever turn is running, unless the reader has chosen an earlier one.

import { busy, fetchPart } from "./api.js";
import { all, find, followingEnds, parse, scrollToEnd, swap } from "./dom.js";

const RETRY_MS = 2000;
let chosen = false;
/** Changes wait for a turn that is being fetched, so that none falls between the fetch and the stream. */
let queue = Promise.resolve();

/** @param {() => unknown} change */
function inOrder(change) {
  queue = queue.then(change).then(() => {}, reportError);
}

/** @type {() => string | undefined} */
const shownTurn = () => find("#console > header")?.dataset.dispatch;

/** Puts each tool's result with its call. */
export function pairResults() {
  for (const result of all("#entries > [data-result]")) {
    find(`[data-call="${CSS.escape(result.dataset.result ?? "")}"]`)?.append(result);
  }
}

let lastNumber = -1;

export function settleConsole() {
  lastNumber = Number(all("#entries > [data-number]").at(-1)?.dataset.number ?? -1);
  pairResults();
  all("#console .scroller").forEach(scrollToEnd);
}

/** @param {string} id */
async function load(id) {
  const parts = parse(await fetchPart(`/parts/turns/${id}`));
  find("#console")?.replaceChildren(...all("#setup"), ...parts);
  settleConsole();
}

/** @param {string} id */
export function chooseTurn(id) {
  chosen = id !== all(".progress:not([data-phase='Queued'])").at(-1)?.dataset.dispatch && !find(`#progress-${id}[data-phase='Queued']`);
  all("#console").forEach((pane) => inOrder(() => busy(pane, () => load(id))));
}

/** For when the reader has just asked for something. */
export function followTurns() {
  chosen = false;
}

/** @param {HTMLElement} head */
export function turnChanged(head) {
  const { dispatch = "", phase } = head.dataset;
  inOrder(async () => {
    const idle = !find("#console > header:is([data-phase='Running'], [data-phase='Queued'])");
    if (dispatch === shownTurn()) {
      swap(head);
    } else if (!chosen && (phase === "Running" || idle)) {
      await load(dispatch).catch(() => setTimeout(() => turnChanged(head), RETRY_MS));
    }
  });
}

/** @param {HTMLElement} entry */
export function addEntry(entry) {
  inOrder(() => {
    const number = Number(entry.dataset.number);
    if (entry.dataset.dispatch !== shownTurn() || number <= lastNumber) return;
    lastNumber = number;
    followingEnds(() => {
      if (entry.matches(".said")) all("#entries > .delta").forEach((piece) => piece.remove());
      find("#entries")?.append(entry);
      pairResults();
    });
  });
}
