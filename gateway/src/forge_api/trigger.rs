//! Verifies a webhook's request for a job against the forge's API. The server receives the webhook, but has no forge
//! credential with which to verify it.

use axum::http::StatusCode;
use hangar_domain::brief::{Brief, Remark, clean_heading, title};
use hangar_domain::forge::{Deed, Trigger};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_store::gateway::{Ruling, Task};
use serde_json::Value;

use super::client::{Client, Failure, Kind};
use super::review;

/// One request for a job: an opened or labelled issue, a comment or a review.
pub struct Request {
    /// Identifies the request, so that a redelivered webhook starts no second job.
    pub key: String,
    pub comment: Option<String>,
}

/// Finds the requests behind a webhook, checks the sender's access, and has the database start or refuse a job for
/// each.
pub async fn decide(forge: &Client<'_>, task: &Task, trigger: &Trigger) -> Result<(), Failure> {
    let requests = match &trigger.deed {
        Deed::Opened => vec![Request { key: format!("issue:{}", trigger.number), comment: None }],
        Deed::Commented { key, text } => vec![match trigger.review.filter(|_| !forge.is_gitea()) {
            Some(id) => review::on_github(forge, trigger, id, key, text).await?,
            None => Request { key: key.clone(), comment: Some(text.clone()) },
        }],
        Deed::Labelled(_) => labelling(forge, trigger).await?.into_iter().collect(),
        Deed::Reviewed => review::recent_on_gitea(forge, trigger).await?,
    };
    for request in requests {
        let mut ruling = build_ruling(trigger, request, may_write(forge, &trigger.sender).await?);
        if ruling.may_write
            && trigger.on_pull
            && forge.get(&format!("pulls/{}", trigger.number)).await?["state"] != "open"
        {
            ruling.refusal = Some(Cause::new(Reason::PullRequestClosed, "the pull request is closed"));
        }
        if !forge.gateway.store.decide_trigger(task.id, &ruling).await? {
            return Err(Failure {
                message: "another job is at work on that branch".into(),
                kind: Kind::Busy,
            });
        }
    }
    Ok(())
}

async fn may_write(forge: &Client<'_>, sender: &str) -> Result<bool, Failure> {
    let name: String = url::form_urlencoded::byte_serialize(sender.as_bytes()).collect();
    match forge.get(&format!("collaborators/{name}/permission")).await {
        Ok(answer) => Ok(["write", "admin", "owner"].iter().any(|level| answer["permission"] == *level)),
        Err(failure) if failure.kind == Kind::Refused(StatusCode::NOT_FOUND) => Ok(false),
        Err(failure) => Err(failure),
    }
}

/// Finds the latest event that added the Repository's issue label, and returns a request if the webhook's sender caused
/// it. This reads the issue's history, because a webhook has no id for that event, and Gitea's webhook does not say
/// which label changed.
async fn labelling(forge: &Client<'_>, trigger: &Trigger) -> Result<Option<Request>, Failure> {
    let label = forge.repository.issue_label.as_deref().unwrap_or_default().to_lowercase();
    let (list, actor) = if forge.is_gitea() { ("timeline", "user") } else { ("events", "actor") };
    let events = forge.list(&format!("issues/{}/{list}", trigger.number), &[], usize::MAX).await?;
    let adds_it = |event: &&Value| {
        (event["event"] == "labeled" || (event["type"] == "label" && event["body"] == "1"))
            && text(&event["label"]["name"]).to_lowercase() == label
    };
    let unlisted = || Failure {
        message: format!("issue {} shows no adding of the label {label}", trigger.number),
        kind: Kind::LikelyPermanent,
    };
    let event =
        events.iter().filter(adds_it).max_by_key(|event| event["id"].as_u64()).ok_or_else(unlisted)?;
    Ok((event[actor]["login"] == trigger.sender)
        .then(|| Request { key: format!("label:{}", event["id"]), comment: None }))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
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
