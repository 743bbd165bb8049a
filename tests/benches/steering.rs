//! Benchmarks how long steering takes to reach a CLI that is running a command.
//!
//! The model hears of it only at the agent's next step. So the time of arrival comes from the CLI's own transcript, in
//! which it notes each message that it queues.

use std::time::Duration;

use hangar_tests::scene::{Scene, caller};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, unique};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use crate::report::{Report, Samples};
use crate::sessions::bare_cli;

const ROUNDS: usize = 20;
const COMMAND: &str = "run: true; sleep 25";

/// Returns how long after it was sent each marker was queued.
fn delays(transcript: &str, sent: &[(String, Timestamp)]) -> Samples {
    let delay = |(marker, at): &(String, Timestamp)| {
        let line = transcript.lines().find(|line| line.contains("enqueue") && line.contains(marker)).unwrap();
        let queued: Timestamp = text(&line.parse::<Value>().unwrap()["timestamp"]).parse().unwrap();
        // The transcript's times are cut to whole milliseconds.
        queued.duration_since(*at).try_into().unwrap_or_default()
    };
    Samples(sent.iter().map(delay).collect())
}

pub async fn run(report: &mut Report) {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let session = scene.session("app").await;
    scene.turn(&session, "true").await;
    let path = format!("/api/sessions/{}/dispatches", scene.id("session", &session).await);
    let (turn, mut cli) = (member.create(&path, json!({"prompt": COMMAND})).await, bare_cli("app"));
    let mut input = cli.stdin.take().unwrap();
    let line = |content: &str| {
        format!("{}\n", json!({"type": "user", "message": {"role": "user", "content": content}}))
    };
    input.write_all(line(&format!("<hangar-request>\n{COMMAND}")).as_bytes()).await.unwrap();
    let output = tokio::spawn(cli.wait_with_output());
    sleep(Duration::from_secs(5)).await;

    let (steer, mut ours, mut bare) =
        (format!("/api/dispatches/{}/steer", text(&turn["id"])), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        sleep(Duration::from_millis(300)).await;
        ours.push((unique("mark"), Timestamp::now()));
        member.create(&steer, json!({"prompt": ours[round].0})).await;
        sleep(Duration::from_millis(300)).await;
        bare.push((unique("mark"), Timestamp::now()));
        input.write_all(line(&bare[round].0).as_bytes()).await.unwrap();
    }
    member.ended(&turn).await;
    let in_pod =
        format!("kubectl exec {} -- sh -c 'cat ~/.claude/projects/*/*.jsonl'", scene.pod(&session).await);
    let ours = delays(&scene.shell.run(&in_pod).await, &ours);
    let bare = delays(&scene.shell.run("cat /tmp/tmp.*/.claude/projects/*/*.jsonl").await, &bare);
    drop(input);
    output.await.unwrap().unwrap();
    for (percent, name) in [(50, "median"), (95, "p95")] {
        let extra = ours.milliseconds(percent) - bare.milliseconds(percent);
        report.figure(&format!("Steering, in ms more than a write to a live CLI, {name}"), extra, 50.0);
    }
}
