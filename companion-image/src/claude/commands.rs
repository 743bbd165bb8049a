//! Decides which of the CLI's commands a request may run.

use hangar_domain::command::Command;
use serde_json::Value;

/// The other built-in commands change the CLI's settings or its conversation behind Hangar's back, or need a terminal.
const SAFE_BUILT_INS: [&str; 6] =
    ["code-review", "compact", "context", "init", "security-review", "simplify"];

/// Takes the `commands` of the CLI's answer to `initialize`.
pub fn allowed(listed: &Value) -> Vec<Command> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    // A command that does not say where it comes from may be built in.
    let is_allowed = |command: &&Value| {
        (command["source"].is_string() && command["builtin"] != true)
            || SAFE_BUILT_INS.iter().any(|name| command["name"] == *name)
    };
    let commands = listed.as_array().into_iter().flatten().filter(is_allowed);
    commands
        .map(|command| Command {
            name: text(&command["name"]),
            description: text(&command["description"]),
            argument_hint: text(&command["argumentHint"]),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_repositorys_commands_and_the_safe_built_in_ones_are_allowed() {
        let listed = json!([
            {"name": "greet", "source": "project"},
            {"name": "compact", "builtin": true},
            {"name": "config", "builtin": true, "source": "builtin"},
            {"name": "clear"},
        ]);
        assert_eq!(
            Vec::from_iter(allowed(&listed).into_iter().map(|command| command.name)),
            ["greet", "compact"]
        );
    }
}
