//! Tests what a schedule's tick does, and who may manage a schedule. The test plays the operator.

use futures::future::join_all;
use hangar_store::operator::ScheduleRow;
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::World;

/// An install with one schedule, which belongs to member 1.
struct Scheduled {
    world: World,
    owner: Caller,
    path: String,
}

impl Scheduled {
    async fn new() -> Self {
        let world = World::new().await;
        let owner = world.caller(MEMBER1).await;
        let wanted = json!({"repository": " App", "cron": "0 6 * * 1-5", "time_zone": "europe/berlin", "prompt": "Tidy up\r\nnow", "effort": "low"});
        let path = format!("/api/schedules/{}", text(&owner.create("/api/schedules", wanted).await["id"]));
        Self { world, owner, path }
    }

    /// Makes a tick due, as if three days had passed, and returns the row that an operator would then read.
    async fn due(&self) -> ScheduleRow {
        self.world.database.read("UPDATE schedules SET next_at = now() - interval '3 days'").await;
        self.world.operator.review_schedules().await.unwrap().schedules.remove(0)
    }

    async fn send(&self, tick: &ScheduleRow) {
        self.world
            .operator
            .tick_schedule(tick, Timestamp::now() + SignedDuration::from_hours(1))
            .await
            .unwrap();
    }

    /// Handles a tick, and returns the newest run.
    async fn tick(&self) -> Value {
        self.send(&self.due().await).await;
        self.owner.get(&self.path).await["runs"][0].take()
    }

    async fn end_job(&self, phase: &str) {
        let end = format!(
            "SELECT end_dispatches(id, '{{Queued}}', '{phase}', cause('AgentError', 'it ended')) FROM sessions"
        );
        self.world.database.read(&end).await;
    }

    async fn jobs(&self) -> String {
        self.world.database.read("SELECT count(*) FROM dispatches").await
    }

    /// Has the operator look at the schedule, and returns why it is stopped.
    async fn stopped(&self) -> Value {
        self.world.operator.review_schedules().await.unwrap();
        self.world.caller(ADMIN).await.get(&self.path).await["stopped"]["reason"].take()
    }
}

#[tokio::test]
async fn a_tick_starts_one_job_however_many_operators_send_it() {
    let it = Scheduled::new().await;
    let early = it.world.operator.review_schedules().await.unwrap().schedules.remove(0);
    it.world.operator.tick_schedule(&early, Timestamp::MAX - SignedDuration::from_hours(9000)).await.unwrap();
    assert_eq!(it.jobs().await, "0");

    let tick = it.due().await;
    assert_eq!(it.owner.patch(&it.path, json!({"prompt": "Tidy up\nmore"})).await.0, 200);
    join_all((0..4).map(|_| it.send(&tick))).await;
    let runs = it.owner.get(&it.path).await["runs"].take();
    let job = it.owner.get(&format!("/api/dispatches/{}", text(&runs[0]["job_id"]))).await;
    assert_eq!([&job["person"], &job["prompt"], &job["effort"]], [MEMBER1, "Tidy up\nmore", "low"]);
    assert_eq!(runs.as_array().unwrap().len(), 1);
    let room = format!("/api/rooms/{}", text(&job["room_id"]));
    assert_contains(
        it.owner.transcript(&room).await.join("\n"),
        "the schedule `0 6 * * 1-5` (Europe/Berlin)",
    );

    // The same tick comes back if a server with a slow clock stores it again.
    it.end_job("Succeeded").await;
    it.world.database.read(&format!("UPDATE schedules SET next_at = '{}'", tick.next_at.unwrap())).await;
    it.send(&tick).await;
    let restored = it.due().await;
    it.world.database.read("SELECT after_restore()").await;
    it.send(&restored).await;
    assert_eq!(it.jobs().await, "1");
    it.send(&it.due().await).await;
    assert_eq!(it.jobs().await, "2");
}

#[tokio::test]
async fn a_tick_is_skipped_while_the_last_job_runs_or_its_pull_request_is_open() {
    let it = Scheduled::new().await;
    let (first, run_now) = (it.tick().await, format!("{}/run", it.path));
    let skipped = it.tick().await;
    assert_eq!([&skipped["phase"], &skipped["cause"]["reason"]], ["Skipped", "AlreadyWorking"]);
    assert_eq!(it.owner.post(&run_now, Value::Null).await.1["reason"], "AlreadyWorking");

    it.world.database.give_pull_request(text(&first["job_id"])).await;
    it.world.database.read("UPDATE sessions SET pull_number = 0").await;
    it.end_job("Succeeded").await;
    it.owner.create(&run_now, Value::Null).await;
    it.end_job("Succeeded").await;
    let is_followed = "SELECT active_at > now() - interval '1 day' FROM pull_requests";
    it.world
        .database
        .read("UPDATE pull_requests SET due_at = NULL, active_at = now() - interval '40 days'")
        .await;
    for _ in 0..12 {
        assert_eq!(it.tick().await["cause"]["reason"], "PullRequestOpen");
    }
    assert_eq!(it.world.database.read(is_followed).await, "t");
    it.world.database.read(r#"UPDATE pull_requests SET standing = standing || '{"state": "closed"}'"#).await;
    assert_eq!((it.tick().await["phase"].take(), it.jobs().await), (json!("Queued"), "3".into()));
}

#[tokio::test]
async fn five_failures_in_a_row_stop_a_schedule_until_it_is_resumed() {
    let it = Scheduled::new().await;
    for phase in ["Failed", "Succeeded", "Failed", "Failed", "Cancelled", "Failed", "Failed"] {
        it.tick().await;
        it.end_job(phase).await;
        assert_eq!(it.stopped().await, Value::Null);
    }
    it.world.operator.drop_repository("app").await.unwrap();
    let refused = it.tick().await;
    assert_eq!([&refused["phase"], &refused["cause"]["reason"]], ["Refused", "RepositoryNotFound"]);
    assert_eq!(it.stopped().await, "FailedRepeatedly");

    it.world.operator.put_repository(&it.world.app).await.unwrap();
    assert!(it.owner.patch(&it.path, json!({"suspend": false})).await.1["next_run_at"].is_string());
    assert_eq!(it.stopped().await, Value::Null);
}

#[tokio::test]
async fn a_schedule_stops_when_its_person_loses_access() {
    let it = Scheduled::new().await;
    let tick = it.due().await;
    it.world.restrict("app", &[ADMIN], &[]).await;
    it.send(&tick).await;
    assert_eq!((it.stopped().await, it.jobs().await), (json!("NoAccess"), "0".into()));
    assert_eq!(it.owner.patch(&it.path, json!({"suspend": false})).await.1["reason"], "NoAccess");
    assert_eq!(it.owner.post(&format!("{}/run", it.path), Value::Null).await.1["reason"], "NoAccess");

    it.world.restrict("app", &[ADMIN, MEMBER1], &[]).await;
    assert_eq!(it.owner.patch(&it.path, json!({"suspend": false})).await.0, 200);
    it.world.caller(ADMIN).await.delete(&format!("/api/roster/{MEMBER1}")).await;
    assert_eq!(it.stopped().await, "NotOnRoster");
}

#[tokio::test]
async fn only_its_person_edits_or_runs_a_schedule_and_an_admin_may_suspend_or_delete_it() {
    let Scheduled { world, owner, path } = &Scheduled::new().await;
    let (colleague, admin) = (world.caller(MEMBER2).await, world.caller(ADMIN).await);
    assert_eq!((colleague.items("/api/schedules").await.len(), colleague.delete(path).await.0), (0, 404));
    for change in
        [json!({"prompt": "mine", "suspend": true}), json!({"cron": "* * * * *"}), json!({"suspend": false})]
    {
        assert_eq!(admin.patch(path, change).await.1["reason"], "NotTheJobsPerson");
    }
    assert_eq!(admin.post(&format!("{path}/run"), Value::Null).await.1["reason"], "NotTheJobsPerson");
    let (_, suspended) = admin.patch(path, json!({"suspend": true})).await;
    assert_eq!((&suspended["next_run_at"], &suspended["prompt"]), (&Value::Null, &json!("Tidy up\nnow")));

    let (status, refusal) = owner.patch(path, json!({"time_zone": "Mars"})).await;
    assert_eq!((status, &refusal["reason"]), (422, &json!("InvalidSchedule")));
    assert_eq!(owner.patch(path, json!({"cron": "@weekly"})).await.1["suspend"], true);
    assert_eq!((admin.delete(path).await.0, owner.status(path).await), (204, 404));
    let audited = "SELECT action, person FROM audit_log WHERE action LIKE 'schedule.%' ORDER BY id";
    assert_eq!(
        world.database.read(audited).await,
        format!(
            "schedule.created {MEMBER1}\nschedule.changed {ADMIN}\nschedule.changed {MEMBER1}\nschedule.removed {ADMIN}"
        )
    );
}
