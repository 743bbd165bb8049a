//! Verifies a webhook's request for a job against the forge's API. The server receives the webhook, but has no forge
//! credential with which to verify it.

use hangar_domain::agent::{AgentKind, Mention};
use hangar_domain::brief::{Brief, Remark, clean_heading, title};
use hangar_domain::forge::{Deed, Trigger};
use hangar_domain::markdown::first_mention;
use hangar_domain::outcome::Cause;
use hangar_domain::pull_request::PullRequestState;
use hangar_domain::reason::Reason;
use hangar_store::gateway::{Ruling, Task};

use super::failure::{Failure, Kind, Outcome};
use super::forges::{Feedback, Post, Subject};
use super::{Remote, review};

/// How many of the sender's latest reviews to examine. Several may have arrived before the first webhook is processed.
const RECENT_REVIEWS: usize = 3;

/// One request for a job: an opened or labelled issue, a comment or a review.
struct Request {
    /// Identifies the request, so that a redelivered webhook starts no second job.
    key: String,
    comment: Option<String>,
}

/// Finds the requests behind a webhook, checks the sender's access, and has the database start or refuse a job for
/// each.
pub async fn decide(remote: &Remote<'_>, task: &Task, trigger: &Trigger) -> Outcome<()> {
    let requests = match &trigger.deed {
        Deed::Opened => vec![Request { key: format!("issue:{}", trigger.number), comment: None }],
        Deed::Commented { key, text } => vec![with_its_review(remote, trigger, key, text).await?],
        Deed::Labelled(_) => labelling(remote, trigger).await?.into_iter().collect(),
        Deed::Reviewed => recent_reviews(remote, trigger).await?,
    };
    for request in requests {
        let agent = named_agent(trigger, &request, &remote.repository.mentions);
        let may_write = remote.api.may_write(&trigger.sender).await?;
        let mut ruling = Ruling { agent, ..build_ruling(trigger, request, may_write) };
        if ruling.may_write
            && trigger.on_pull
            && remote.api.pull(trigger.number).await?.state != PullRequestState::Open
        {
            ruling.refusal = Some(Cause::new(Reason::PullRequestClosed, "the pull request is closed"));
        }
        if !remote.gateway.store.decide_trigger(task.id, &ruling).await? {
            return Err(Failure {
                message: "another job is at work on that branch".into(),
                kind: Kind::Busy,
            });
        }
    }
    Ok(())
}

/// A label names no agent, whatever the issue's text mentions.
fn named_agent(trigger: &Trigger, request: &Request, mentions: &[Mention]) -> Option<AgentKind> {
    let texts = match &request.comment {
        Some(comment) => vec![comment],
        None if trigger.deed == Deed::Opened => vec![&trigger.title, &trigger.body],
        None => Vec::new(),
    };
    texts.into_iter().find_map(|text| first_mention(text, mentions))?.agent_among(mentions)
}

async fn senders_feedback(remote: &Remote<'_>, trigger: &Trigger) -> Outcome<Vec<Feedback>> {
    let mut all = remote.api.feedback(Subject::Pull(trigger.number)).await?;
    all.retain(|feedback| feedback.author == trigger.sender);
    Ok(all)
}

/// A forge sends a webhook for a review and one for each of its comments. All of them give the same request, so however
/// many of them mention the agent, one job starts. `key` and `sent` are the part that this webhook held, which is used
/// as it was sent.
async fn with_its_review(remote: &Remote<'_>, trigger: &Trigger, key: &str, sent: &str) -> Outcome<Request> {
    let all = if trigger.review.is_some() { senders_feedback(remote, trigger).await? } else { Vec::new() };
    let Some(whole) = all.iter().find(|feedback| feedback.posts.iter().any(|post| post.key == key)) else {
        return Ok(Request { key: key.into(), comment: Some(sent.into()) });
    };
    let sent = Post { body: sent.into(), ..Post::default() };
    let posts = Vec::from_iter(whole.said().map(|post| if post.key == key { &sent } else { post }));
    Ok(Request { key: whole.key.clone(), comment: Some(review::joined(&posts)) })
}

/// Returns a request for each of the sender's recent reviews that mentions the agent, since Gitea's webhook does not
/// say which review it is for.
async fn recent_reviews(remote: &Remote<'_>, trigger: &Trigger) -> Outcome<Vec<Request>> {
    let mut reviews = senders_feedback(remote, trigger).await?;
    reviews.retain(|feedback| feedback.key.starts_with("review:"));
    let recent = reviews[reviews.len().saturating_sub(RECENT_REVIEWS)..]
        .iter()
        .filter(|one| one.mention(&remote.repository.mentions).is_some());
    let request = |one: &Feedback| Request {
        key: one.key.clone(),
        comment: Some(review::joined(&Vec::from_iter(one.said()))),
    };
    Ok(recent.map(request).collect())
}

/// Finds the latest event that added the Repository's issue label, and returns a request if the webhook's sender caused
/// it. This reads the issue's history, because a webhook has no id for that event, and Gitea's webhook does not say
/// which label changed.
async fn labelling(remote: &Remote<'_>, trigger: &Trigger) -> Outcome<Option<Request>> {
    let label = remote.repository.issue_label.as_deref().unwrap_or_default().to_lowercase();
    let unlisted = || {
        Failure::likely_permanent(format!("issue {} shows no adding of the label {label}", trigger.number))
    };
    let events = remote.api.labellings(trigger.number).await?.into_iter();
    let event = events
        .filter(|event| event.label.to_lowercase() == label)
        .max_by_key(|event| event.id)
        .ok_or_else(unlisted)?;
    Ok((event.actor == trigger.sender).then(|| Request { key: format!("label:{}", event.id), comment: None }))
}

/// Builds what the database needs to decide on a request: the job's prompt and title, or the reason to refuse it.
fn build_ruling(trigger: &Trigger, request: Request, may_write: bool) -> Ruling {
    let Trigger { sender, number, on_pull, body, .. } = trigger;
    let heading = clean_heading(&trigger.title);
    let (prompt, background) = match &request.comment {
        None => (format!("Resolve issue #{number}: {heading}\n\n{body}"), vec![]),
        Some(comment) if *on_pull => (
            comment.clone(),
            vec![Remark { author: format!("pull request #{number}"), body: format!("{heading}: {body}") }],
        ),
        Some(comment) => (format!("{comment}\n\nThat is about issue #{number}: {heading}\n\n{body}"), vec![]),
    };
    let brief = match may_write {
        true => Brief::from(&format!("{sender} on the forge"), &prompt).map(|brief| brief.after(&background)),
        false => Err(Cause::new(Reason::NoWriteAccess, format!("{sender} may not write to the repository"))),
    };
    let (prompt, text) = brief.clone().map(|brief| (brief.request, brief.text)).unwrap_or_default();
    Ruling {
        key: request.key,
        sender: sender.clone(),
        number: *number,
        on_pull: *on_pull,
        is_comment: request.comment.is_some(),
        may_write,
        refusal: brief.err(),
        title: title(if *on_pull { &prompt } else { &heading }),
        prompt,
        brief: text,
        agent: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issue_and_a_comment_arrive_as_they_were_typed() {
        let typed = "10² （３件） می\u{200c}خواهم";
        let trigger = Trigger {
            sender: "dev".into(),
            number: 5,
            on_pull: false,
            title: format!("{typed}\u{202e}"),
            body: typed.into(),
            deed: Deed::Opened,
            review: None,
        };
        let ruling = |comment| build_ruling(&trigger, Request { key: "key".into(), comment }, true);
        let issue = format!("issue #5: {typed}\n\n{typed}");
        assert_eq!(ruling(None).title, typed);
        assert_eq!(ruling(None).prompt, format!("Resolve {issue}"));
        assert_eq!(ruling(Some(typed.to_owned())).prompt, format!("{typed}\n\nThat is about {issue}"));
    }
}
