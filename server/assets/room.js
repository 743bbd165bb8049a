// Runs a room's page: its messages, reactions, read marker and panes.

import { busy, fetchPart, request } from "./api.js";
import { hideStaleOffers, showCard } from "./cards.js";
import { initChanges, refreshChanges } from "./changes.js";
import { compose } from "./composer.js";
import { addEntry, chooseTurn, arrangeEntries, initConsole, turnChanged } from "./console.js";
import { all, find, keepScrolledToEnd, isAtEnd, on, parse, scrollToEnd, swap } from "./dom.js";
import { refreshOverview } from "./overview.js";
import { follow } from "./stream.js";

const GROUP_WITHIN_MS = 5 * 60_000;
const MARK_READ_DELAY_MS = 300;
const [room] = all("#room");
const [messages] = all("#messages");
const [scroller] = all("#chat .scroller");
const [palette] = all("#palette");
const { id = "", lastEvent } = room.dataset;
let readTo = Number(room.dataset.readTo);
let reactingTo = "";
let markReadTimer = 0;

/**
 * Hides the author's name on a message that closely follows another by the same person.
 * @param {HTMLElement} message
 */
function group(message) {
  const before = message.previousElementSibling;
  if (!(before instanceof HTMLElement) || before.dataset.author !== message.dataset.author) return;
  const [then, now] = [before, message].map((one) => Date.parse(one.querySelector("time")?.dateTime ?? ""));
  message.classList.toggle("continued", message.matches(".user") && now - then < GROUP_WITHIN_MS);
}

async function markRead() {
  const newest = Number(find(".message:last-child")?.dataset.number ?? 0);
  if (newest <= readTo || document.hidden || !scroller.offsetParent || !isAtEnd(scroller)) return;
  await request("POST", `/api/rooms/${id}/read`, { number: newest });
  readTo = newest;
}

/** Marks the room as read, once for a whole burst of events. If that fails, the next event tries again. */
function scheduleMarkRead() {
  markReadTimer ||= setTimeout(() => {
    markReadTimer = 0;
    markRead().then(refreshOverview, () => {});
  }, MARK_READ_DELAY_MS);
}

/** @param {string} pane */
function showPane(pane) {
  if (room.dataset.pane === pane) return;
  room.dataset.pane = pane;
  for (const button of all("[data-show]")) button.ariaPressed = String(button.dataset.show === pane);
  all(`#${pane} .scroller`).forEach(scrollToEnd);
  refreshChanges();
  scheduleMarkRead();
}

on("click", "[data-show]", (button) => showPane(button.dataset.show ?? ""));
on("click", "[data-turn]", (button) => {
  chooseTurn(button.dataset.turn ?? "");
  showPane("console");
});
on("click", "[data-more]", (button) =>
  busy(button, async () => {
    const earlier = parse(await fetchPart(button.dataset.more ?? ""));
    const list = /** @type {HTMLElement} */ (button.closest(".scroller"));
    const fromEnd = list.scrollHeight - list.scrollTop;
    button.replaceWith(...earlier);
    all(".message").forEach(group);
    arrangeEntries();
    list.scrollTop = list.scrollHeight - fromEnd;
    list.focus();
  }),
);
on("click", ".react", (button) => {
  reactingTo = button.parentElement?.dataset.id ?? "";
  const { bottom, right } = button.getBoundingClientRect();
  Object.assign(palette.style, { top: `${bottom + 4}px`, right: `${innerWidth - right}px` });
});
on("click", "#palette button", (button) => {
  palette.hidePopover();
  busy(button, () => request("PUT", `/api/messages/${reactingTo}/reactions/${encodeURIComponent(button.textContent)}`));
});
scroller.addEventListener("scroll", () => isAtEnd(scroller) && scheduleMarkRead());
document.addEventListener("visibilitychange", scheduleMarkRead);

all(".message").forEach(group);
initConsole();
initChanges(id, () => showPane("chat"));
hideStaleOffers();
const [form, text] = [find("#composer"), find("#composer textarea")];
const updateComposer = form instanceof HTMLFormElement && text instanceof HTMLTextAreaElement ? compose(id, form, text) : () => {};
const firstUnread = all(".message:not(.own)").find((message) => Number(message.dataset.number) > readTo);
if (readTo > 0) firstUnread?.classList.add("first-unread");
scrollToEnd(scroller);
(document.getElementById(location.hash.slice(1)) ?? find(".first-unread"))?.scrollIntoView({ block: "center" });
scheduleMarkRead();

if (lastEvent) {
  follow(id, lastEvent, {
    message(html) {
      // Skip a message that is already shown: the page may have been rendered after this event happened.
      for (const message of parse(html).filter((message) => !document.getElementById(message.id))) {
        keepScrolledToEnd(() => {
          messages.append(message);
          group(message);
        });
      }
      scheduleMarkRead();
    },
    changed(html) {
      keepScrolledToEnd(() => parse(html).forEach(swap));
      all(".message").forEach(group);
    },
    dispatch(html) {
      const [progress, head, card] = parse(html);
      keepScrolledToEnd(() => {
        swap(progress);
        showCard(card);
        updateComposer();
      });
      turnChanged(head);
      scheduleMarkRead();
    },
    part(html) {
      keepScrolledToEnd(() => parse(html).forEach(swap));
      refreshChanges();
    },
    console: (html) => parse(html).forEach(addEntry),
  });
}
