// Suggests time zones in a schedule's form, and starts a new schedule with the browser's own.

import { find } from "./dom.js";

const field = /** @type {HTMLInputElement} */ (find("[name=time_zone]"));
field.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
find("#time-zones")?.replaceChildren(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));
