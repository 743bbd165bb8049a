// The cards above the composer: the agent's questions, a plan to approve, and offers to undo or to try again.

import { busy, request } from "./api.js";
import { all, find, on, swap } from "./dom.js";

/** Returns the cards in the order in which their turns run. A turn that was cancelled before it started has no place. */
function inRunningOrder() {
  /** @type {(card: HTMLElement) => number} */
  const start = (card) => Date.parse(card.dataset.started ?? "") || Number.MAX_SAFE_INTEGER;
  return all("#cards > :is([data-started], [data-phase='Queued'])").sort((one, other) => start(one) - start(other));
}

/** An old turn's card can arrive last, as when its request is removed, so the order on the page is not enough. */
function newestCard() {
  /** @type {(card: HTMLElement) => number} */
  const queuedAt = (card) => Date.parse(card.dataset.queued ?? "");
  return all("#cards > *").sort((one, other) => queuedAt(one) - queuedAt(other)).at(-1);
}

/** Offers a plan or another try only while no other turn follows it, and an undo until a later turn has ended. */
export function hideStaleOffers() {
  const turns = inRunningOrder();
  const lastEnded = turns.filter((card) => !["Queued", "Running"].includes(card.dataset.phase ?? "")).at(-1);
  const offeredBy = { ".plan": turns.at(-1), ".undo": lastEnded, ".retry": newestCard() };
  for (const [kind, card] of Object.entries(offeredBy)) {
    for (const offer of all(`#cards .offer${kind}`)) offer.hidden = offer.parentElement !== card;
  }
}

/** @param {HTMLElement} card */
export function showCard(card) {
  if (document.getElementById(card.id)) swap(card);
  else find("#cards")?.append(card);
  hideStaleOffers();
}

/**
 * The dispatch that "Send now" goes to, if one is running.
 * @type {() => string | undefined}
 */
export const steerable = () => all("#cards [data-steer]").at(-1)?.dataset.steer;

/**
 * True while a plan is being made or waits for approval.
 * @type {() => boolean}
 */
export const isPlanning = () => inRunningOrder().at(-1)?.matches("[data-plan]:not([data-phase='Failed'], [data-phase='Cancelled'])") ?? false;

/**
 * Joins the chosen options and the person's own words.
 * @param {HTMLElement} question
 */
function answerTo(question) {
  const inputs = /** @type {HTMLInputElement[]} */ (all(":checked, [type=text]", question));
  return inputs.map((input) => input.value.trim()).filter(Boolean).join(", ");
}

on("submit", "form.question", (form, event) => {
  event.preventDefault();
  const answers = Object.fromEntries(all("fieldset", form).map((question) => [question.dataset.question, answerTo(question)]));
  busy(form, () => request("POST", `/api/dispatches/${form.dataset.dispatch}/answer`, { answers }));
});
// A radio button cannot be cleared by hand, so typing an answer of one's own clears it.
on("input", ".question [type=text]", (input) => {
  const chosen = find("[type=radio]:checked", input.parentElement ?? input);
  if (chosen instanceof HTMLInputElement) chosen.checked = false;
});
