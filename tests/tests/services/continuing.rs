//! Tests trying a failed turn again, and continuing a closed session.

use hangar_domain::ability::Ability;
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::{Value, json};

use crate::harness::World;

#[tokio::test]
async fn a_failed_turn_is_tried_again_once_with_its_brief_files_and_options() {
    let world = World::new().await;
    let (sandbox, owner, colleague) =
        (world.joined(MEMBER1, "").await, world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    sandbox.call("join", json!({"isolated": true, "abilities": Ability::names()})).await;
    let (_, file) = owner.upload("notes.txt", "notes").await;
    let request = json!({"prompt": "fix it", "effort": "low", "attachments": [file["id"]]});
    let failed = owner.create(&format!("/api/sessions/{}/dispatches", sandbox.session), request).await;
    let retry = |turn: &Value| format!("/api/dispatches/{}/retry", text(&turn["id"]));
    assert_eq!(owner.post(&retry(&failed), Value::Null).await.1["reason"], "NothingToRetry");
    sandbox.fail_turn().await;
    assert_eq!(owner.ended(&failed).await["can_retry"], true);

    let second = colleague.create(&retry(&failed), Value::Null).await;
    assert_eq!((text(&second["person"]), text(&second["prompt"])), (MEMBER2, "fix it"));
    assert_eq!(owner.post(&retry(&failed), Value::Null).await.1["reason"], "NothingToRetry");
    let claimed = sandbox.answer(json!([]), "done").await;
    assert_contains(
        text(&claimed["brief"]),
        &format!("{MEMBER2} asks you to try it again.\n\n{}", text(&failed["brief"])),
    );
    assert_eq!(
        (&claimed["options"]["effort"], &claimed["files"][0]["is_new"]),
        (&json!("low"), &json!(true))
    );
    assert_eq!(owner.post(&retry(&second), Value::Null).await.1["reason"], "NothingToRetry");
}

#[tokio::test]
async fn a_closed_session_continues_on_its_branch_for_its_own_person_or_an_admin_who_takes_it() {
    let world = World::new().await;
    let (owner, admin) = (world.caller(MEMBER1).await, world.caller(ADMIN).await);
    let first =
        owner.create("/api/sessions", json!({"repository": "app", "title": "Login", "effort": "low"})).await;
    let path = format!("/api/sessions/{}", text(&first["id"]));
    let go_on = format!("{path}/continue");
    assert_eq!(owner.post(&go_on, Value::Null).await.1["reason"], "SessionOpen");
    owner.delete(&path).await;
    let refusal = admin.post(&go_on, Value::Null).await.1;
    assert!(
        refusal["reason"] == "NotAnAdmin" && !text(&refusal["sentence"]).contains("take_branch"),
        "{refusal}"
    );
    let taking = format!("{go_on}?take_branch=true");
    assert_eq!(world.caller(MEMBER2).await.post(&taking, Value::Null).await.1["reason"], "NotAnAdmin");

    let second = owner.create(&go_on, Value::Null).await;
    for field in ["branch", "base_branch", "title", "effort"] {
        assert_eq!(second[field], first[field]);
    }
    assert_eq!(owner.create(&go_on, Value::Null).await["id"], second["id"]);
    assert_eq!(owner.get(&path).await["continued_in"], second["room_id"]);
    assert_eq!(admin.create(&taking, Value::Null).await["person"], ADMIN);
    assert_eq!(
        owner.get(&format!("/api/sessions/{}", text(&second["id"]))).await["cause"]["reason"],
        "BranchTaken"
    );
}
