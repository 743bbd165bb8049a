//! Fetches a session's branch, and checks it out without losing anything that is only in this clone.

use anyhow::Result;
use hangar_domain::branch::BranchName;

use crate::clone::git;
use crate::exit::Failure;
use crate::terminal::{self, PLAIN};

fn tracking_ref(branch: &str) -> String {
    format!("refs/remotes/origin/{branch}")
}

/// Fetches the branch and the default branch. Returns the branch's commit, or `None` if the forge does not have it.
pub fn fetch(branch: &str, default_branch: &str) -> Result<Option<String>> {
    if !git(&["status", "--porcelain", "--untracked-files=no"])?.is_empty() {
        return Err(Failure::Refused(
            "this clone has uncommitted changes; commit or stash them first".into(),
        )
        .into());
    }
    // The server's names are checked, since git would read one that starts with a hyphen as an option.
    let (wanted, default) =
        (BranchName::exact(branch)?.full_ref(), BranchName::exact(default_branch)?.full_ref());
    if git(&["ls-remote", "origin", &wanted])?.is_empty() {
        return Ok(None);
    }
    let refspecs = [
        format!("+{wanted}:{}", tracking_ref(branch)),
        format!("+{default}:{}", tracking_ref(default_branch)),
    ];
    git(&["fetch", "--quiet", "--no-recurse-submodules", "origin", &refspecs[0], &refspecs[1]])?;
    git(&["rev-parse", "--verify", &tracking_ref(branch)]).map(Some)
}

/// Lists the files of Claude Code's settings that the branch has changed since it left the default branch.
pub fn changed_settings(tip: &str, default_branch: &str) -> Result<Vec<String>> {
    let range = format!("{}...{tip}", tracking_ref(default_branch));
    let changed = git(&[
        "diff",
        "--name-only",
        "--no-renames",
        "--no-relative",
        "--ignore-submodules=none",
        "-z",
        &range,
        "--",
    ])?;
    Ok(changed.split('\0').filter(|path| is_setting(path)).map(Into::into).collect())
}

/// Some file systems ignore letter case, so `.Claude` counts too. Claude Code also reads these in subfolders.
fn is_setting(path: &str) -> bool {
    path.split('/').any(|part| [".CLAUDE", ".MCP.JSON"].contains(&&*part.to_uppercase()))
}

pub fn check_out(branch: &str, tip: &str) -> Result<()> {
    let local = format!("refs/heads/{branch}");
    let exists = git(&["rev-parse", "--verify", "--quiet", &local]).is_ok();
    if exists && git(&["merge-base", "--is-ancestor", &local, tip]).is_err() {
        return Err(Failure::Refused(format!(
            "your own {branch} has commits that the session's lacks; push or rename it first"
        ))
        .into());
    }
    // Git refuses to overwrite an untracked file, and with this option also an ignored one.
    git(&[
        "checkout",
        "--quiet",
        "--no-overwrite-ignore",
        "--no-recurse-submodules",
        "-B",
        branch,
        &tracking_ref(branch),
    ])
    .map_err(|error| Failure::Refused(error.to_string()))?;
    terminal::note(PLAIN, &format!("Checked out {branch} at {tip:.7}."));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_known_in_any_folder_and_any_letter_case() {
        for path in [".claude", ".claude/settings.json", "web/.Claude/skills/a/SKILL.md", ".MCP.json"] {
            assert!(is_setting(path), "{path}");
        }
        assert!(!is_setting("docs/claude/mcp.json") && !is_setting(".claudeignore"));
    }
}
