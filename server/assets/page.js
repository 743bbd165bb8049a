// Runs on every page. A form or button names its API request in `data-api`, and what to do afterwards in `data-then`:
// "reload" (the default), "reveal" to show a new token, "stay", or a path to go to.

import { busy, fetchPart, request } from "./api.js";
import { all, find, localiseTimes, on, parse, swap } from "./dom.js";
import { acceptFiles, attachmentIds, trayItems } from "./files.js";
import { watchOverview } from "./overview.js";

const POLL_MS = 1000;

/**
 * @param {HTMLFormElement} form
 * @returns {object}
 */
function fields(form) {
  /** @type {(input: HTMLInputElement) => unknown} */
  const value = (input) => {
    if ("list" in input.dataset) return input.value.split(/[\s,;]+/).filter(Boolean);
    if ("lines" in input.dataset) return input.value.split("\n").filter(Boolean);
    return { checkbox: input.checked, number: input.valueAsNumber }[input.type] ?? input.value;
  };
  const inputs = /** @type {HTMLInputElement[]} */ (all("input[name], select[name], textarea[name]", form));
  return Object.fromEntries(inputs.map((input) => [input.name, value(input)]));
}

/**
 * @param {HTMLElement} source
 * @param {object} [body]
 */
function callApi(source, body) {
  const { api = "", then = "reload", confirm: question } = source.dataset;
  if (question && !confirm(question)) return;
  busy(source, async () => {
    const [method, path] = api.split(" ");
    const files = trayItems(source);
    const response = await request(method, path, files.length > 0 ? { ...body, attachments: await attachmentIds(files) } : body);
    const answer = response.status === 204 ? {} : await response.json();
    if (then === "reload") {
      location.reload();
    } else if (then === "reveal") {
      find("output", source)?.replaceChildren(answer.token);
      find(".revealed", source)?.removeAttribute("hidden");
    } else if (then !== "stay") {
      location.assign(then.replace(/\{(\w+)\}/, (_, name) => answer[name]));
    }
  });
}

/** Keeps an element fresh for as long as it names its source in `data-poll`. A request that fails is simply made again. */
async function poll() {
  const source = find("[data-poll]")?.dataset.poll;
  if (!source) return;
  if (!document.hidden) parse(await fetchPart(source).catch(() => "")).forEach(swap);
  setTimeout(poll, POLL_MS);
}

on("submit", "form[data-api]", (form, event) => {
  event.preventDefault();
  callApi(form, fields(/** @type {HTMLFormElement} */ (form)));
});
on("click", "button[data-api]", (button) => callApi(button));

localiseTimes(document);
all("form:has(.tray)").forEach(acceptFiles);
setTimeout(poll, POLL_MS);
if (find("#overview")) watchOverview();
