// Follows a room's event stream. After a disconnect it resumes from the last handled event, on any server replica.

import { RequestError, request } from "./api.js";
import { afterClick } from "./clicks.js";
import { find } from "./dom.js";

const RECONNECTING = "Reconnecting…";
const WAITING_FOR_HANGAR = "Reconnecting… Hangar or its database is unavailable. Running turns wait for it.";
const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 8000;
/**
 * Reconnect after this much silence. The server sends a heartbeat every 15 seconds, and a connection can die without
 * an error, as when a laptop sleeps.
 */
const IDLE_TIMEOUT_MS = 40_000;

/**
 * @param {string} room
 * @param {string} lastEvent
 * @param {Record<string, (html: string) => void>} handlers
 */
export function follow(room, lastEvent, handlers) {
  let pause = FIRST_PAUSE_MS;

  function connect() {
    const source = new EventSource(`/parts/rooms/${room}/events?after=${lastEvent}`);
    let watchdog = setTimeout(reconnect, IDLE_TIMEOUT_MS);

    function onActivity() {
      clearTimeout(watchdog);
      watchdog = setTimeout(reconnect, IDLE_TIMEOUT_MS);
      pause = FIRST_PAUSE_MS;
      find("#connection")?.setAttribute("hidden", "");
    }

    // EventSource would retry by itself, but gives up for good after an error from a proxy.
    async function reconnect() {
      clearTimeout(watchdog);
      source.close();
      find("#connection")?.removeAttribute("hidden");
      setTimeout(connect, pause * (0.5 + Math.random()));
      pause = Math.min(pause * 2, LONGEST_PAUSE_MS);
      let status = 200;
      await request("GET", `/api/rooms/${room}`).catch((error) => {
        status = error instanceof RequestError ? error.status : 0;
      });
      if ([401, 404].includes(status)) location.reload();
      find("#connection")?.replaceChildren(status === 503 ? WAITING_FOR_HANGAR : RECONNECTING);
    }

    for (const [kind, handle] of Object.entries(handlers)) {
      source.addEventListener(kind, async (event) => {
        onActivity();
        lastEvent = event.lastEventId || lastEvent;
        await afterClick();
        handle(JSON.parse(event.data));
      });
    }
    source.addEventListener("beat", onActivity);
    source.addEventListener("ended", () => location.reload());
    source.addEventListener("error", reconnect);
  }

  connect();
}
