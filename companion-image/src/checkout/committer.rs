//! The names under which a sandbox commits.

use hangar_domain::agent::AgentKind;

/// Returns the name and the email address.
pub fn of(agent: AgentKind) -> (&'static str, &'static str) {
    match agent {
        AgentKind::ClaudeCode => ("Claude (Hangar)", "claude@hangar.invalid"),
        AgentKind::Codex => ("Codex (Hangar)", "codex@hangar.invalid"),
    }
}

/// True if a sandbox made the commit, with whichever agent.
pub fn is_hangars(email: &str) -> bool {
    AgentKind::ALL.iter().any(|agent| of(*agent).1 == email)
}
