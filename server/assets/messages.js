// What a person can do with a message: react to it, copy it, see its source, edit it and remove it.

import { busy, copy, request } from "./api.js";
import { all, find, on } from "./dom.js";

const REMOVE = "Remove this message for everyone? Its text and files are deleted, and a request that still waits is cancelled.";
const [[palette], [menu]] = [all("#palette"), all("#message-menu")];
/** The message whose button opened the palette or the menu. */
let chosen = "";

/** @type {(id: string) => Promise<string>} */
const sourceOf = async (id) => (await (await request("GET", `/api/messages/${id}`)).json()).body;

/**
 * The server decides in the end. This only leaves out an Edit that it would certainly refuse.
 * @type {(message: HTMLElement) => boolean}
 */
const isEditable = (message) =>
  message.matches(".own:has(.message-tools)") && (message.matches(":has([data-phase='Queued'])") || !find(".progress, .delivery", message));

/**
 * @param {string} id The dialog's id.
 * @param {string} text
 */
function openWith(id, text) {
  const dialog = /** @type {HTMLDialogElement} */ (find(id));
  const box = /** @type {HTMLTextAreaElement} */ (find("textarea", dialog));
  box.value = text;
  find(".error", dialog)?.replaceChildren();
  dialog.showModal();
  return box;
}

/**
 * Where the browser cannot copy, the text is shown selected, so that the person can.
 * @param {string} text
 */
async function copyOrShow(text) {
  if (!(await copy(text))) openWith("#source", text).select();
}

/** @param {string} id */
async function edit(id) {
  const text = await sourceOf(id);
  find("#editor form")?.setAttribute("data-api", `PATCH /api/messages/${id}`);
  openWith("#editor", text);
}

export function editLastMessage() {
  const last = all(".message.own").at(-1);
  if (last && isEditable(last)) busy(menu, () => edit(last.dataset.id ?? ""));
}

/** @type {Record<string, (id: string) => Promise<unknown>>} */
const actions = {
  edit,
  copy: async (id) => copyOrShow(await sourceOf(id)),
  source: async (id) => openWith("#source", await sourceOf(id)),
  link: (id) => copyOrShow(`${location.origin}${location.pathname}?at=${find(`#message-${id}`)?.dataset.number}#message-${id}`),
  remove: async (id) => confirm(REMOVE) && request("DELETE", `/api/messages/${id}`),
};

on("click", ".message-tools button", (button) => {
  const message = /** @type {HTMLElement} */ (button.closest(".message"));
  chosen = message.dataset.id ?? "";
  find("[data-action=edit]")?.toggleAttribute("hidden", !isEditable(message));
  find("[data-action=remove]")?.toggleAttribute("hidden", !message.matches(".own, [data-moderates] *"));
  const { top, bottom, right } = button.getBoundingClientRect();
  const place = top < innerHeight / 2 ? { top: `${bottom + 4}px`, bottom: "auto" } : { top: "auto", bottom: `${innerHeight - top + 4}px` };
  for (const popover of [palette, menu]) Object.assign(popover.style, place, { right: `${innerWidth - right}px` });
});
on("click", "#palette button", (button) => {
  palette.hidePopover();
  busy(button, () => request("PUT", `/api/messages/${chosen}/reactions/${encodeURIComponent(button.textContent)}`));
});
on("click", "#message-menu button", (button) => {
  menu.hidePopover();
  busy(menu, () => actions[button.dataset.action ?? ""](chosen));
});
on("keydown", "#editor textarea", (box, event) => {
  if (event instanceof KeyboardEvent && event.key === "Enter" && (event.ctrlKey || event.metaKey)) box.closest("form")?.requestSubmit();
});
