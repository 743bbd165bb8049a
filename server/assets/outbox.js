// Sends a person's messages one at a time, in the order in which they were written. Each is stored with its id until
// the server has it, so a lost connection or a reload neither loses it nor posts it twice.

import { RequestError, randomId, request } from "./api.js";
import { all, find, keepScrolledToEnd, on } from "./dom.js";

/**
 * "waiting" is sent again by itself. "refused" and "old" wait for their author.
 * @typedef {"sending" | "waiting" | "refused" | "old"} State
 * @typedef {import("./files.js").Uploaded} Uploaded
 * @typedef {{id: string, at: number, text: string, path: string, fields: object, attachments?: Uploaded[], refusal?: string}} Stored
 * @typedef {{stored: Stored, item: HTMLElement, uploads?: Promise<Uploaded[]>}} Entry
 */

const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 8000;
const TIMEOUT_MS = 30_000;
/** A request that was written longer ago than this may no longer be wanted, so it is not sent unasked. */
const STALE_AFTER_MS = 10 * 60_000;

/**
 * @param {string} owner The person and the room, which keep this outbox apart from others in the same browser.
 * @param {{onSent: (message: {dispatch_id: string | null}) => void, onEdit: (text: string, files: Uploaded[]) => void}} handlers
 */
export function openOutbox(owner, { onSent, onEdit }) {
  const prefix = `outbox ${owner} `;
  /** @type {Entry[]} */
  let entries = [];
  let [isSending, pause, timer] = [false, FIRST_PAUSE_MS, 0];

  /** @type {(entry: Entry, state: State, words: string) => void} */
  const show = ({ item, stored }, state, words) =>
    keepScrolledToEnd(() => {
      item.dataset.state = state;
      item.classList.toggle("lacks-files", !stored.attachments);
      find(".state", item)?.replaceChildren(words);
    });

  /** @param {Stored} stored */
  function list(stored) {
    const template = /** @type {HTMLTemplateElement} */ (find("#unsent"));
    const [item] = all("li", document.importNode(template.content, true));
    find(".text", item)?.replaceChildren(stored.text || "Files");
    /** @type {Entry} */
    const entry = { stored, item };
    entries.push(entry);
    keepScrolledToEnd(() => find("#outbox")?.append(item));
    show(entry, stored.refusal ? "refused" : "sending", stored.refusal ?? "Sending…");
    return entry;
  }

  /** @param {Entry} entry */
  function forget(entry) {
    entries = entries.filter((other) => other !== entry);
    localStorage.removeItem(prefix + entry.stored.id);
    keepScrolledToEnd(() => entry.item.remove());
  }

  /** @type {(stored: Stored) => void} */
  const store = (stored) => localStorage.setItem(prefix + stored.id, JSON.stringify(stored));

  /**
   * The refusal is stored, so that a reload does not send the message unasked.
   * @param {Entry} entry
   * @param {string} refusal
   */
  function refuse(entry, refusal) {
    store(Object.assign(entry.stored, { refusal }));
    show(entry, "refused", refusal);
  }

  /** @param {Entry} entry */
  async function deliver(entry) {
    const { stored, uploads } = entry;
    if (!stored.attachments) {
      stored.attachments = await uploads?.catch(() => undefined);
      if (!stored.attachments) return refuse(entry, "Not sent, because its files were not uploaded. Edit it, and attach them again.");
      store(stored);
    }
    const body = { id: stored.id, attachments: stored.attachments.map((file) => file.id), ...stored.fields };
    const message = await (await request("POST", stored.path, body, AbortSignal.timeout(TIMEOUT_MS))).json();
    forget(entry);
    onSent(message);
  }

  const nextEntry = () => entries.find(({ item }) => ["sending", "waiting"].includes(item.dataset.state ?? ""));

  async function sendAll() {
    if (isSending) return;
    isSending = true;
    clearTimeout(timer);
    for (let entry = nextEntry(); entry; entry = nextEntry()) {
      try {
        // Another tab may have sent or discarded it.
        if (localStorage.getItem(prefix + entry.stored.id) === null) forget(entry);
        else if (Date.now() - entry.stored.at > STALE_AFTER_MS) show(entry, "old", "This may not have been sent.");
        else await deliver(entry);
        pause = FIRST_PAUSE_MS;
      } catch (error) {
        const { status = 0, message = "" } = error instanceof RequestError ? error : {};
        if (status >= 400 && status <= 500 && ![408, 429].includes(status)) {
          refuse(entry, `Not sent. ${message}`);
          continue;
        }
        show(entry, "waiting", `${status === 0 ? "Hangar cannot be reached" : message}. This will be sent as soon as possible.`);
        timer = setTimeout(sendAll, pause);
        pause = Math.min(pause * 2, LONGEST_PAUSE_MS);
        break;
      }
    }
    isSending = false;
  }

  on("click", "[data-unsent]", (button) => {
    const entry = entries.find(({ item }) => item.contains(button));
    if (!entry) return;
    if (button.dataset.unsent === "retry") {
      store(Object.assign(entry.stored, { at: Date.now(), refusal: undefined }));
      show(entry, "sending", "Sending…");
    } else {
      forget(entry);
      if (button.dataset.unsent === "edit") onEdit(entry.stored.text, entry.stored.attachments ?? []);
    }
    sendAll();
  });
  addEventListener("online", sendAll);

  /** @type {Stored[]} */
  const left = Object.entries(localStorage).filter(([key]) => key.startsWith(prefix)).map(([, json]) => JSON.parse(json));
  left.sort((one, other) => one.at - other.at).forEach(list);
  sendAll();

  return {
    /**
     * Throws if the browser cannot store the message, so that the caller can keep it.
     * @param {{text: string, path: string, fields: object}} message
     * @param {Promise<Uploaded[]>} [uploads] Its files, once they are uploaded.
     */
    add(message, uploads) {
      const at = Math.max(Date.now(), ...entries.map(({ stored }) => stored.at + 1));
      const stored = { ...message, id: randomId(), at, attachments: uploads ? undefined : [] };
      store(stored);
      list(stored).uploads = uploads;
      sendAll();
    },
    /**
     * Drops the entry of a message that the room now shows, which can happen before the server's answer arrives.
     * @param {string} id
     */
    arrived(id) {
      entries.filter(({ stored }) => stored.id === id.replaceAll("-", "")).forEach(forget);
    },
  };
}
