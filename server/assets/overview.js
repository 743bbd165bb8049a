// Keeps the sidebar's rooms and unread counts up to date, and notifies the user when one of their own turns ends or
// asks a question, or when someone mentions them.

import { fetchPart } from "./api.js";
import { all, find, parse, swap } from "./dom.js";

const POLL_MS = 10_000;
const REMEMBERED_TURNS = 200;
const title = document.title;

/** Asks for permission to show notifications. Browsers allow this only in response to a key press or a click. */
export function askToNotify() {
  if (window.Notification?.permission === "default") Notification.requestPermission();
}

/**
 * Shows a notification for each ended turn, question and mention. Tabs share the notified ids, so each notifies once.
 */
function notify() {
  /** @type {string[]} */
  const notified = JSON.parse(localStorage.getItem("told") ?? "[]");
  for (const link of all("[data-ended], [data-notify]")) {
    const id = link.dataset.ended ?? link.dataset.notify ?? "";
    if (notified.includes(id)) continue;
    notified.push(id);
    localStorage.setItem("told", JSON.stringify(notified.slice(-REMEMBERED_TURNS)));
    if (window.Notification?.permission !== "granted") continue;
    new Notification(link.title, { body: link.textContent, tag: id }).addEventListener("click", () => {
      window.focus();
      if (link.getAttribute("href") !== location.pathname) link.click();
    });
  }
}

/** @param {HTMLElement} overview */
function show(overview) {
  const links = all(".room-link", overview);
  const current = links.find((link) => location.pathname.startsWith(link.getAttribute("href") ?? ""));
  current?.setAttribute("aria-current", "page");
  swap(overview);
  const unread = links.some((link) => find(".unread", link) && (link !== current || document.hidden));
  const mentions = Number(overview.dataset.mentions);
  document.title = unread || mentions > 0 ? `• ${title}` : title;
  // On a phone the sidebar is closed, so its button says that something waits there.
  for (const badge of all("#menu-badge")) {
    badge.hidden = !unread && mentions === 0 && !find("[data-notify]", overview);
    badge.textContent = mentions > 0 ? `@${mentions}` : "";
    badge.classList.toggle("mentioned", mentions > 0);
  }
  notify();
}

export async function refreshOverview() {
  // A failure is ignored, because the next poll tries again.
  const html = await fetchPart("/parts/overview").catch(() => "");
  parse(html).forEach(show);
}

export function watchOverview() {
  setInterval(refreshOverview, POLL_MS);
  document.addEventListener("visibilitychange", refreshOverview);
  all("#overview").forEach(show);
}
