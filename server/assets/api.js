// Sends requests to the server, and shows the reason when one fails.

import { find } from "./dom.js";

const TOAST_MS = 8000;
let toastTimer = 0;

export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if the server could not be reached.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body] A file is sent as it is, and anything else as JSON.
 * @returns {Promise<Response>}
 */
export async function request(method, path, body) {
  const asJson = () => body && { headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const options = body instanceof Blob ? { body } : asJson();
  const response = await fetch(path, { method, ...options }).catch(() => {
    throw new RequestError("Hangar cannot be reached. Check your connection, and try again.", 0);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}. Try again.` }));
  throw new RequestError(problem.detail, response.status);
}

/** @type {(path: string) => Promise<string>} */
export const fetchPart = async (path) => (await request("GET", path)).text();

/**
 * Marks an element as busy while `work` runs. If `work` fails, shows the error in the element's `.error` child, or in
 * the toast if it has none.
 * @param {HTMLElement} element
 * @param {() => Promise<unknown>} work
 */
export async function busy(element, work) {
  if (element.getAttribute("aria-busy")) return;
  const place = find(".error", element) ?? find("#toast");
  place?.replaceChildren();
  element.setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    place?.replaceChildren(error instanceof Error ? error.message : String(error));
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => find("#toast")?.replaceChildren(), TOAST_MS);
  } finally {
    element.removeAttribute("aria-busy");
  }
}

/** @type {() => string} */
export const randomId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
