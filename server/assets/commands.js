// Offers the session's commands and skills while a person types `/name` in the composer.

import { request } from "./api.js";
import { all, find } from "./dom.js";

/** @typedef {{name: string, description: string, argument_hint: string}} Command */

const TYPING_A_NAME = /^\s*(?:@claude[,:]?\s+)?\/([^\s/]*)$/i;

/**
 * @param {string} session
 * @param {HTMLTextAreaElement} text
 * @param {(value: string) => void} write Replaces the composer's text.
 */
export function offerCommands(session, text, write) {
  const [list] = all("#commands");
  /**
   * The list is fetched again for each new `/`, since the agent may have started or added a command meanwhile.
   * @type {Promise<Command[]> | undefined}
   */
  let fetched;

  /** @returns {Promise<Command[]>} */
  async function fetchCommands() {
    // Without the list the person can still type a command, so a failure is not shown.
    const page = await request("GET", `/api/sessions/${session}/commands`).then((response) => response.json(), () => ({ items: [] }));
    return page.items;
  }

  /** @param {Command} command */
  function option({ name, description, argument_hint: hint }) {
    const item = Object.assign(document.createElement("li"), { role: "option" });
    const title = Object.assign(document.createElement("b"), { textContent: `/${name} ` });
    item.append(title, Object.assign(document.createElement("small"), { textContent: `${hint} ${description}` }));
    item.addEventListener("click", () => {
      write(`@claude /${name} `);
      list.hidden = true;
      text.focus();
    });
    return item;
  }

  /** @param {HTMLElement | undefined} chosen */
  function select(chosen) {
    for (const item of all("li", list)) item.ariaSelected = String(item === chosen);
    chosen?.scrollIntoView({ block: "nearest" });
  }

  text.addEventListener("input", async () => {
    fetched = TYPING_A_NAME.test(text.value) ? (fetched ?? fetchCommands()) : undefined;
    const commands = (await fetched) ?? [];
    const typed = TYPING_A_NAME.exec(text.value)?.[1].toLowerCase();
    const options = commands.filter(({ name }) => typed !== undefined && name.toLowerCase().startsWith(typed)).map(option);
    list.replaceChildren(...options);
    list.hidden = options.length === 0;
    select(options[0]);
  });
  text.addEventListener("keydown", (event) => {
    const [options, chosen] = [all("li", list), find("[aria-selected=true]", list)];
    if (list.hidden || !chosen || event.isComposing) return;
    const place = options.indexOf(chosen);
    /** @type {Record<string, (() => unknown) | undefined>} */
    const actions = {
      ArrowDown: () => select(options[(place + 1) % options.length]),
      ArrowUp: () => select(options.at(place - 1)),
      Enter: () => chosen.click(),
      Tab: () => chosen.click(),
      Escape: () => (list.hidden = true),
    };
    const action = actions[event.key];
    if (action) event.preventDefault();
    action?.();
  });
}
