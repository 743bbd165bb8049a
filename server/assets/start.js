// Runs the forms for a new session and a new job. It suggests the forge's branches, says what a typed name will do, and
// shows whether the chosen repository has spent its budget.

import { request } from "./api.js";
import { all, find } from "./dom.js";

/** @typedef {{items: {name: string, protected: boolean}[], exists: boolean | null, is_refreshing: boolean}} Branches */

const TYPING_PAUSE_MS = 150;
const REFRESH_MS = 1000;
/** If no gateway has asked the forge after this many tries, the form does without. */
const MAX_REFRESHES = 15;
const repository = /** @type {HTMLSelectElement} */ (find("select[name=repository]"));

/**
 * @param {string} name
 * @param {Branches} branches
 * @param {boolean} isBase
 */
function describe(name, { items, exists, is_refreshing: isRefreshing }, isBase) {
  if (!exists && isRefreshing) return "Asking the forge…";
  if (exists === null) return "Hangar cannot tell whether this branch exists. If it does not, it will be started.";
  if (isBase) return exists ? "" : `There is no branch ${name} to start from.`;
  if (!exists) return `There is no branch ${name} yet, so this starts a new one.`;
  return items[0].protected ? `The agent may not push to ${name}. Leave this empty to start a branch of its own.` : `This continues the existing branch ${name}.`;
}

/** @param {HTMLInputElement} input */
function suggestBranches(input) {
  const [note] = all(".branch-note", input.parentElement ?? input);
  const [usualNote, isBase] = [note.textContent, input.name === "base_branch"];
  let timer = 0;

  /** @param {number} refreshes */
  async function update(refreshes) {
    const address = () => `/api/repositories/${repository.value}/branches?q=${encodeURIComponent(input.value.trim())}`;
    const asked = address();
    /** @type {Branches} */
    const branches = await request("GET", asked).then((response) => response.json(), () => ({ items: [], exists: null }));
    if (asked !== address()) return;
    if (branches.is_refreshing && refreshes === MAX_REFRESHES) Object.assign(branches, { is_refreshing: false, exists: branches.exists || null });
    input.list?.replaceChildren(...branches.items.filter((branch) => isBase || !branch.protected).map(({ name }) => new Option("", name)));
    note.textContent = input.value.trim() ? describe(input.value.trim(), branches, isBase) : usualNote;
    if (branches.is_refreshing) schedule(REFRESH_MS, refreshes + 1);
  }

  /** @type {(delay: number, refreshes: number) => void} */
  const schedule = (delay, refreshes) => {
    clearTimeout(timer);
    timer = setTimeout(update, delay, refreshes);
  };
  input.addEventListener("focus", () => schedule(0, 0));
  input.addEventListener("input", () => schedule(TYPING_PAUSE_MS, 0));
  repository.addEventListener("change", () => schedule(0, 0));
}

function showSpentBudget() {
  for (const banner of all(".spent[data-repository]")) banner.hidden = banner.dataset.repository !== repository.value;
}

all("[name=branch], [name=base_branch]").filter((field) => field instanceof HTMLInputElement).forEach(suggestBranches);
repository.addEventListener("change", showSpentBudget);
showSpentBudget();
