//! Opens a branch's pull request unless it already has one, and edits it later.

use axum::http::StatusCode;
use hangar_domain::branch::BranchName;
use hangar_domain::forge::PullRequest;
use hangar_domain::pull_request::PullRequestState;
use hangar_store::gateway::{Attempt, Edit, Proposal, Task, Written};

use super::failure::{Failure, Outcome};
use super::forges::{NewPull, Pull};
use super::{Remote, is_web_url, text};

pub async fn open(remote: &Remote<'_>, task: &Task, proposal: &Proposal) -> Outcome<Attempt> {
    let (api, branch, chosen) = (&remote.api, proposal.branch.as_str(), &proposal.chosen);
    let (title, body) = (text::title(proposal), text::description(proposal, remote.site()));
    let mut found = api.pulls_from(branch, true).await?.pop();
    // An earlier attempt whose response was lost may have opened a pull request that someone has since closed.
    if found.is_none() && task.attempt > 1 {
        found =
            api.pulls_from(branch, false).await?.into_iter().find(|pull| text::is_from(task.id, &pull.body));
    }
    let mut pull = match found {
        Some(pull) => pull,
        None => create(remote, proposal, &title, &text::marked(task.id, &body)).await?,
    };
    if !is_web_url(&pull.url) {
        return Err(Failure::transient("the forge's answer names no pull request"));
    }
    let is_new = text::is_from(task.id, &pull.body);
    if !is_new {
        apply_choice(remote, &mut pull, proposal, (&title, &text::marked(task.id, &body))).await?;
    } else if let Some(asker) = proposal.asker.as_ref().filter(|_| proposal.story.is_some())
        && let Err(failure) = api.assign(&pull, asker).await
    {
        tracing::warn!(task = %task.id, "the pull request stays unassigned: {}", failure.message);
    }
    let written = Written {
        title: chosen.title.is_none().then_some(title),
        body: chosen.body.is_none().then_some(body),
    };
    Ok(Attempt {
        pull_request: Some(PullRequest { number: pull.number, url: pull.url }),
        is_new,
        is_draft: pull.is_draft,
        written: is_new.then_some(written),
        ..Attempt::default()
    })
}

async fn create(remote: &Remote<'_>, proposal: &Proposal, title: &str, body: &str) -> Outcome<Pull> {
    let (api, branch) = (&remote.api, proposal.branch.as_str());
    if let Some(number) = proposal.earlier
        && api.pull(number).await?.state == PullRequestState::Merged
    {
        let message = format!(
            "pull request #{number} has been merged, and another from {branch} would repeat its work"
        );
        return Err(Failure::refused(StatusCode::CONFLICT, message));
    }
    let is_draft = proposal.chosen.draft != Some(false);
    let mut wanted = NewPull { title, body, branch, base: proposal.base.as_str(), is_draft };
    loop {
        let failure = match api.create_pull(&wanted).await {
            Err(failure) if failure.is_refusal() => failure,
            outcome => return outcome,
        };
        match proposal.fallback_base.as_ref().map(BranchName::as_str) {
            Some(fallback) if wanted.base != fallback && remote.tip(&proposal.base).await?.is_none() => {
                wanted.base = fallback
            }
            // Someone else may have opened a pull request for the branch in the meantime.
            _ => return api.pulls_from(branch, true).await?.pop().ok_or(failure),
        }
    }
}

/// Applies what a person chose to a pull request that was already open.
async fn apply_choice(
    remote: &Remote<'_>,
    pull: &mut Pull,
    proposal: &Proposal,
    (title, body): (&str, &str),
) -> Outcome<()> {
    let chosen = &proposal.chosen;
    if pull.is_draft && chosen.draft == Some(false) {
        remote.api.mark_ready(pull).await?;
        pull.is_draft = false;
    }
    let (title, body) = (chosen.title.as_ref().map(|_| title), chosen.body.as_ref().map(|_| body));
    if title.or(body).is_some() {
        remote.api.edit_pull(pull, title, body).await?;
    }
    Ok(())
}

pub async fn edit(remote: &Remote<'_>, task: &Task, edit: &Edit) -> Outcome<Attempt> {
    let pull = remote.api.pull(edit.number).await?;
    let mut attempt = Attempt::default();
    match edit.proposal.as_ref().zip(task.written.as_ref()) {
        _ if pull.state != PullRequestState::Open => {}
        Some((proposal, written)) => {
            let wanted = (text::title(proposal), text::description(proposal, remote.site()));
            let text::Revision { title, body, written } =
                text::revise(written, (&pull.title, &pull.body), wanted);
            if title.is_some() || body.is_some() {
                remote.api.edit_pull(&pull, title.as_deref(), body.as_deref()).await?;
            }
            attempt.written = Some(written);
        }
        None if edit.proposal.is_none() && pull.is_draft => remote.api.mark_ready(&pull).await?,
        None => {}
    }
    Ok(attempt)
}
