// Runs on every page. A form or button names its API request in `data-api`, and what to do afterwards in `data-then`:
// "reload" (the default), "reveal" to show a new token, "saved" to say that, "stay", or a path to go to.
// `data-body` has JSON to send too.

import { RequestError, busy, copy, fetchPart, request, toast } from "./api.js";
import { all, find, localiseTimes, on, parse, swap } from "./dom.js";
import { acceptFiles, trayItems, uploadsOf } from "./files.js";
import { watchOverview } from "./overview.js";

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
 * Sends a request. If the server says that it would demote someone, asks first, and returns nothing if the answer is no.
 * @param {string} api
 * @param {object} [body]
 * @returns {Promise<Response | undefined>}
 */
async function send(api, body) {
  const [method, path] = api.split(" ");
  try {
    return await request(method, path, body);
  } catch (error) {
    if (!(error instanceof RequestError) || error.reason !== "WouldDemote") throw error;
    return confirm(`${error.message}. Go ahead?`) ? request(method, path, { ...body, allow_demotion: true }) : undefined;
  }
}

/**
 * Shows a token that was just made. The form is emptied, so that a second click does not make another.
 * @param {HTMLFormElement} form
 * @param {string} token
 */
async function reveal(form, token) {
  form.reset();
  find("output", form)?.replaceChildren(token);
  find(".revealed", form)?.removeAttribute("hidden");
  const page = parse(await fetchPart(location.pathname));
  page.flatMap((part) => all("#list", part)).forEach(swap);
}

/**
 * @param {HTMLElement} source
 * @param {object} [typed]
 */
function callApi(source, typed) {
  const { api = "", then = "reload", confirm: question, body: fixed } = source.dataset;
  if (question && !confirm(question)) return;
  busy(source, async () => {
    const [files, body] = [trayItems(source), fixed ? { ...JSON.parse(fixed), ...typed } : typed];
    const attachments = (await uploadsOf(files)).map((file) => file.id);
    const response = await send(api, files.length > 0 ? { ...body, attachments } : body);
    if (!response) return;
    const answer = response.status === 204 ? {} : await response.json();
    source.closest("dialog")?.close();
    if (then === "reload") {
      location.reload();
    } else if (then === "reveal") {
      await reveal(/** @type {HTMLFormElement} */ (source), answer.token);
    } else if (then === "saved") {
      toast("Saved", "notice");
    } else if (then !== "stay") {
      location.assign(then.replace(/\{(\w+)\}/, (_, name) => answer[name]));
    }
  });
}

/** Keeps an element fresh for as long as it names its source in `data-poll`. A request that fails is simply made again. */
function keepPolling() {
  const { poll: source, pollSeconds = "1" } = find("[data-poll]")?.dataset ?? {};
  if (!source) return;
  setTimeout(async () => {
    if (!document.hidden) parse(await fetchPart(source).catch(() => "")).forEach(swap);
    keepPolling();
  }, Number(pollSeconds) * 1000);
}

on("submit", "form[data-api]", (form, event) => {
  event.preventDefault();
  callApi(form, fields(/** @type {HTMLFormElement} */ (form)));
});
on("click", "button[data-api]", (button) => callApi(button));
on("click", "[data-open]", (button) => /** @type {HTMLDialogElement} */ (find(`#${button.dataset.open}`)).showModal());
on("click", "[data-close]", (button) => button.closest("dialog")?.close());
on("click", "[data-copy]", async (button) => {
  const [output] = all("output", button.parentElement ?? button);
  if (!(await copy(output.textContent))) getSelection()?.selectAllChildren(output);
});

localiseTimes(document);
all("[data-origin]").forEach((place) => place.replaceChildren(location.origin));
all("form:has(.tray)").forEach(acceptFiles);
keepPolling();
if (find("#overview")) watchOverview();
