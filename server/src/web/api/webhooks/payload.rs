//! Parses GitHub and Gitea webhook payloads.

use hangar_domain::agent::Mention;
use hangar_domain::forge::{Deed, MARK, Trigger, on_line};
use hangar_domain::markdown::{first_mention, without_comments};
use serde_json::Value;

use super::Webhook;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns what a reader sees of a post, if it asks the agent for something.
pub fn request_in(post: &str, mentions: &[Mention]) -> Result<String, &'static str> {
    let visible = without_comments(post);
    match () {
        () if post.starts_with(MARK) => Err("Hangar wrote it"),
        () if first_mention(&visible, mentions).is_none() => Err("it does not mention @claude"),
        () => Ok(visible),
    }
}

/// The repository's path, as in `acme/app`.
pub fn path(event: &Value) -> &str {
    text(&event["repository"]["full_name"])
}

/// `mentions` are those that count in this repository.
pub fn read(kind: &str, event: &Value, mentions: &[Mention]) -> Webhook {
    let pull =
        if event["issue"]["pull_request"].is_object() { &event["issue"] } else { &event["pull_request"] };
    let heads = [&event["sha"], &event["check_run"]["head_sha"], &event["check_suite"]["head_sha"]];
    Webhook {
        pulls: pull["number"].as_i64().into_iter().collect(),
        head: heads.into_iter().find_map(Value::as_str).map(Into::into),
        trigger: parse(kind, event, mentions),
    }
}

/// Finds the request for a job in a webhook. `Err` says why there is none.
fn parse(kind: &str, event: &Value, mentions: &[Mention]) -> Result<Trigger, &'static str> {
    // The signature does not cover the header that names the event, so the body's shape is checked too.
    let is_issue = event["issue"].is_object();
    let subject = &event[if is_issue { "issue" } else { "pull_request" }];
    let (comment, review) = (&event["comment"], &event["review"]);
    let request_text = |post: &Value| request_in(text(&post["body"]), mentions);
    let labels = |labels: &[Value]| {
        Deed::Labelled(labels.iter().map(|label| text(&label["name"]).replace('\0', "")).collect())
    };
    let all_labels = || labels(subject["labels"].as_array().map_or(&[], Vec::as_slice));
    let deed = match (kind, text(&event["action"])) {
        _ if event["sender"]["type"] == "Bot" => return Err("a bot sent it"),
        ("issues", "opened") if is_issue => match request_text(subject) {
            Err(_) if first_mention(text(&subject["title"]), mentions).is_none() => all_labels(),
            _ => Deed::Opened,
        },
        ("issues", "labeled") if is_issue => labels(std::slice::from_ref(&event["label"])),
        ("issues", "label_updated") if is_issue => all_labels(),
        ("issue_comment", "created") if is_issue => {
            Deed::Commented { key: format!("comment:{}", comment["id"]), text: request_text(comment)? }
        }
        ("pull_request_review_comment", "created") if !is_issue => Deed::Commented {
            key: format!("line:{}", comment["id"]),
            text: on_line(&request_text(comment)?, text(&comment["path"]), text(&comment["diff_hunk"])),
        },
        ("pull_request_review", "submitted") => {
            Deed::Commented { key: format!("review:{}", review["id"]), text: request_text(review)? }
        }
        (_, "reviewed") if review.is_object() => Deed::Reviewed,
        _ => return Err("no such event starts a job"),
    };
    Ok(Trigger {
        sender: event["sender"]["login"].as_str().ok_or("it has no sender")?.into(),
        number: subject["number"]
            .as_u64()
            .filter(|number| i64::try_from(*number).is_ok())
            .ok_or("it names no issue")?,
        on_pull: !is_issue || subject["pull_request"].is_object(),
        title: text(&subject["title"]).into(),
        body: without_comments(text(&subject["body"])),
        review: review["id"].as_u64().or(comment["pull_request_review_id"].as_u64()),
        deed,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_persons_new_and_visible_mention_asks() {
        let comment = |action: &str, sender: &str, body: &str| {
            let event = json!({"action": action, "sender": {"login": "dev", "type": sender},
                "issue": {"number": 1, "body": "a<!-- b -->"}, "comment": {"id": 7, "body": body}});
            parse("issue_comment", &event, &[Mention::Claude]).map(|trigger| (trigger.body, trigger.deed))
        };
        let asked = Deed::Commented { key: "comment:7".into(), text: "@Claude go".into() };
        assert_eq!(comment("created", "User", "@Claude go<!-- and more -->"), Ok(("a".into(), asked)));
        assert_eq!(comment("edited", "User", "@claude go"), Err("no such event starts a job"));
        assert_eq!(comment("created", "Bot", "@claude go"), Err("a bot sent it"));
        assert_eq!(comment("created", "User", "<!-- hangar:1 -->\n\n@claude go"), Err("Hangar wrote it"));
        for body in ["<!-- @claude go -->", "> @claude go", "`@claude`"] {
            assert_eq!(comment("created", "User", body), Err("it does not mention @claude"));
        }
    }
}
