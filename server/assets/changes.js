// Runs the Changes tab: fetches the diff as it comes into view, and keeps comments on lines until they are sent.

import { AGENTS } from "./agents.js";
import { busy, fetchPart, randomId, request, toast } from "./api.js";
import { all, find, on, parse } from "./dom.js";

/**
 * A comment that has not been sent. A negative `line` is a removed line's number in the old file.
 * @typedef {{ path: string, line: number, code: string, text: string }} Draft
 */

const pane = find("#review");
const part = `/parts/sessions/${pane?.dataset.session}/changes`;
const storageKey = `review:${pane?.dataset.session}`;
/** @type {Draft[]} */
let drafts = JSON.parse(localStorage.getItem(storageKey) ?? "[]");
/** @type {string | undefined} */
let shownCommit;
// Sending the same comments again, as after a lost response, posts them once.
let messageId = "";

/** @type {(draft: Draft) => string} */
const placeOf = ({ path, line }) => (line < 0 ? `${path}, line ${-line} before the change` : `${path}:${line}`);
const written = () => drafts.filter((draft) => draft.text.trim());

function saveDrafts() {
  const count = written().length;
  messageId = "";
  localStorage.setItem(storageKey, JSON.stringify(written()));
  find("#send-review")?.toggleAttribute("hidden", count === 0);
  find("#send-review .aside")?.replaceChildren(`${count} comment${count === 1 ? "" : "s"}`);
}

/** @param {Draft} draft */
function editor(draft) {
  const [box] = parse(
    '<div class="draft"><p class="aside" hidden></p><textarea rows="2"></textarea><button class="quiet small">Remove</button></div>',
  );
  const text = /** @type {HTMLTextAreaElement} */ (find("textarea", box));
  Object.assign(text, { value: draft.text, ariaLabel: `Comment on ${placeOf(draft)}` });
  box.dataset.index = placeOf(draft) + draft.code;
  text.addEventListener("input", () => {
    draft.text = text.value;
    saveDrafts();
  });
  find("button", box)?.addEventListener("click", () => {
    drafts = drafts.filter((other) => other !== draft);
    box.remove();
    saveDrafts();
  });
  return box;
}

/** Shows each draft under its line. One whose line has changed, or is not fetched yet, shows at the top. */
function placeDrafts() {
  const boxes = all("#diff .draft");
  for (const draft of drafts) {
    const box = boxes.find((found) => found.dataset.index === placeOf(draft) + draft.code) ?? editor(draft);
    const file = all(".patch").find((found) => found.dataset.path === draft.path);
    const line = file && find(`[data-line="${draft.line}"]`, file);
    const isThere = line && find("code", line)?.textContent === draft.code;
    Object.assign(find("p", box) ?? {}, { hidden: isThere, textContent: `${placeOf(draft)}: ${draft.code}` });
    if (isThere && line.nextElementSibling !== box) line.after(box);
    else if (!isThere && !box.isConnected) find("#moved-drafts")?.append(box);
  }
}

/** @param {HTMLElement} button */
function showLines(button) {
  const query = new URLSearchParams({ path: button.closest("details")?.dataset.path ?? "", from: button.dataset.from ?? "" });
  return busy(button, async () => {
    button.replaceWith(...parse(await fetchPart(`${part}/file?${query}`)));
    placeDrafts();
  });
}

const comingIntoView = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      if (target instanceof HTMLElement && target.closest("details")?.open) showLines(target);
    }
  },
  { root: find("#diff"), rootMargin: "600px" },
);

/** Fetches the list of files if the tab is showing and the branch has moved. */
export function refreshChanges() {
  const [commit, diff] = [find("#summary")?.dataset.diff, find("#diff")];
  if (!diff?.offsetParent || commit === shownCommit) return;
  shownCommit = commit;
  fetchPart(part).then(
    (html) => {
      if (commit !== shownCommit) return;
      comingIntoView.disconnect();
      diff.replaceChildren(...parse(`<div id="moved-drafts"></div>${html}`));
      all("[data-from]", diff).forEach((button) => comingIntoView.observe(button));
      placeDrafts();
      saveDrafts();
    },
    (error) => {
      shownCommit = undefined;
      toast(error.message, "error");
    },
  );
}

/** @param {Draft} draft */
function quote(draft) {
  const fence = "`".repeat(Math.max(2, ...(`${draft.code} ${draft.path}`.match(/`+/g) ?? []).map((run) => run.length)) + 1);
  return `${fence} ${placeOf(draft)} ${fence}\n${fence}\n${draft.code.slice(0, 500)}\n${fence}\n${draft.text.trim()}`;
}

function clearDrafts() {
  drafts = [];
  all("#diff .draft").forEach((box) => box.remove());
  saveDrafts();
}

/**
 * @param {string} room
 * @param {() => void} afterSending
 */
export function initChanges(room, afterSending) {
  on("click", "#diff [data-from]", showLines);
  on("click", ".patch:not([open]) > summary", (summary) => all('[data-from="0"]', summary.parentElement ?? summary).forEach(showLines));
  on("click", "[data-takes-comments] .line > button", (button) => {
    const line = /** @type {HTMLElement} */ (button.parentElement);
    if (!line.nextElementSibling?.matches(".draft")) {
      const [path, code] = [line.closest("details")?.dataset.path ?? "", find("code", line)?.textContent ?? ""];
      drafts.push({ path, line: Number(line.dataset.line), code, text: "" });
      placeDrafts();
    }
    find("textarea", line.nextElementSibling ?? line)?.focus();
  });
  on("click", "#discard-review", () => confirm("Discard these comments?") && clearDrafts());
  on("click", "#send-review .primary", (button) =>
    busy(button.parentElement ?? button, async () => {
      const body = [`@${AGENTS[0]} Please address these comments on the branch's diff.`, ...written().map(quote)].join("\n\n");
      messageId ||= randomId();
      await request("POST", `/api/rooms/${room}/messages`, { id: messageId, body });
      clearDrafts();
      afterSending();
    }),
  );
}
