// Runs a room's page: starts its parts, and hands each of the room's events to the one that it concerns.

import { busy, fetchPart } from "./api.js";
import { hideStaleOffers, showCard } from "./cards.js";
import { initChanges, refreshChanges } from "./changes.js";
import { compose } from "./composer.js";
import { addEntry, arrangeEntries, chooseTurn, initConsole, reloadConsole, turnChanged } from "./console.js";
import { all, find, keepScrolledToEnd, on, parse, swap } from "./dom.js";
import { refreshOverview } from "./overview.js";
import { showPane } from "./panes.js";
import { arrange, initReading, noteArrival } from "./reading.js";
import { follow } from "./stream.js";

const [[room], [messages]] = [all("#room"), all("#messages")];
const { id = "", lastEvent = "" } = room.dataset;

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
    all(".message").forEach(arrange);
    arrangeEntries();
    list.scrollTop = list.scrollHeight - fromEnd;
    list.focus();
  }),
);

initConsole();
initChanges(id, () => showPane("chat"));
hideStaleOffers();
const composer = compose(id, /** @type {HTMLFormElement} */ (find("#composer")), /** @type {HTMLTextAreaElement} */ (find("#composer textarea")));
initReading();

follow(id, lastEvent, {
  message(html) {
    // Skip a message that is already shown: the page may have been rendered after this event happened.
    for (const message of parse(html).filter((message) => !document.getElementById(message.id))) {
      keepScrolledToEnd(() => {
        messages.append(message);
        arrange(message);
      });
      composer.arrived(message.dataset.id ?? "");
      noteArrival(message);
    }
  },
  changed(html) {
    const [message] = parse(html);
    keepScrolledToEnd(() => swap(message));
    all(".message").forEach(arrange);
    if (message.matches(".agent:has(.revision)")) reloadConsole();
  },
  dispatch(html) {
    const [progress, head, card] = parse(html);
    keepScrolledToEnd(() => {
      swap(progress);
      showCard(card);
      composer.updateButtons();
    });
    turnChanged(head);
    if (head.matches(":not([data-phase='Queued'], [data-phase='Running']), [data-asking]")) refreshOverview();
  },
  part(html) {
    keepScrolledToEnd(() => parse(html).forEach(swap));
    refreshChanges();
  },
  console: (html) => parse(html).forEach(addEntry),
});
