//! Builds the text that Hangar adds to an agent's system prompt.

use std::path::Path;

use hangar_domain::companion::Assignment;

use super::{Cli, forge};
use crate::files::Files;

/// `question_tool` is the name of the CLI's tool that puts a question to people.
pub fn compose(
    cli: &Cli,
    assignment: &Assignment,
    checkout: &Path,
    files: &Files,
    question_tool: &str,
) -> String {
    let delivery =
        if assignment.job.is_some() { include_str!("in_a_job.md") } else { include_str!("in_a_session.md") };
    let mut instructions = include_str!("instructions.md")
        .replace("{question_tool}", question_tool)
        .replace("{place}", &cli.location_prompt)
        .replace("{delivery}", &(delivery.to_owned() + &forge::instructions(assignment, checkout)))
        .replace("{attachments}", &files.attachments.to_string_lossy())
        .replace("{outbox}", &files.outbox.to_string_lossy())
        .replace("{branch}", assignment.branch.as_str());
    if let Some(more) = &assignment.settings.instructions {
        instructions += &format!("\nThe team that runs Hangar adds these instructions.\n\n{more}\n");
    }
    instructions
}
