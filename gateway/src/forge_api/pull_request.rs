//! Opens a draft pull request for a branch, unless the branch already has one. Where the forge has no drafts, it
//! opens an ordinary pull request.

use hangar_domain::branch::BranchName;
use hangar_domain::forge::PullRequest;
use hangar_store::gateway::{Proposal, Task};
use serde_json::{Value, json};

use super::client::{Client, Failure, Kind};
use super::text;
use crate::git::Forge;

/// GitHub says this for a private repository on some plans.
const NO_DRAFTS: &str = "Draft pull requests are not supported";
/// How many pages of closed pull requests to search. The forge lists the newest first, and one that an earlier attempt
/// opened is at most a few hours old.
const CLOSED_PAGES: usize = 4;

pub async fn open(forge: &Client<'_>, task: &Task, proposal: &Proposal) -> Result<PullRequest, Failure> {
    let mut found = pulls_for_branch(forge, proposal, "open", usize::MAX).await?.pop();
    // An earlier attempt whose response was lost may have opened a pull request that someone has since closed.
    if found.is_none() && task.attempt > 1 {
        found = pulls_for_branch(forge, proposal, "closed", CLOSED_PAGES)
            .await?
            .into_iter()
            .find(|pull| text::is_from(task.id, pull));
    }
    let pull = match found {
        Some(pull) => pull,
        None => create(forge, task, proposal).await?,
    };
    // Accept only an HTTP or HTTPS URL, because it becomes a link in Hangar's pages.
    let url =
        pull["html_url"].as_str().filter(|url| url.starts_with("https://") || url.starts_with("http://"));
    let (number, url) = pull["number"]
        .as_u64()
        .zip(url)
        .ok_or_else(|| Failure::transient("the forge's answer names no pull request"))?;
    Ok(PullRequest { number, url: url.into() })
}

async fn create(forge: &Client<'_>, task: &Task, proposal: &Proposal) -> Result<Value, Failure> {
    let (title, body) = text::pull_request(task.id, proposal, forge.gateway.config.public_url.as_ref());
    // Gitea marks a pull request as a draft by a `WIP:` prefix in its title.
    let title = if forge.is_gitea() { format!("WIP: {title}") } else { title };
    let mut wanted =
        json!({"title": title, "body": body, "head": proposal.branch, "base": proposal.base, "draft": true});
    loop {
        let failure = match forge.post("pulls", &wanted).await {
            Err(failure) if matches!(failure.kind, Kind::Refused(_)) => failure,
            outcome => return outcome,
        };
        if wanted["draft"] == true && failure.message.contains(NO_DRAFTS) {
            wanted["draft"] = json!(false);
        } else if let Some(fallback) = &proposal.fallback_base
            && wanted["base"] != fallback.as_str()
            && is_gone(forge, &proposal.base).await?
        {
            wanted["base"] = json!(fallback);
        } else {
            // Someone else may have opened a pull request for the branch in the meantime.
            return pulls_for_branch(forge, proposal, "open", usize::MAX).await?.pop().ok_or(failure);
        }
    }
}

async fn is_gone(forge: &Client<'_>, branch: &BranchName) -> Result<bool, Failure> {
    let git = Forge::open(forge.gateway, forge.repository.address.clone(), true).await?;
    Ok(git.tips(&[branch]).await?.is_empty())
}

/// Lists the branch's pull requests in the given state. The results are filtered again here, because Gitea ignores the
/// `head` parameter and a fork's branch can have the same name.
async fn pulls_for_branch(
    forge: &Client<'_>,
    proposal: &Proposal,
    state: &str,
    max_pages: usize,
) -> Result<Vec<Value>, Failure> {
    let head = format!("{}:{}", forge.owner, proposal.branch);
    let mut pulls = forge.list("pulls", &[("state", state), ("head", &head)], max_pages).await?;
    pulls.retain(|pull| {
        let name = &pull["head"][if forge.is_gitea() { "label" } else { "ref" }];
        name == proposal.branch.as_str() && pull["head"]["repo"]["id"] == pull["base"]["repo"]["id"]
    });
    Ok(pulls)
}
