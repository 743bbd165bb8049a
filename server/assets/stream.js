// A room's event stream. It resumes from the last event that was handled, on whichever server answers.

import { Refusal, request } from "./api.js";
import { find } from "./dom.js";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 8000;
/** The server sends a beat every 15 seconds. A connection can die with no error, as when a laptop sleeps. */
const SILENCE_MS = 40_000;

/**
 * @param {string} room
 * @param {string} lastEvent
 * @param {Record<string, (html: string) => void>} handlers
 */
export function follow(room, lastEvent, handlers) {
  let pause = FIRST_PAUSE_MS;

  function connect() {
    const source = new EventSource(`/parts/rooms/${room}/events?after=${lastEvent}`);
    let watchdog = setTimeout(reconnect, SILENCE_MS);

    function heard() {
      clearTimeout(watchdog);
      watchdog = setTimeout(reconnect, SILENCE_MS);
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
      await request("GET", `/api/rooms/${room}`).catch((error) => {
        if (error instanceof Refusal && [401, 404].includes(error.status)) location.reload();
      });
    }

    for (const [kind, handle] of Object.entries(handlers)) {
      source.addEventListener(kind, (event) => {
        heard();
        lastEvent = event.lastEventId || lastEvent;
        handle(JSON.parse(event.data));
      });
    }
    source.addEventListener("beat", heard);
    source.addEventListener("ended", () => location.reload());
    source.addEventListener("error", reconnect);
  }

  connect();
}
