//! Fetches a session's branch, and checks it out without losing anything that is only in this clone.

use std::collections::BTreeSet;
use std::path::Path;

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
    let is_under_way =
        |state: &&str| git(&["rev-parse", "--git-path", state]).is_ok_and(|path| Path::new(&path).exists());
    if ["rebase-merge", "rebase-apply", "BISECT_LOG"].iter().any(is_under_way)
        || !git(&["rev-list", "-1", "HEAD", "--not", "--branches", "--remotes", "--tags"])
            .unwrap_or_default()
            .is_empty()
    {
        let why = "this clone is in a rebase or a bisection, or has commits that are on no branch; finish that, or give them a branch";
        return Err(Failure::Refused(why.into()).into());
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

/// Lists the files of the agents' settings that the branch has changed, or that it has in a form which neither this
/// checkout nor the default branch has. A setting that is a symbolic link is always listed, since the change can be at
/// its target.
pub fn changed_settings(tip: &str, default_branch: &str) -> Result<BTreeSet<String>> {
    let changed = |range: String| {
        let paths = git(&[
            "diff",
            "--name-only",
            "--no-renames",
            "--no-relative",
            "--ignore-submodules=none",
            "-z",
            &range,
            "--",
        ])?;
        anyhow::Ok(BTreeSet::from_iter(paths.split('\0').filter(|path| is_setting(path)).map(String::from)))
    };
    let default = tracking_ref(default_branch);
    let mut settings = changed(format!("{default}...{tip}"))?;
    settings.extend(&changed(format!("{default}..{tip}"))? & &changed(format!("HEAD..{tip}"))?);
    let entries = git(&["ls-tree", "-r", "--full-tree", "-z", tip])?;
    let links =
        entries.split('\0').filter_map(|entry| Some(entry.strip_prefix("120000 ")?.split_once('\t')?.1));
    settings.extend(links.filter(|path| is_setting(path)).map(String::from));
    Ok(settings)
}

/// Some file systems ignore letter case, so `.Claude` counts too. Claude Code also reads these in subfolders.
fn is_setting(path: &str) -> bool {
    path.split('/').any(|part| [".CLAUDE", ".CODEX", ".MCP.JSON"].contains(&&*part.to_uppercase()))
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
    git(&["checkout", "--quiet", "--no-overwrite-ignore", "--no-recurse-submodules", "-B", branch, tip])
        .map_err(|error| Failure::Refused(error.to_string()))?;
    // The commit that was inspected is checked out by its id, since an editor may have fetched a newer one meanwhile.
    git(&["config", &format!("branch.{branch}.remote"), "origin"])?;
    git(&["config", &format!("branch.{branch}.merge"), &local])?;
    terminal::note(PLAIN, &format!("Checked out {branch} at {tip:.7}."));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_known_in_any_folder_and_any_letter_case() {
        for path in [
            ".claude",
            ".claude/settings.json",
            "web/.Claude/skills/a/SKILL.md",
            ".MCP.json",
            ".codex/config.toml",
        ] {
            assert!(is_setting(path), "{path}");
        }
        assert!(!is_setting("docs/claude/mcp.json") && !is_setting(".claudeignore"));
    }
}
