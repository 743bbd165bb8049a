// The files that a person has pasted, dropped or picked in a form. Each is uploaded at once, and sent with the form.

import { request } from "./api.js";
import { all, find, keepScrolledToEnd } from "./dom.js";

const MAX_FILES = 10;
const MAX_BYTES = 25 * 1024 * 1024;
/** Pasted text that is longer than this becomes a file. */
const LONG_PASTE_CHARACTERS = 10_000;

/** @typedef {{id: string, name: string}} Uploaded */

/**
 * The upload behind each item of a tray.
 * @type {WeakMap<HTMLElement, Promise<Uploaded>>}
 */
const uploads = new WeakMap();

/** @param {File} file */
async function upload(file) {
  const response = await request("POST", `/api/attachments?name=${encodeURIComponent(file.name)}`, file);
  return /** @type {Uploaded} */ ({ id: (await response.json()).id, name: file.name });
}

/**
 * @param {HTMLElement} form
 * @param {File} file
 */
function add(form, file) {
  /** @type {(why: string) => void} */
  const complain = (why) => find(".error", form)?.replaceChildren(`Cannot attach ${file.name}: ${why}`);
  if (file.size > MAX_BYTES) return complain("it is larger than the limit of 25 MiB.");
  if (trayItems(form).length >= MAX_FILES) return complain("a message may have at most 10 files.");
  const uploaded = upload(file);
  addToTray(form, file.name, uploaded);
  uploaded.catch((error) => complain(error.message));
}

/**
 * @param {HTMLElement} form
 * @param {string} name
 * @param {Promise<Uploaded>} uploaded
 */
export function addToTray(form, name, uploaded) {
  const [item, remove] = [document.createElement("li"), document.createElement("button")];
  Object.assign(remove, { type: "button", className: "quiet small", textContent: "×", ariaLabel: `Remove ${name}` });
  Object.assign(item, { className: "chip", ariaBusy: "true" });
  item.append(Object.assign(document.createElement("span"), { textContent: name }), remove);
  keepScrolledToEnd(() => find(".tray", form)?.append(item));

  uploads.set(item, uploaded);
  uploaded.then(
    () => item.removeAttribute("aria-busy"),
    () => item.remove(),
  );
  remove.addEventListener("click", () => {
    item.remove();
    // A failure is ignored, because the server also removes a file that is never sent.
    uploaded.then(({ id }) => request("DELETE", `/api/attachments/${id}`)).catch(() => {});
  });
}

/** @type {(form: HTMLElement) => HTMLElement[]} */
export const trayItems = (form) => all(".tray li", form);

/**
 * Waits for the uploads of these items.
 * @type {(items: HTMLElement[]) => Promise<Uploaded[]>}
 */
export const uploadsOf = (items) => Promise.all(items.flatMap((item) => uploads.get(item) ?? []));

/** @param {HTMLElement} form */
export function acceptFiles(form) {
  const picker = /** @type {HTMLInputElement} */ (find("input[type=file]", form));
  /** @type {(files: Iterable<File>) => void} */
  const addAll = (files) => {
    find(".error", form)?.replaceChildren();
    for (const file of files) add(form, file);
  };
  find("[data-pick]", form)?.addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    addAll(picker.files ?? []);
    picker.value = "";
  });
  form.addEventListener("paste", (event) => {
    const text = event.clipboardData?.getData("text/plain") ?? "";
    // A spreadsheet or a word processor copies a picture of the selection along with its text.
    const isRichText = text && event.clipboardData?.types.includes("text/html");
    const files = isRichText ? [] : [...(event.clipboardData?.files ?? [])];
    if (text.length > LONG_PASTE_CHARACTERS) files.push(new File([text], "pasted.txt"));
    if (files.length === 0) return;
    event.preventDefault();
    addAll(files);
  });
  // The whole page takes a drop, because the browser would otherwise leave the page to show the file.
  for (const type of /** @type {const} */ (["dragover", "drop"])) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      if (type === "drop") addAll(event.dataTransfer.files);
    });
  }
}
