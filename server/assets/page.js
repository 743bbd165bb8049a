// Runs on every page. A form or button names its API request in `data-api`, and what to do afterwards in `data-then`:
// "reload" (the default), "reveal" to show a new token, "stay", or a path to go to.

import { busy, request } from "./api.js";
import { all, find, localiseTimes, on } from "./dom.js";
import { acceptFiles, attachmentIds, trayItems } from "./files.js";
import { watchOverview } from "./overview.js";

/**
 * @param {HTMLFormElement} form
 * @returns {object}
 */
function fields(form) {
  /** @type {(input: HTMLInputElement) => unknown} */
  const value = (input) =>
    "list" in input.dataset
      ? input.value.split(/[\s,;]+/).filter(Boolean)
      : ({ checkbox: input.checked, number: input.valueAsNumber }[input.type] ?? input.value);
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

on("submit", "form[data-api]", (form, event) => {
  event.preventDefault();
  callApi(form, fields(/** @type {HTMLFormElement} */ (form)));
});
on("click", "button[data-api]", (button) => callApi(button));

localiseTimes(document);
all("form:has(.tray)").forEach(acceptFiles);
if (find("#overview")) watchOverview();
