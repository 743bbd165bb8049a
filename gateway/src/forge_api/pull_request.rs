//! Opens a branch's draft pull request, unless it has one.

use hangar_domain::forge::PullRequest;
use hangar_store::gateway::{Proposal, Task};
use serde_json::{Value, json};

use super::client::{Client, Failure, Kind};
use super::text;

/// They come newest first, and the one that is looked for is hours old at most.
const CLOSED_PAGES: usize = 4;

pub async fn open(forge: &Client<'_>, task: &Task, proposal: &Proposal) -> Result<PullRequest, Failure> {
    let mut found = of_branch(forge, proposal, "open", usize::MAX).await?.pop();
    // An attempt whose answer was lost may have opened one, which someone has closed since.
    if found.is_none() && task.attempt > 1 {
        found = of_branch(forge, proposal, "closed", CLOSED_PAGES)
            .await?
            .into_iter()
            .find(|pull| text::is_from(task.id, pull));
    }
    let pull = match found {
        Some(pull) => pull,
        None => create(forge, task, proposal).await?,
    };
    // It becomes a link in Hangar's pages.
    let url =
        pull["html_url"].as_str().filter(|url| url.starts_with("https://") || url.starts_with("http://"));
    let (number, url) = pull["number"]
        .as_u64()
        .zip(url)
        .ok_or_else(|| Failure::passing("the forge's answer names no pull request"))?;
    Ok(PullRequest { number, url: url.into() })
}

async fn create(forge: &Client<'_>, task: &Task, proposal: &Proposal) -> Result<Value, Failure> {
    let (title, body) = text::pull_request(task.id, proposal, forge.gateway.config.public_url.as_ref());
    // To Gitea, a draft is a title.
    let title = if forge.is_gitea() { format!("WIP: {title}") } else { title };
    let wanted =
        json!({"title": title, "body": body, "head": proposal.branch, "base": proposal.base, "draft": true});
    match forge.post("pulls", &wanted).await {
        // Someone may have been faster.
        Err(failure) if matches!(failure.kind, Kind::Refused(_)) => {
            of_branch(forge, proposal, "open", usize::MAX).await?.pop().ok_or(failure)
        }
        outcome => outcome,
    }
}

/// A fork's branch can have the same name. Gitea ignores the filter.
async fn of_branch(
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
