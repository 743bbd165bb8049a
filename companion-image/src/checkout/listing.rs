//! Looks up one branch's tip on the forge with a single `ls-refs` request. `git ls-remote` takes two requests, and
//! lists every branch.

use std::time::Duration;

use anyhow::Context;
use hangar_domain::branch::BranchName;
use hangar_domain::commit::CommitId;

use super::Checkout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

impl Checkout {
    /// Returns the tip of the session's branch on the forge. Falls back to `git ls-remote` outside a sandbox, in direct
    /// mode, and after any error: the forge may lack version 2 of the protocol, and git's error messages say more.
    pub(super) async fn tip_on_forge(&self) -> anyhow::Result<Option<CommitId>> {
        match self.list_own_branch().await {
            Err(_) => self.git.tip_on_forge(&self.branch).await,
            tip => tip,
        }
    }

    async fn list_own_branch(&self) -> anyhow::Result<Option<CommitId>> {
        let (route, assignment) =
            self.route.as_ref().filter(|(_, assignment)| !assignment.direct).context("no gateway")?;
        let response = route
            .client()?
            .post(route.url_for(&format!("git/{}.git/git-upload-pack", assignment.repository.name)))
            .bearer_auth(route.token.expose())
            .header("git-protocol", "version=2")
            .timeout(REQUEST_TIMEOUT)
            .body(ls_refs_request(&self.branch, self.start().is_some_and(|commit| commit.len() == 64)))
            .send()
            .await?;
        parse_ls_refs(&response.error_for_status()?.text().await?, &self.branch)
    }
}

fn ls_refs_request(branch: &BranchName, is_sha256: bool) -> String {
    let packet = |line: &str| format!("{:04x}{line}\n", line.len() + 5);
    let format = if is_sha256 { packet("object-format=sha256") } else { String::new() };
    format!(
        "{}{format}0001{}0000",
        packet("command=ls-refs"),
        packet(&format!("ref-prefix {}", branch.full_ref()))
    )
}

fn parse_ls_refs(answer: &str, branch: &BranchName) -> anyhow::Result<Option<CommitId>> {
    let mut tip = None;
    for line in answer.strip_suffix("0000").context("it is cut short")?.split_inclusive('\n') {
        let listed = line.strip_prefix(&format!("{:04x}", line.len())).and_then(|line| line.split_once(' '));
        let (commit, name) = listed.context("it lists no ref")?;
        let commit: CommitId = commit.parse()?;
        tip = tip.or((name.trim_end_matches('\n') == branch.full_ref()).then_some(commit));
    }
    Ok(tip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_answer_counts_and_only_the_exact_name() {
        let read = |answer: &str| {
            parse_ls_refs(answer, &"a".parse().unwrap()).map(|tip| tip.map(|tip| tip.to_string())).ok()
        };
        let (ours, other) = ("1".repeat(40), format!("003b{} refs/heads/ab\n", "2".repeat(40)));
        assert_eq!(read(&format!("003a{ours} refs/heads/a\n{other}0000")), Some(Some(ours)));
        assert_eq!([read("0000"), read(&format!("{other}0000"))], [Some(None), Some(None)]);
        assert_eq!([read(""), read(&other), read("000cERR bad\n0000")], [None, None, None]);
    }
}
