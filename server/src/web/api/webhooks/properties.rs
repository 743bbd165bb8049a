//! Gives the readers of webhooks and of Slack's events random JSON that has their keys in unexpected shapes.

use hangar_domain::agent::Mention;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::web::api::{slack, webhooks};

const KEYS: &str = "action|actions|attributes|body|changes|channel|comment|confidential|current|description|event|id|iid|issue|\
    labels?|login|merge_request|note|number|object_attributes|position|previous|pull_request|sender|text|title|ts|type|user|\
    username|value";
const WORDS: &str =
    r"open|opened|created?|update|labeled|app_mention|MergeRequest|@claude( \PC{0,3})?|\x00|\PC{0,3}";

fn any_object() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        WORDS.prop_map(Value::from),
        WORDS.prop_map(Value::from),
    ];
    let object = |inner| prop::collection::vec((KEYS, inner), 0..24).prop_map(Value::from_iter);
    let nested = leaf.prop_recursive(2, 64, 16, move |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
    });
    object(nested.boxed())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_payload_with_no_sender_starts_nothing(mut payload in any_object()) {
        for has_sender in [true, false] {
            let user = if has_sender { json!({"id": "U1", "login": "a", "username": "a"}) } else { Value::Null };
            (payload["user"], payload["sender"]) = (user.clone(), user);
            let mut triggers = Vec::new();
            for kind in ["issues", "issue_comment", "pull_request_review_comment"] {
                triggers.push(webhooks::payload::read(kind, &payload, &[Mention::Claude]).trigger);
            }
            for kind in ["issue", "note", "merge_request"] {
                payload["object_kind"] = kind.into();
                triggers.push(webhooks::gitlab::read(&payload, &[Mention::Claude]).trigger);
            }
            prop_assert!(has_sender || triggers.iter().all(Result::is_err));
            payload["type"] = "block_actions".into();
            prop_assert!(slack::payload::read(&payload).is_none() || has_sender);
            let event = json!({"type": "event_callback", "event": payload});
            prop_assert!(slack::payload::read(&event).is_none());
        }
    }
}
