// A room's page: its messages, reactions, read mark and panes.

import { busy, fetchPart, request } from "./api.js";
import { compose } from "./composer.js";
import { addEntry, chooseTurn, pairResults, settleConsole, turnChanged } from "./console.js";
import { all, find, followingEnds, isAtEnd, on, parse, scrollToEnd, swap } from "./dom.js";
import { refreshOverview } from "./overview.js";
import { follow } from "./stream.js";

const SAME_BREATH_MS = 5 * 60_000;
const SETTLE_MS = 300;
const [room] = all("#room");
const [messages] = all("#messages");
const [scroller] = all("#chat .scroller");
const [palette] = all("#palette");
const { id = "", lastEvent } = room.dataset;
let readTo = Number(room.dataset.readTo);
let reactingTo = "";
let settling = 0;

/**
 * Leaves the name off a message that continues the one before.
 * @param {HTMLElement} message
 */
function group(message) {
  const before = message.previousElementSibling;
  if (!(before instanceof HTMLElement) || before.dataset.author !== message.dataset.author) return;
  const [then, now] = [before, message].map((one) => Date.parse(one.querySelector("time")?.dateTime ?? ""));
  message.classList.toggle("continued", message.matches(".user") && now - then < SAME_BREATH_MS);
}

async function markRead() {
  const newest = Number(find(".message:last-child")?.dataset.number ?? 0);
  if (newest <= readTo || document.hidden || !scroller.offsetParent || !isAtEnd(scroller)) return;
  await request("POST", `/api/rooms/${id}/read`, { number: newest });
  readTo = newest;
}

/** Once for a burst of events. If it fails, the next event tries again. */
function settle() {
  settling ||= setTimeout(() => {
    settling = 0;
    markRead().then(refreshOverview, () => {});
  }, SETTLE_MS);
}

/** @param {string} pane */
function showPane(pane) {
  if (room.dataset.pane === pane) return;
  room.dataset.pane = pane;
  for (const button of all("[data-show]")) button.ariaPressed = String(button.dataset.show === pane);
  all(`#${pane} .scroller`).forEach(scrollToEnd);
  settle();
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
    pairResults();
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
scroller.addEventListener("scroll", () => isAtEnd(scroller) && settle());
document.addEventListener("visibilitychange", settle);

all(".message").forEach(group);
settleConsole();
const [form, text] = [find("#composer"), find("#composer textarea")];
if (form instanceof HTMLFormElement && text instanceof HTMLTextAreaElement) compose(id, form, text);
const firstUnread = all(".message:not(.own)").find((message) => Number(message.dataset.number) > readTo);
if (readTo > 0) firstUnread?.classList.add("first-unread");
scrollToEnd(scroller);
(document.getElementById(location.hash.slice(1)) ?? find(".first-unread"))?.scrollIntoView({ block: "center" });
settle();

if (lastEvent) {
  follow(id, lastEvent, {
    message(html) {
      // The page may have been drawn after the event.
      for (const message of parse(html).filter((message) => !document.getElementById(message.id))) {
        followingEnds(() => {
          messages.append(message);
          group(message);
        });
      }
      settle();
    },
    dispatch(html) {
      const [progress, head] = parse(html);
      followingEnds(() => swap(progress));
      turnChanged(head);
      settle();
    },
    part: (html) => followingEnds(() => parse(html).forEach(swap)),
    console: (html) => parse(html).forEach(addEntry),
  });
}
