//! Checks with the forge what a webhook asks for. The server, which took the webhook, has no credential to do so.

use axum::http::StatusCode;
use hangar_domain::brief::{Brief, Remark, clean_line, title};
use hangar_domain::forge::{Deed, MARK, Trigger, on_line};
use hangar_domain::markdown::{mentions_agent, without_comments};
use hangar_domain::outcome::Cause;
use hangar_store::gateway::{Ruling, Task};
use serde_json::Value;

use super::client::{Client, Failure, Kind};

/// Of one sender's, since several may have come before the first is looked at.
const RECENT_REVIEWS: usize = 3;

struct Request {
    key: String,
    comment: Option<String>,
}

pub async fn decide(forge: &Client<'_>, task: &Task, trigger: &Trigger) -> Result<(), Failure> {
    let requests = match &trigger.deed {
        Deed::Opened => vec![Request { key: format!("issue:{}", trigger.number), comment: None }],
        Deed::Commented { key, text } => vec![Request { key: key.clone(), comment: Some(text.clone()) }],
        Deed::Labelled(_) => labelling(forge, trigger).await?.into_iter().collect(),
        Deed::Reviewed => reviews(forge, trigger).await?,
    };
    for request in requests {
        let mut ruling = rule(trigger, request, may_write(forge, &trigger.sender).await?);
        if ruling.may_write
            && trigger.on_pull
            && forge.get(&format!("pulls/{}", trigger.number)).await?["state"] != "open"
        {
            ruling.refusal = Some(Cause::new("PullRequestClosed", "the pull request is closed"));
        }
        if !forge.gateway.store.decide_trigger(task.id, &ruling).await? {
            return Err(Failure::passing("another job is at work on that branch"));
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

/// A webhook has no id for a label's adding, and Gitea's does not say which label changed. The issue's history does.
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
        kind: Kind::LikelyLasting,
    };
    let event =
        events.iter().filter(adds_it).max_by_key(|event| event["id"].as_u64()).ok_or_else(unlisted)?;
    Ok((event[actor]["login"] == trigger.sender)
        .then(|| Request { key: format!("label:{}", event["id"]), comment: None }))
}

async fn reviews(forge: &Client<'_>, trigger: &Trigger) -> Result<Vec<Request>, Failure> {
    let path = format!("pulls/{}/reviews", trigger.number);
    let mut reviews = forge.list(&path, &[], usize::MAX).await?;
    reviews.retain(|review| {
        review["user"]["login"] == trigger.sender
            && !["PENDING", "REQUEST_REVIEW"].contains(&text(&review["state"]))
    });
    let mut requests = Vec::new();
    for review in &reviews[reviews.len().saturating_sub(RECENT_REVIEWS)..] {
        let lines = forge.get(&format!("{path}/{}/comments", review["id"])).await?;
        // A reply joins the review that it answers, and has a webhook of its own.
        let is_part = |line: &&Value| {
            line["user"]["login"] == trigger.sender
                && moment(&line["created_at"]) <= moment(&review["updated_at"])
        };
        let lines = lines.as_array().into_iter().flatten().filter(is_part);
        let visible = |said: &Value| {
            without_comments(
                Some(text(&said["body"])).filter(|body| !body.starts_with(MARK)).unwrap_or_default(),
            )
        };
        let mut parts = vec![visible(review)];
        parts
            .extend(lines.map(|line| on_line(&visible(line), text(&line["path"]), text(&line["diff_hunk"]))));
        if parts.iter().any(|part| mentions_agent(part)) {
            requests
                .push(Request { key: format!("review:{}", review["id"]), comment: Some(parts.join("\n\n")) });
        }
    }
    Ok(requests)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn moment(value: &Value) -> Option<jiff::Timestamp> {
    text(value).parse().ok()
}

fn rule(trigger: &Trigger, request: Request, may_write: bool) -> Ruling {
    let Trigger { sender, number, on_pull, body, .. } = trigger;
    let heading = clean_line(&trigger.title);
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
        false => Err(Cause::new("NoWriteAccess", format!("{sender} may not write to the repository"))),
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
