//! What people ask for during the soak test. Each request creates a file of its own, and calls the witness once.

use std::cell::RefCell;
use std::time::Instant;

use hangar_domain::agent::AgentKind;
use hangar_tests::scene::Scene;
use hangar_tests::web::{Caller, text};
use hangar_tests::{MEMBER1, gitea, unique};
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::verdict::Evidence;
use super::{PAUSE, TIMEOUT, retry_until};
use crate::agent::question_for;

/// Every request needs what this writes, whether it ran in the sandbox or came from the cache.
pub const SETUP: &str = "touch ~/set-up";

/// Describes how a dispatch ended, as `PHASE REASON TIME`.
pub fn end_of(dispatch: &Value) -> String {
    format!(
        "{} {} {}",
        text(&dispatch["phase"]),
        text(&dispatch["cause"]["reason"]),
        text(&dispatch["finished_at"])
    )
}

pub struct Person<'a> {
    pub caller: &'a Caller,
    pub witness: &'a str,
    pub seen: &'a RefCell<Evidence>,
}

impl Person<'_> {
    /// A line for the scripted model that creates the file `name` with the command `create`.
    fn script(&self, name: &str, create: &str) -> String {
        format!(
            "run: git ls-remote http://{}/{name} 2>/dev/null; test -e ~/set-up && {{ {create} {name}; }}",
            self.witness
        )
    }

    async fn get_until(&self, path: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        retry_until(self.caller, Method::GET, path, &Value::Null, wanted).await
    }

    /// Posts a message or steering, and returns the message.
    async fn post(&self, path: &str, mut body: Value) -> Value {
        body["id"] = json!(Uuid::new_v4());
        let posted = retry_until(self.caller, Method::POST, path, &body, |_| true).await;
        self.seen.borrow_mut().acknowledged.insert(text(&posted["id"]).into());
        posted
    }

    async fn ask(&self, room: &str, script: &str, attachments: &[Value]) -> String {
        let body = json!({"body": format!("@agent\n```\n{script}\n```"), "attachments": attachments});
        text(&self.post(&format!("{room}/messages"), body).await["dispatch_id"]).into()
    }

    /// Waits for a dispatch to end, and returns it. `file` is the file that it creates, if it creates one.
    async fn await_end(&self, id: &str, kind: &'static str, file: Option<&str>) -> Value {
        let ended =
            self.get_until(&format!("/api/dispatches/{id}"), |found| found["finished_at"].is_string()).await;
        let mut seen = self.seen.borrow_mut();
        seen.ends.entry(id.into()).or_default().insert(end_of(&ended));
        if let Some(file) = file.filter(|_| ended["phase"] == "Succeeded") {
            seen.succeeded.insert(format!("{} {file}", text(&ended["branch"])));
            *seen.kinds.entry(kind).or_default() += 1;
        }
        ended
    }

    /// Asks for about `turns` turns in a session. `first` chooses which kind of request comes first.
    pub async fn work(&self, room: &str, agent: AgentKind, first: usize, turns: usize) {
        for round in first..first + turns * 2 / 3 {
            match round % 4 {
                1 => self.steer(room).await,
                3 => self.answer(room, agent).await,
                _ => self.ask_twice(room, agent).await,
            }
        }
    }

    /// Asks for two turns at once, so that faults also hit queued turns. One pushes a second branch, and the other has an
    /// attachment.
    async fn ask_twice(&self, room: &str, agent: AgentKind) {
        let [first, second] = ["turn", "file"].map(unique);
        self.post(&format!("{room}/messages"), json!({"body": format!("{first} comes next")})).await;
        let push = format!(
            "git commit -q --allow-empty -m {first}; git push -q origin HEAD:refs/heads/hangar/{first}; touch"
        );
        let pushing = self.ask(room, &self.script(&first, &push), &[]).await;
        let copy = format!("cp $PWD.files/attachments/*{second}*");
        let copying = self.ask(room, &self.script(&second, &copy), &[self.upload(&second).await]).await;
        self.await_end(&pushing, agent.name(), Some(&first)).await;
        self.await_end(&copying, "attachment", Some(&second)).await;
    }

    async fn upload(&self, name: &str) -> Value {
        let started = Instant::now();
        loop {
            let request = self.caller.request(Method::POST, &format!("/api/attachments?name={name}.txt"));
            let request = request.body("attached").timeout(30 * PAUSE);
            match async { request.send().await?.error_for_status()?.json::<Value>().await }.await {
                Ok(uploaded) => return uploaded["id"].clone(),
                Err(error) => assert!(started.elapsed() < TIMEOUT, "{error}"),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn steer(&self, room: &str) {
        let (turn, name) = (self.ask(room, "run: true; sleep 2", &[]).await, unique("steered"));
        self.get_until(&format!("/api/dispatches/{turn}"), |found| found["phase"] != "Queued").await;
        let steering = json!({"prompt": self.script(&name, "touch")});
        let id = self.post(&format!("/api/dispatches/{turn}/steer"), steering).await["id"].take();
        if self.await_end(&turn, "steering", None).await["phase"] != "Succeeded" {
            self.seen.borrow_mut().may_run_again.insert(name.clone());
        }
        // Steering that came too late for its turn has become the next one.
        let messages = self.get_until(&format!("{room}/messages"), |_| true).await;
        let message =
            messages["items"].as_array().unwrap().iter().find(|message| message["id"] == id).unwrap();
        assert!(["read", "requeued"].contains(&text(&message["delivery"])), "{message}");
        self.await_end(text(&message["dispatch_id"]), "steering", Some(&name)).await;
    }

    async fn answer(&self, room: &str, agent: AgentKind) {
        let name = unique("answered");
        let turn =
            self.ask(room, &format!("{}\n{}", question_for(agent), self.script(&name, "touch")), &[]).await;
        let path = format!("/api/dispatches/{turn}");
        let is_asking = |found: &Value| found["question"].is_object();
        // An answer has no id, so the dispatch has to show whether one whose response was lost has arrived.
        let mut found =
            self.get_until(&path, |found| is_asking(found) || found["finished_at"].is_string()).await;
        while is_asking(&found) {
            let answer = json!({"answers": {"Which database?": "SQLite"}});
            self.caller
                .request(Method::POST, &format!("{path}/answer"))
                .json(&answer)
                .timeout(30 * PAUSE)
                .send()
                .await
                .ok();
            tokio::time::sleep(PAUSE).await;
            found = self.get_until(&path, |_| true).await;
        }
        self.await_end(&turn, "question", Some(&name)).await;
    }

    /// Runs jobs one after another. They are Dispatch resources, since applying one twice is safe. Every third one's pull
    /// request gets a review.
    pub async fn run_jobs(&self, scene: &Scene, repository: &str, count: usize) {
        let reviewer = gitea::create_collaborator(&format!("repos/acme/{repository}"), "write").await;
        for number in 0..count {
            let name = format!("{repository}-job-{number}");
            let spec =
                json!({"repository": repository, "person": MEMBER1, "prompt": self.script(&name, "touch")});
            let job = [scene.object("Dispatch", &name, spec)];
            hangar_tests::eventually(async || scene.try_apply("", &job).await).await;
            let job = self.await_end(&scene.id("dispatch", &name).await, "job", Some(&name)).await;
            if number % 3 == 0 && job["phase"] == "Succeeded" {
                self.review(repository, &reviewer, &job).await;
            }
        }
    }

    async fn review(&self, repository: &str, reviewer: &str, job: &Value) {
        let (name, pull) = (unique("reviewed"), text(&job["pull_request"]).rsplit('/').next().unwrap());
        let review =
            json!({"event": "REQUEST_CHANGES", "body": format!("Nearly.\n{}", self.script(&name, "touch"))});
        gitea::api_as(
            reviewer,
            Method::POST,
            &format!("repos/acme/{repository}/pulls/{pull}/reviews"),
            review,
        )
        .await;
        let follow_up_in = |jobs: &Value| {
            let mut jobs = jobs["items"].as_array().unwrap().iter();
            jobs.find(|other| other["branch"] == job["branch"] && other["id"] != job["id"]).cloned()
        };
        let jobs = self
            .get_until(&format!("/api/jobs?repository={repository}"), |jobs| follow_up_in(jobs).is_some())
            .await;
        self.await_end(text(&follow_up_in(&jobs).unwrap()["id"]), "follow-up", Some(&name)).await;
    }

    /// Creates a schedule that runs every minute, and returns its name.
    pub async fn schedule(&self, scene: &Scene, repository: &str) -> String {
        // This Repository opens no pull requests, one of which would make the schedule skip every later tick.
        let plain =
            scene.apply("Repository", json!({"url": gitea::url(repository), "credential": "acme"})).await;
        let spec = json!({"repository": plain, "person": MEMBER1, "cron": "* * * * *", "prompt": "run: touch scheduled"});
        scene.apply("Schedule", spec).await
    }

    /// Stops the schedule once it has ticked, and waits for each job that it started.
    pub async fn end_schedule(&self, scene: &Scene, name: &str) {
        let id = text(&scene.until("schedule", name, |status| status["lastRuns"][0].is_object()).await["id"])
            .to_owned();
        scene.patch(&format!("schedule {name}"), json!({"suspend": true})).await;
        scene.until("schedule", name, |status| status["nextRunAt"].is_null()).await;
        let repository = format!("(SELECT repository FROM schedules WHERE id = '{id}')");
        let ticks = format!(
            "SELECT s.id, a.detail->>'due_at' FROM sessions s LEFT JOIN audit_log a ON a.dispatch_id = s.id AND a.action = 'schedule.ran'
            WHERE s.job AND s.repository = {repository}"
        );
        for (job, tick) in scene.sql(&ticks).await.lines().filter_map(|line| line.split_once('|')) {
            assert!(!tick.is_empty(), "the job {job} is for no tick");
            *self.seen.borrow_mut().runs.entry(format!("the tick at {tick}")).or_default() += 1;
            self.await_end(job, "schedule", Some("scheduled")).await;
        }
    }
}
