//! What the agent is told about its pull request and the forge.

use std::path::{Path, PathBuf};

use hangar_domain::companion::Assignment;

pub const SERVER_NAME: &str = "hangar";
/// The gateway's tools that change nothing, under the names that the CLI gives them.
pub const READING_TOOLS: [&str; 4] = [
    "mcp__hangar__read_issue",
    "mcp__hangar__read_pull_request",
    "mcp__hangar__list_checks",
    "mcp__hangar__read_log",
];

const TEMPLATE_FOLDERS: [&str; 5] = [".github", ".gitea", "", "docs", ".gitlab/merge_request_templates"];

/// Returns lines for the system prompt.
pub fn instructions(assignment: &Assignment, checkout: &Path) -> String {
    let mut lines = String::new();
    if !assignment.protected_paths.is_empty() {
        let paths = assignment.protected_paths.join(", ");
        lines += &format!(
            "- No change to these paths can be pushed, so leave such a change to a person: {paths}\n"
        );
    }
    if assignment.has_forge_tools && !assignment.job.as_ref().is_some_and(|job| job.is_private) {
        lines += "- Whenever you have changed what the branch does, call mcp__hangar__describe_pull_request before you \
            stop. Write for a reviewer who has not seen this conversation, and cover the whole branch.";
        lines.extend(template(checkout).map(|path| format!(" Follow the template in `{}`.", path.display())));
        lines.push('\n');
    }
    lines
}

/// Finds the repository's template for pull requests. The forges accept its name in any letter case.
fn template(checkout: &Path) -> Option<PathBuf> {
    TEMPLATE_FOLDERS.iter().find_map(|folder| {
        let wanted = if folder.starts_with(".gitlab") { "default.md" } else { "pull_request_template.md" };
        let mut names = checkout.join(folder).read_dir().ok()?.flatten().map(|entry| entry.file_name());
        Some(Path::new(folder).join(names.find(|name| name.eq_ignore_ascii_case(wanted))?))
    })
}
