//! Reads the events and clicks that Hangar acts on.

use hangar_domain::slack::{Action, Button, Choice, Click, Incoming, Mention, Request};
use serde_json::Value;

/// Returns `None` for anything else, such as a tick in a checkbox.
pub fn read(sent: &Value) -> Option<Incoming> {
    match sent["type"].as_str()? {
        "event_callback" => mention(&sent["event"]),
        "block_actions" => click(sent),
        _ => None,
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}

fn mention(event: &Value) -> Option<Incoming> {
    // An app can post in a user's name, and may be passing on a stranger's words. Slack also tells of a mention again
    // when its message is edited.
    if event["type"] != "app_mention" || event["bot_id"].is_string() || event["edited"].is_object() {
        return None;
    }
    let (channel, ts) = (text(&event["channel"])?, text(&event["ts"])?);
    Some(Incoming {
        key: format!("mention {channel} {ts}"),
        channel,
        thread: text(&event["thread_ts"]).unwrap_or(ts.clone()),
        request: Request::Mention(Mention {
            user: text(&event["user"])?,
            ts,
            text: text(&event["text"])?,
            has_files: !event["files"][0].is_null(),
        }),
    })
}

fn click(sent: &Value) -> Option<Incoming> {
    let (action, user) = (&sent["actions"][0], text(&sent["user"]["id"])?);
    let mut button: Button = serde_json::from_str(action["value"].as_str()?).ok()?;
    if let Action::Answer { choices, .. } = &mut button.action {
        choices.extend(ticked(&sent["state"]["values"]));
    }
    Some(Incoming {
        key: format!("click {user} {}", action["action_ts"].as_str()?),
        channel: text(&sent["channel"]["id"])?,
        thread: text(&sent["message"]["thread_ts"])?,
        request: Request::Click(Click { user, button }),
    })
}

/// Lists the radio buttons and checkboxes that the user has ticked, from the state of each element of each block.
fn ticked(blocks: &Value) -> impl Iterator<Item = Choice> {
    fn members(object: &Value) -> impl Iterator<Item = &Value> {
        object.as_object().into_iter().flat_map(|fields| fields.values())
    }
    members(blocks)
        .flat_map(members)
        .flat_map(|element| {
            element["selected_options"].as_array().into_iter().flatten().chain([&element["selected_option"]])
        })
        .filter_map(|option| serde_json::from_str(option["value"].as_str()?).ok())
}
