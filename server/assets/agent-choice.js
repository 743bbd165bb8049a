// Offers the agents that the chosen repository's SandboxClass allows, or all of them for a person's own machine.

import { all, find } from "./dom.js";

const [label] = all("#agent-choice");
const agent = /** @type {HTMLSelectElement} */ (find("select", label));
const repository = /** @type {HTMLSelectElement} */ (find("select[name=repository]"));
const companion = /** @type {HTMLSelectElement | null} */ (find("select[name=companion]"));

function suggestModels() {
  // The suggestions are Claude's aliases.
  for (const option of all("#models option")) option.toggleAttribute("disabled", agent.value !== "ClaudeCode");
}

function offerAgents() {
  const allowed = repository.selectedOptions[0].dataset.agents?.split(" ").filter(Boolean) ?? [];
  for (const option of agent.options) option.disabled = !companion?.value && !allowed.includes(option.value);
  agent.value = allowed[0] ?? agent.options[0].value;
  // A disabled field is not sent, so the SandboxClass then decides.
  agent.disabled = label.hidden = allowed.length < 2 && !companion?.value;
  suggestModels();
}

agent.addEventListener("change", suggestModels);
repository.addEventListener("change", offerAgents);
companion?.addEventListener("change", offerAgents);
offerAgents();
