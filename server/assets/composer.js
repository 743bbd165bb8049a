// The message composer. It keeps a draft, even across a reload, until the server has accepted the message.

import { busy, randomId, request } from "./api.js";
import { isPlanning, steerable } from "./cards.js";
import { offerCommands } from "./commands.js";
import { followTurns } from "./console.js";
import { all, find, keepScrolledToEnd, on, scrollToEnd } from "./dom.js";
import { attachmentIds, trayItems } from "./files.js";
import { askToNotify } from "./overview.js";

const TYPING_EVERY_MS = 3000;
const MENTION = /@claude\b/i;


/**
 * @param {string} room
 * @param {HTMLFormElement} form
 * @param {HTMLTextAreaElement} text
 * @returns {() => void} Call it when a card has changed, to update the composer's buttons.
 */
export function compose(room, form, text) {
  const draft = `draft ${find("#me")?.title} ${room}`;
  // On a touch screen Enter does not send, because it is the only way to insert a line break there.
  const hasKeyboard = matchMedia("(pointer: coarse)").matches === false;
  const planFirst = /** @type {HTMLInputElement | null} */ (find("[name=plan]", form));
  const [[sendNow], [sendButton]] = [all("#steer"), all(".primary", form)];
  let attempt = { id: "", content: "" };
  let typedAt = 0;
  let wasPlanning = false;

  function updateButtons() {
    const isRunning = steerable() !== undefined;
    sendNow.hidden = !isRunning;
    sendButton.textContent = isRunning && MENTION.test(text.value) && form.dataset.session && !("job" in form.dataset) ? "Queue" : "Send";
    if (planFirst && wasPlanning !== isPlanning()) planFirst.checked = isPlanning();
    wasPlanning = isPlanning();
  }

  /** @param {string} value */
  function write(value) {
    if (text.value !== value) text.value = value;
    sessionStorage.setItem(draft, value);
    updateButtons();
    keepScrolledToEnd(() => {
      text.style.height = "0";
      text.style.height = `${text.scrollHeight + 2}px`;
    });
  }

  /** @param {string} [dispatch] The running dispatch to steer. Without one, the text is posted as a message. */
  async function send(dispatch) {
    const [body, files, chosen] = [text.value, trayItems(form), new FormData(form)];
    if (MENTION.test(body)) askToNotify();
    const attachments = await attachmentIds(files);
    const options = { plan: planFirst?.checked, model: chosen.get("model"), effort: chosen.get("effort") };
    const [path, fields] = dispatch
      ? [`/api/dispatches/${dispatch}/steer`, { prompt: body, attachments }]
      : [`/api/rooms/${room}/messages`, { body, attachments, ...options }];
    // Resending the same text reuses its id, so a retry after a lost response does not post it twice.
    const content = JSON.stringify([body, attachments]);
    if (attempt.content !== content) attempt = { id: randomId(), content };
    const message = await (await request("POST", path, { id: attempt.id, ...fields })).json();
    if (message.dispatch_id) followTurns();
    for (const file of files) file.remove();
    attempt = { id: "", content: "" };
    typedAt = 0;
    write(text.value.startsWith(body) ? text.value.slice(body.length) : text.value);
    all("#chat .scroller").forEach(scrollToEnd);
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (text.value.trim() || trayItems(form).length > 0) busy(form, send);
  });
  sendNow.addEventListener("click", () => (text.value.trim() ? busy(form, () => send(steerable())) : text.focus()));
  if (form.dataset.session) offerCommands(form.dataset.session, text, write);
  text.addEventListener("keydown", (event) => {
    const inCodeBlock = text.value.slice(0, text.selectionStart).split("```").length % 2 === 0;
    const plain = hasKeyboard && !event.shiftKey && !inCodeBlock;
    if (event.key === "Enter" && !event.isComposing && !event.defaultPrevented && (plain || event.ctrlKey || event.metaKey)) {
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

  addEventListener("resize", () => write(text.value));

  write(sessionStorage.getItem(draft) ?? "");
  if (hasKeyboard) text.focus();
  return updateButtons;
}
