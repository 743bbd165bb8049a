// The message composer. It keeps a draft, even across a reload, until the server has accepted the message.

import { busy, request } from "./api.js";
import { followTurns } from "./console.js";
import { all, find, keepScrolledToEnd, on, scrollToEnd } from "./dom.js";
import { askToNotify } from "./overview.js";

const TYPING_EVERY_MS = 3000;
const MENTION = /@claude\b/i;

/** @type {() => string} */
const randomId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/**
 * @param {string} room
 * @param {HTMLFormElement} form
 * @param {HTMLTextAreaElement} text
 */
export function compose(room, form, text) {
  const draft = `draft ${find("#me")?.title} ${room}`;
  // On a touch screen Enter does not send, because it is the only way to insert a line break there.
  const hasKeyboard = matchMedia("(pointer: coarse)").matches === false;
  let attempt = { id: "", body: "" };
  let typedAt = 0;

  /** @param {string} value */
  function write(value) {
    if (text.value !== value) text.value = value;
    sessionStorage.setItem(draft, value);
    keepScrolledToEnd(() => {
      text.style.height = "0";
      text.style.height = `${text.scrollHeight + 2}px`;
    });
  }

  async function send() {
    const body = text.value;
    if (MENTION.test(body)) askToNotify();
    // Resending the same text reuses its id, so a retry after a lost response does not post it twice.
    if (attempt.body !== body) attempt = { id: randomId(), body };
    const message = await (await request("POST", `/api/rooms/${room}/messages`, attempt)).json();
    if (message.dispatch_id) followTurns();
    attempt = { id: "", body: "" };
    typedAt = 0;
    write(text.value.startsWith(body) ? text.value.slice(body.length) : text.value);
    all("#chat .scroller").forEach(scrollToEnd);
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (text.value.trim()) busy(form, send);
  });
  text.addEventListener("keydown", (event) => {
    const inCodeBlock = text.value.slice(0, text.selectionStart).split("```").length % 2 === 0;
    const plain = hasKeyboard && !event.shiftKey && !inCodeBlock;
    if (event.key === "Enter" && !event.isComposing && (plain || event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      form.requestSubmit();
    }
  });
  text.addEventListener("input", () => {
    write(text.value);
    if (!text.value || Date.now() - typedAt < TYPING_EVERY_MS) return;
    typedAt = Date.now();
    // A failed typing indicator is not worth showing as an error.
    request("POST", `/api/rooms/${room}/typing`).catch(() => {});
  });
  on("click", "#ask", () => {
    if (!MENTION.test(text.value)) write(`@claude ${text.value}`);
    text.focus();
  });

  write(sessionStorage.getItem(draft) ?? "");
  if (hasKeyboard) text.focus();
}
