// Keeps a reader's place in a room: where the page opens, what they have read, and what has arrived below.

import { busy, fetchPart, request } from "./api.js";
import { all, find, isAtEnd, on, parse, scrollToEnd } from "./dom.js";
import { refreshOverview } from "./overview.js";

const GROUP_WITHIN_MS = 5 * 60_000;
const MARK_READ_DELAY_MS = 300;
const [[room], [scroller], [news]] = [all("#room"), all("#chat .scroller"), all("#news")];
let readTo = Number(room.dataset.readTo);
let markReadTimer = 0;
/**
 * The numbers of the messages that have arrived since the page opened, and that the reader has not yet reached.
 * @type {number[]}
 */
let unseen = [];

/** @type {(message: HTMLElement | undefined) => number} */
const numberOf = (message) => Number(message?.dataset.number ?? 0);

/**
 * Marks the first unread message, and hides the author's name on one that closely follows another by the same person.
 * @param {HTMLElement} message
 */
export function arrange(message) {
  const isFirstUnread = message.classList.toggle("first-unread", message.dataset.number === room.dataset.firstUnread);
  const before = message.previousElementSibling;
  if (!(before instanceof HTMLElement) || before.dataset.author !== message.dataset.author) return;
  const [then, now] = [before, message].map((one) => Date.parse(one.querySelector("time")?.dateTime ?? ""));
  message.classList.toggle("continued", message.matches(".user") && now - then < GROUP_WITHIN_MS && !isFirstUnread);
}

/** Returns the number of the lowest message that has come into view, or 0 while the chat is hidden. */
function lowestSeen() {
  if (document.hidden || !scroller.offsetParent) return 0;
  const { bottom } = scroller.getBoundingClientRect();
  return numberOf(all(".message").findLast((message) => isAtEnd(scroller) || message.getBoundingClientRect().top < bottom - 20));
}

async function markRead() {
  const seen = lowestSeen();
  unseen = unseen.filter((number) => number > seen);
  const isFarUp = scroller.scrollHeight - scroller.scrollTop > 2 * scroller.clientHeight;
  news.hidden = unseen.length === 0 && !isFarUp;
  news.textContent = unseen.length === 0 ? "Jump to the latest ↓" : `${unseen.length} new message${unseen.length === 1 ? "" : "s"} ↓`;
  find("[data-show=chat]")?.classList.toggle("has-news", unseen.length > 0);
  if (seen <= readTo) return;
  await request("POST", `/api/rooms/${room.dataset.id}/read`, { number: seen });
  readTo = Math.max(readTo, seen);
  await refreshOverview();
}

/** Marks what has been seen as read, once for a whole burst of events. If that fails, the next event tries again. */
export function scheduleMarkRead() {
  markReadTimer ||= setTimeout(() => {
    markReadTimer = 0;
    markRead().catch(() => {});
  }, MARK_READ_DELAY_MS);
}

/** @param {HTMLElement} message A message that has just been added at the end. */
export function noteArrival(message) {
  if (!message.matches(".own")) unseen.push(numberOf(message));
  scheduleMarkRead();
}

export function initReading() {
  all(".message").forEach(arrange);
  scrollToEnd(scroller);
  const opening = all(".message").find((message) => numberOf(message) >= Number(room.dataset.at));
  (document.getElementById(location.hash.slice(1)) ?? opening)?.scrollIntoView({ block: location.hash ? "center" : "start" });
  // "New" stands above its message's top edge.
  if (opening && !location.hash && !isAtEnd(scroller)) scroller.scrollTop -= 40;
  scheduleMarkRead();

  scroller.addEventListener("scroll", scheduleMarkRead);
  document.addEventListener("visibilitychange", scheduleMarkRead);
  news.addEventListener("click", () => {
    scrollToEnd(scroller);
    scroller.focus();
  });
  on("click", "[data-later]", (button) =>
    busy(button, async () => {
      button.parentElement?.replaceWith(...parse(await fetchPart(button.dataset.later ?? "")));
      all(".message").forEach(arrange);
      scroller.focus();
    }),
  );
}
