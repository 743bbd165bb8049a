// The agents that can be asked in the open room.

import { find } from "./dom.js";

/** Their handles, with the usual agent's first. */
export const AGENTS = (find("#room")?.dataset.agents ?? "agent").split(" ");

/** Every handle that names an agent, as part of a regular expression. */
export const ANY_AGENT = "(?:claude|codex|agent)";
