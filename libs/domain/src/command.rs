//! The commands and skills that a request can run, as in `@claude /review 12`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::brief::clean_line;
use crate::markdown::is_mention;
use crate::scrub::scrub;
use crate::text::truncate;

const MAX_LISTED: usize = 500;
const MAX_NAME_BYTES: usize = 128;
const MAX_TEXT_BYTES: usize = 200;

/// A command or a skill that a request may name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Command {
    pub name: String,
    pub description: String,
    /// What to write after the name. It may be empty.
    pub argument_hint: String,
}

/// Makes a companion's list fit to store and to show.
pub fn clean_list(commands: Vec<Command>) -> Vec<Command> {
    let line = |text: &str| truncate(&clean_line(&scrub(text)), MAX_TEXT_BYTES);
    let cleaned = commands.into_iter().filter(|command| is_name(&command.name)).map(|command| Command {
        description: line(&command.description),
        argument_hint: line(&command.argument_hint),
        name: command.name,
    });
    cleaned.take(MAX_LISTED).collect()
}

fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "-_:.".contains(c))
}

/// A request that has the form of a command. Whether such a command exists is up to the companion.
#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub name: String,
    pub arguments: String,
}

impl Invocation {
    /// Accepts only a request that starts with `/name`, or with a mention of an agent and then `/name`.
    pub fn parse(request: &str) -> Option<Self> {
        fn first_word(text: &str) -> (&str, &str) {
            let text = text.trim();
            text.split_once(char::is_whitespace).unwrap_or((text, ""))
        }
        let (word, rest) = first_word(request);
        let names_agent = is_mention(clean_line(word).trim_end_matches([',', ':']));
        let (word, rest) = if names_agent { first_word(rest) } else { (word, rest) };
        let name = word.strip_prefix('/').filter(|name| is_name(name))?;
        Some(Self { name: name.into(), arguments: rest.trim().into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_that_starts_with_a_name_is_a_command() {
        let parsed =
            |request| Invocation::parse(request).map(|found| format!("{}|{}", found.name, found.arguments));
        assert_eq!(parsed("@Claude,  /db:migrate up\n2").as_deref(), Some("db:migrate|up\n2"));
        assert_eq!(parsed("/compact").as_deref(), Some("compact|"));
        for text in
            ["@claude run /compact", "@claude /tmp/log is full", "> /compact", "@claude /", "a\n/compact"]
        {
            assert_eq!(parsed(text), None, "{text}");
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_command_reads_the_same_when_it_is_written_out_again(request in r"(@claude,? )?/?(review|:|-|/|\.\.| |\n|\PC){0,8}") {
            if let Some(found) = Invocation::parse(&request) {
                prop_assert!(!found.name.contains(['/', ' ', '\n']));
                prop_assert_eq!(Invocation::parse(&format!("/{} {}", found.name, found.arguments)), Some(found));
            }
        }
    }
}
