// Completes what a person is typing in the composer: a session's command after `/`, or a person after `@`.

import { AGENTS, ANY_AGENT } from "./agents.js";
import { request } from "./api.js";
import { all, find } from "./dom.js";

/**
 * `before` is the text before the caret once the suggestion is taken.
 * @typedef {{label: string, hint: string, before: string}} Suggestion
 */
/**
 * A source gets the text before the caret. It returns nothing if that is not for it to complete.
 * @typedef {(before: string) => Promise<Suggestion[]> | undefined} Source
 */

const TYPING_A_COMMAND = new RegExp(String.raw`^\s*(?:@${ANY_AGENT}[,:]?\s+)?/([^\s/]*)$`, "i");
const NAMES_AN_AGENT = new RegExp(`^${ANY_AGENT}$`);
const TYPING_A_PERSON = /(?<![\w@/`])[@＠]([^\s@`]{0,64})$/;

/**
 * Without the list the person can still type a name in full, so a failure is not shown.
 * @template Item
 * @param {string} path
 * @returns {Promise<Item[]>}
 */
async function fetchItems(path) {
  return (await request("GET", path).then((response) => response.json(), () => ({ items: [] }))).items;
}

/**
 * @param {string} session
 * @returns {Source}
 */
export function commandsOf(session) {
  /**
   * The list is fetched again for each new `/`, since the agent may have started or added a command meanwhile.
   * @type {Promise<{name: string, description: string, argument_hint: string}[]> | undefined}
   */
  let fetched;
  return (before) => {
    const typed = TYPING_A_COMMAND.exec(before)?.[1].toLowerCase();
    fetched = typed === undefined ? undefined : (fetched ?? fetchItems(`/api/sessions/${session}/commands`));
    return fetched?.then((commands) =>
      commands
        .filter(({ name }) => name.toLowerCase().startsWith(typed ?? ""))
        .map(({ name, description, argument_hint: hint }) => ({ label: `/${name}`, hint: `${hint} ${description}`, before: `@${AGENTS[0]} /${name} ` })),
    );
  };
}

/**
 * @param {string} room
 * @param {boolean} hasAgent
 * @returns {Source}
 */
export function peopleOf(room, hasAgent) {
  return (before) => {
    const match = TYPING_A_PERSON.exec(before);
    const typed = match?.[1].toLowerCase() ?? "";
    if (!match || NAMES_AN_AGENT.test(typed)) return undefined;
    /** @type {(handle: string, hint: string) => Suggestion} */
    const suggest = (handle, hint) => ({ label: `@${handle}`, hint, before: `${before.slice(0, match.index)}@${handle} ` });
    const agents = AGENTS.filter((handle) => hasAgent && handle.startsWith(typed)).map((handle) => suggest(handle, "Ask the agent"));
    /** @type {Promise<{handle: string, name: string | null, email: string}[]>} */
    const people = fetchItems(`/api/rooms/${room}/people?q=${encodeURIComponent(typed)}`);
    return people.then((found) => [...agents, ...found.map(({ handle, name, email }) => suggest(handle, `${name ?? ""} ${email}`))]);
  };
}

/**
 * @param {HTMLTextAreaElement} text
 * @param {(value: string) => void} write Replaces the composer's text.
 * @param {Source[]} sources
 */
export function offerCompletions(text, write, sources) {
  const [list] = all("#commands");
  const beforeCaret = () => text.value.slice(0, text.selectionStart);

  /** @type {(suggestion: Suggestion, place: number) => HTMLElement} */
  const option = ({ label, hint, before }, place) => {
    const item = Object.assign(document.createElement("li"), { role: "option", id: `suggestion-${place}` });
    const title = Object.assign(document.createElement("b"), { textContent: `${label} ` });
    item.append(title, Object.assign(document.createElement("small"), { textContent: hint }));
    item.addEventListener("click", () => {
      write(before + text.value.slice(text.selectionStart));
      show([]);
      text.focus();
      text.setSelectionRange(before.length, before.length);
    });
    return item;
  };

  /** @param {HTMLElement | undefined} chosen */
  function select(chosen) {
    for (const item of all("li", list)) item.ariaSelected = String(item === chosen);
    text.setAttribute("aria-activedescendant", chosen?.id ?? "");
    chosen?.scrollIntoView({ block: "nearest" });
  }

  /** @param {Suggestion[]} suggestions */
  function show(suggestions) {
    list.replaceChildren(...suggestions.map(option));
    list.hidden = suggestions.length === 0;
    select(all("li", list)[0]);
  }

  text.addEventListener("input", async () => {
    const before = beforeCaret();
    const suggestions = await sources.map((source) => source(before)).find(Boolean);
    if (before === beforeCaret()) show(suggestions ?? []);
  });
  text.addEventListener("click", () => show([]));
  text.form?.addEventListener("submit", () => show([]));
  text.addEventListener("keydown", (event) => {
    const [options, chosen] = [all("li", list), find("[aria-selected=true]", list)];
    if (!chosen || event.isComposing) return;
    if (["ArrowLeft", "ArrowRight", "Home", "End"].includes(event.key)) return show([]);
    const place = options.indexOf(chosen);
    /** @type {Record<string, (() => unknown) | undefined>} */
    const actions = {
      ArrowDown: () => select(options[(place + 1) % options.length]),
      ArrowUp: () => select(options.at(place - 1)),
      Enter: () => chosen.click(),
      Tab: () => chosen.click(),
      Escape: () => show([]),
    };
    const action = actions[event.key];
    if (action) event.preventDefault();
    action?.();
  });
}
