//! Parses GitLab's webhook payloads.

use hangar_domain::agent::Mention;
use hangar_domain::forge::{Deed, Trigger};
use hangar_domain::markdown::{first_mention, without_comments};
use serde_json::Value;

use super::Webhook;
use super::payload::{request_in, text};

pub fn path(event: &Value) -> &str {
    text(&event["project"]["path_with_namespace"])
}

pub fn read(event: &Value, mentions: &[Mention]) -> Webhook {
    let (kind, attributes) = (text(&event["object_kind"]), &event["object_attributes"]);
    let pull = if kind == "merge_request" { attributes } else { &event["merge_request"] };
    Webhook {
        pulls: pull["iid"].as_i64().into_iter().collect(),
        head: attributes["sha"].as_str().or(event["sha"].as_str()).map(Into::into),
        trigger: trigger(event, mentions),
    }
}

fn titles(labels: &Value) -> Vec<String> {
    labels.as_array().into_iter().flatten().map(|label| text(&label["title"]).replace('\0', "")).collect()
}

/// Finds the request for a job in a webhook. `Err` says why there is none.
fn trigger(event: &Value, mentions: &[Mention]) -> Result<Trigger, &'static str> {
    let (kind, attributes) = (text(&event["object_kind"]), &event["object_attributes"]);
    let on_pull = kind == "note" && attributes["noteable_type"] == "MergeRequest";
    let subject = match kind {
        "note" => &event[if on_pull { "merge_request" } else { "issue" }],
        _ => attributes,
    };
    let deed = match (kind, text(&attributes["action"])) {
        // The job's pull request and its room would show what the issue hides.
        _ if subject["confidential"] == true
            || attributes["internal"] == true
            || text(&event["event_type"]).starts_with("confidential") =>
        {
            return Err("it is confidential");
        }
        ("issue", "open") => match request_in(text(&subject["description"]), mentions) {
            Err(_) if first_mention(text(&subject["title"]), mentions).is_none() => {
                Deed::Labelled(titles(&event["labels"]))
            }
            _ => Deed::Opened,
        },
        ("issue", "update") if event["changes"]["labels"].is_object() => {
            let [before, mut added] =
                ["previous", "current"].map(|when| titles(&event["changes"]["labels"][when]));
            added.retain(|label| !before.contains(label));
            Deed::Labelled(added)
        }
        // Older versions of GitLab name no action for a new note.
        ("note", "create" | "") if attributes["system"] != true => {
            let mut request = request_in(text(&attributes["note"]), mentions)?;
            let position = &attributes["position"];
            if let (Some(path), Some(line)) = (
                position["new_path"].as_str(),
                position["new_line"].as_u64().or(position["old_line"].as_u64()),
            ) {
                request += &format!("\n\nThat is about {path}:{line}.");
            }
            Deed::Commented { key: format!("comment:{}", attributes["id"]), text: request }
        }
        _ => return Err("no such event starts a job"),
    };
    Ok(Trigger {
        sender: event["user"]["username"].as_str().ok_or("it has no sender")?.into(),
        number: subject["iid"]
            .as_u64()
            .filter(|number| i64::try_from(*number).is_ok())
            .ok_or("it names no issue")?,
        on_pull,
        title: text(&subject["title"]).into(),
        body: without_comments(text(&subject["description"])),
        review: attributes["id"].as_u64().filter(|_| on_pull),
        deed,
    })
}
