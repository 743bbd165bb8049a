// The message composer. It keeps a draft across a reload, and hands each finished message to the outbox.

import { AGENTS, ANY_AGENT } from "./agents.js";
import { busy, request } from "./api.js";
import { isPlanning, steerable } from "./cards.js";
import { commandsOf, offerCompletions, peopleOf } from "./completion.js";
import { followTurns } from "./console.js";
import { all, find, keepScrolledToEnd, on, scrollToEnd } from "./dom.js";
import { addToTray, trayItems, uploadsOf } from "./files.js";
import { editLastMessage } from "./messages.js";
import { openOutbox } from "./outbox.js";
import { askToNotify } from "./overview.js";

const TYPING_EVERY_MS = 3000;
const MENTION = new RegExp(`@${ANY_AGENT}\\b`, "i");

/**
 * @param {string} room
 * @param {HTMLFormElement} form
 * @param {HTMLTextAreaElement} text
 * @returns {{updateButtons: () => void, arrived: (message: string) => void}} Call these when a card has changed, and
 * when the room shows a new message.
 */
export function compose(room, form, text) {
  const owner = `${find("#me")?.title} ${room}`;
  const draft = `draft ${owner}`;
  // On a touch screen Enter does not send, because it is the only way to insert a line break there.
  const hasKeyboard = matchMedia("(pointer: coarse)").matches === false;
  const planFirst = /** @type {HTMLInputElement | null} */ (find("[name=plan]", form));
  const [[sendNow], [sendButton]] = [all("#steer"), all(".primary", form)];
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

  const outbox = openOutbox(owner, {
    onSent(message) {
      if (message.dispatch_id) followTurns();
    },
    onEdit(unsent, files) {
      for (const file of files) addToTray(form, file.name, Promise.resolve(file));
      write([unsent, text.value].filter(Boolean).join("\n"));
      text.focus();
    },
  });

  /** @param {string} [dispatch] The running dispatch to steer. Without one, the text is posted as a message. */
  async function send(dispatch) {
    const [body, files, chosen] = [text.value, trayItems(form), new FormData(form)];
    askToNotify();
    const options = { plan: planFirst?.checked, model: chosen.get("model"), effort: chosen.get("effort") };
    const [path, fields] = dispatch ? [`/api/dispatches/${dispatch}/steer`, { prompt: body }] : [`/api/rooms/${room}/messages`, { body, ...options }];
    outbox.add({ text: body, path, fields }, files.length > 0 ? uploadsOf(files) : undefined);
    for (const file of files) file.remove();
    typedAt = 0;
    write("");
    all("#chat .scroller").forEach(scrollToEnd);
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (text.value.trim() || trayItems(form).length > 0) busy(form, send);
  });
  sendNow.addEventListener("click", () => (text.value.trim() ? busy(form, () => send(steerable())) : text.focus()));
  const commands = form.dataset.session ? [commandsOf(form.dataset.session)] : [];
  offerCompletions(text, write, [...commands, peopleOf(room, find("#ask") !== null)]);
  text.addEventListener("keydown", (event) => {
    const inCodeBlock = text.value.slice(0, text.selectionStart).split("```").length % 2 === 0;
    const plain = hasKeyboard && !event.shiftKey && !inCodeBlock;
    if (event.key === "Enter" && !event.isComposing && !event.defaultPrevented && (plain || event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      form.requestSubmit();
    } else if (event.key === "ArrowUp" && !text.value && !event.isComposing) {
      editLastMessage();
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
    if (!MENTION.test(text.value)) write(`@${AGENTS[0]} ${text.value}`);
    text.focus();
  });

  addEventListener("resize", () => write(text.value));

  write(sessionStorage.getItem(draft) ?? "");
  if (hasKeyboard) text.focus();
  return { updateButtons, arrived: outbox.arrived };
}
