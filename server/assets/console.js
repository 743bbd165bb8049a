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

/** @type {(id?: string) => HTMLElement | null} */
const callOf = (id = "") => find(`[data-call="${CSS.escape(id)}"]`);

/** Moves each result and each subagent's call under its own call, and the latest task list and context to the footer. */
export function arrangeEntries() {
  for (const call of all("#entries > [data-parent]")) callOf(call.dataset.parent)?.append(call);
  for (const result of all("#entries > [data-result]")) callOf(result.dataset.result)?.append(result);
  for (const kind of [".tasks", ".context"]) {
    const entries = all(`#console ${kind}`).sort((one, other) => Number(one.dataset.number) - Number(other.dataset.number));
    const latest = entries.pop();
    for (const entry of entries) entry.hidden = true;
    if (latest && latest.parentElement?.id !== "status") find("#status")?.append(latest);
  }
}

/** Shows how long each call without a result has been running. */
function showElapsed() {
  const isRunning = find("#console > header[data-phase='Running']") !== null;
  for (const call of all("#entries .call")) {
    const seconds = Math.floor((Date.now() - Date.parse(call.dataset.at ?? "")) / 1000);
    const isPending = isRunning && seconds > 0 && !find(":scope > .result", call);
    const shown = isPending ? `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}` : "";
    const label = find(".elapsed", call);
    if (label && label.textContent !== shown) label.textContent = shown;
  }
}
setInterval(showElapsed, 1000);

let lastNumber = -1;

export function initConsole() {
  lastNumber = Number(all("#entries > [data-number]").at(-1)?.dataset.number ?? -1);
  arrangeEntries();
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

/** Fetches the shown turn again, since removing a reply also takes it out of the console. */
export function reloadConsole() {
  const id = shownTurn();
  if (id) enqueue(() => load(id));
}

/** Makes the console follow the running turn again. Called when the reader has just sent a request. */
export function followTurns() {
  pinned = false;
}

/** @param {HTMLElement} head */
export function turnChanged(head) {
  const { dispatch = "", phase } = head.dataset;
  enqueue(async () => {
    const shown = find("#console > header");
    // An earlier turn also changes, as when a message that it quoted is removed. That is no reason to show it.
    const isNewer = !(Date.parse(shown?.dataset.queued ?? "") > Date.parse(head.dataset.queued ?? ""));
    const idle = isNewer && !shown?.matches("[data-phase='Running'], [data-phase='Queued']");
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
      arrangeEntries();
    });
  });
}
