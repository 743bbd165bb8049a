// Switches between a room's chat, console and changes, and keeps the reader's place in each.

import { refreshChanges } from "./changes.js";
import { all, find, isAtEnd, on, scrollToEnd } from "./dom.js";
import { scheduleMarkRead } from "./reading.js";

const [room] = all("#room");
/**
 * Where each hidden list was scrolled to, since a browser may forget that. One that was at its end stays at its end.
 * @type {WeakMap<HTMLElement, number | "end">}
 */
const places = new WeakMap();

const visibleLists = () => all(".scroller, #diff").filter((list) => list.offsetParent);

/** @param {string} pane */
export function showPane(pane) {
  if (room.dataset.pane === pane) return;
  for (const list of visibleLists()) places.set(list, list.matches(".scroller") && isAtEnd(list) ? "end" : list.scrollTop);
  room.dataset.pane = pane;
  for (const button of all("[data-show]")) button.ariaPressed = String(button.dataset.show === pane);
  for (const list of visibleLists()) {
    const place = places.get(list) ?? (list.matches(".scroller") ? "end" : 0);
    if (place === "end") scrollToEnd(list);
    else list.scrollTop = place;
  }
  refreshChanges();
  scheduleMarkRead();
}

/** @param {EventTarget | null} spared */
function closeLists(spared) {
  for (const list of all(".files[open]")) {
    if (!(spared instanceof Node && list.contains(spared))) list.removeAttribute("open");
  }
}

on("click", "[data-show]", (button) => showPane(button.dataset.show ?? ""));
on("click", "[data-skip]", (button) => {
  showPane(button.dataset.skip ?? "");
  find(button.dataset.skip === "chat" ? "#composer textarea" : "#console .scroller")?.focus();
});
on("click", "#show-details", (button) => (button.ariaExpanded = String(room.classList.toggle("detailed"))));
document.addEventListener("click", (event) => closeLists(event.target));
document.addEventListener("keydown", (event) => event.key === "Escape" && closeLists(null));
