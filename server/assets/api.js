// Requests to the server, and showing why one failed.

import { find } from "./dom.js";

const TOAST_MS = 8000;
let toastTimer = 0;

export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status Zero if no answer came.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Response>}
 */
export async function request(method, path, body) {
  const options = body && { headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { method, ...options }).catch(() => {
    throw new Refusal("Hangar cannot be reached. Check your connection, and try again.", 0);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}. Try again.` }));
  throw new Refusal(problem.detail, response.status);
}

/** @type {(path: string) => Promise<string>} */
export const fetchPart = async (path) => (await request("GET", path)).text();

/**
 * Shows an element as busy while its work runs, and the reason if that fails: in it if it has a place for one.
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
