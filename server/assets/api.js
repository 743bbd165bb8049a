// Sends requests to the server, and shows the reason when one fails.

import { afterClick } from "./clicks.js";
import { find } from "./dom.js";

const TOAST_MS = { error: 8000, notice: 1500 };
let toastTimer = 0;

export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if the server could not be reached.
   * @param {string} [reason]
   */
  constructor(message, status, reason) {
    super(message);
    this.status = status;
    this.reason = reason;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body] A file is sent as it is, and anything else as JSON.
 * @param {AbortSignal} [signal]
 * @returns {Promise<Response>}
 */
export async function request(method, path, body, signal) {
  const asJson = () => body && { headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const options = body instanceof Blob ? { body } : asJson();
  const response = await fetch(path, { method, signal, ...options }).catch(() => {
    throw new RequestError("Hangar cannot be reached. Check your connection, and try again.", 0);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}. Try again.` }));
  throw new RequestError(problem.sentence ?? problem.detail, response.status, problem.reason);
}

/**
 * Fetches HTML that is to go into the page, and returns it when no click is in progress.
 * @param {string} path
 */
export async function fetchPart(path) {
  const html = await (await request("GET", path)).text();
  await afterClick();
  return html;
}

/**
 * Shows a message at the top of the page for a few seconds.
 * @param {string} message
 * @param {"error" | "notice"} kind
 */
export function toast(message, kind) {
  find("#toast")?.replaceChildren(message);
  find("#toast")?.classList.toggle("notice", kind === "notice");
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => find("#toast")?.replaceChildren(), TOAST_MS[kind]);
}

/**
 * Copies text, and says so. Returns false where the browser forbids that, as on a page that has no TLS.
 * @param {string} text
 */
export async function copy(text) {
  const isCopied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
  if (isCopied) toast("Copied", "notice");
  return Boolean(isCopied);
}

/**
 * Marks an element as busy while `work` runs. If `work` fails, shows the error in the element's `.error` child, or in
 * the toast if it has none.
 * @param {HTMLElement} element
 * @param {() => Promise<unknown>} work
 */
export async function busy(element, work) {
  if (element.getAttribute("aria-busy")) return;
  const place = find(".error", element);
  (place ?? find("#toast"))?.replaceChildren();
  element.setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    if (place) place.replaceChildren(message);
    else toast(message, "error");
  } finally {
    element.removeAttribute("aria-busy");
  }
}

/** @type {() => string} */
export const randomId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
