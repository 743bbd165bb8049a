//! Tests every row of the table "Opening a session on a named branch" in docs/branches.md, once through a Session
//! resource and once through the web API.

use hangar_tests::scene::{Scene, caller, condition};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use reqwest::Method;
use serde_json::{Value, json};

/// How a test opens its sessions.
#[derive(Clone, Copy, PartialEq)]
enum Interface {
    Kubectl,
    Web,
}

/// A repository on which the table's rows are tried, through one interface.
struct Table {
    scene: Scene,
    interface: Interface,
    repository: String,
}

struct Opened {
    id: String,
    resource: String,
}

impl Table {
    /// Tries to open a session. `wanted` uses the web API's field names, and `Err` holds a refusal's reason and
    /// message. A session with no person always goes through kubectl, since the web API cannot open one.
    async fn attempt(&self, person: &str, mut wanted: Value) -> Result<Opened, (String, String)> {
        if self.interface == Interface::Web && !person.is_empty() {
            wanted["repository"] = json!(self.repository);
            let (status, answer) = caller(person).await.post("/api/sessions", wanted).await;
            if status == 201 {
                self.scene
                    .until("session", text(&answer["resource"]), |status| status["id"] == answer["id"])
                    .await;
                return Ok(Opened {
                    id: text(&answer["id"]).into(),
                    resource: text(&answer["resource"]).into(),
                });
            }
            let takes_an_admin = ["NotAnAdmin", "BranchNamingNotAllowed"].contains(&text(&answer["reason"]));
            assert_eq!(status, if takes_an_admin { 403 } else { 409 }, "{answer}");
            return Err((text(&answer["reason"]).into(), text(&answer["detail"]).into()));
        }
        let spec = json!({"repository": self.repository, "person": person, "branch": wanted["branch"],
            "baseBranch": wanted["base_branch"], "takeBranch": wanted["take_branch"] == true});
        let resource = self.scene.apply("Session", spec).await;
        let status = self.scene.until("session", &resource, |status| status["id"].is_string()).await;
        let admitted = condition(&status, "Admitted");
        assert_eq!(status["phase"] == "Refused", admitted["status"] == "False", "{status}");
        match status["phase"] == "Refused" {
            true => Err((text(&admitted["reason"]).into(), text(&admitted["message"]).into())),
            false => Ok(Opened { id: text(&status["id"]).into(), resource }),
        }
    }

    async fn open(&self, person: &str, wanted: Value) -> Opened {
        self.attempt(person, wanted.clone())
            .await
            .unwrap_or_else(|refusal| panic!("{person} {wanted}: {refusal:?}"))
    }

    async fn close(&self, session: Opened) {
        assert_eq!(
            caller(ADMIN)
                .await
                .call(Method::DELETE, &format!("/api/sessions/{}", session.id), Value::Null)
                .await
                .0,
            204
        );
    }

    /// Opens a session, has its agent run a command, and closes the session. Returns the command's output.
    async fn work(&self, person: &str, wanted: Value, command: &str) -> String {
        let session = self.open(person, wanted).await;
        let reply = self.scene.reply(&session.resource, command).await;
        self.close(session).await;
        reply
    }

    async fn audit(&self, action: &str) -> Vec<Value> {
        caller(ADMIN).await.items(&format!("/api/audit?action={action}&repository={}", self.repository)).await
    }

    /// Asserts that opening the session is refused for `reason`, with `words` in the message, and that the refusal is
    /// audited.
    async fn assert_refused(&self, person: &str, wanted: Value, reason: &str, words: &str) {
        let before = self.audit("session.branch_refused").await.len();
        let (found, message) = self
            .attempt(person, wanted.clone())
            .await
            .err()
            .unwrap_or_else(|| panic!("{person} got {wanted}"));
        assert_eq!(found, reason, "{message}");
        assert_contains(&message, words);
        let rows = self.audit("session.branch_refused").await;
        assert!(rows.len() == before + 1 && rows[0]["detail"]["reason"] == reason, "{rows:?}");
        assert_eq!(rows[0]["person"].as_str().unwrap_or_default(), person);
    }
}

fn on(branch: &str) -> Value {
    json!({"branch": branch})
}

fn taking(branch: &str) -> Value {
    json!({"branch": branch, "take_branch": true})
}

async fn every_row(interface: Interface) {
    let scene = Scene::new().await;
    let seed = "git push -q origin main main:laptop main:by-member main:by-admin main:by-nobody main:release/1 main:hangar/job/old";
    let repository = scene
        .repository(seed, json!({"customBranches": "Members", "protectedBranches": ["release/*"]}))
        .await;
    let table = Table { scene, interface, repository };
    tokio::join!(
        table.work(MEMBER1, on("created"), "echo planted >file"),
        table.work("", on("nobodys"), "touch file"),
        table.work(MEMBER1, on("by-member"), "touch file"),
        table.work(ADMIN, on("by-admin"), "touch file"),
        table.work("", on("by-nobody"), "touch file"),
    );

    let by_member1 = "by a sandbox of member1@example.com; an admin can take it";
    table.assert_refused(MEMBER2, on("created"), "BranchCreatedByAnother", by_member1).await;
    table.assert_refused(ADMIN, on("created"), "BranchCreatedByAnother", by_member1).await;
    for person in [MEMBER1, ADMIN, ""] {
        table
            .assert_refused(person, on("nobodys"), "BranchCreatedByAnother", "a sandbox with no person")
            .await;
    }
    assert_eq!(table.work(MEMBER1, on("created"), "cat file").await, "planted");
    for (person, branch) in
        [(MEMBER2, "laptop"), (MEMBER2, "absent"), (MEMBER2, "by-admin"), (MEMBER1, "by-member")]
    {
        table.close(table.open(person, on(branch)).await).await;
    }
    table.assert_refused(MEMBER2, on("by-member"), "BranchPushedByAnother", by_member1).await;
    table.assert_refused(MEMBER2, on("by-nobody"), "BranchPushedByAnother", "no person").await;

    let holder = table.open(MEMBER1, on("held/a")).await;
    let held = format!("held by the session {} (member1@example.com)", holder.resource);
    table.assert_refused(MEMBER2, on("held/a"), "BranchHeld", &held).await;
    table
        .assert_refused(
            MEMBER1,
            on("held/a"),
            "BranchHeld",
            "an admin can close that session, or take the branch",
        )
        .await;
    for colliding in ["held", "held/a/b", "Held/A"] {
        table.assert_refused(MEMBER2, on(colliding), "BranchBlocked", &held).await;
    }

    table.scene.turn(&holder.resource, "git push -q origin HEAD:refs/heads/hangar/side").await;
    table
        .assert_refused(
            ADMIN,
            taking("hangar/side/b"),
            "BranchBlocked",
            "which a sandbox of member1@example.com created",
        )
        .await;

    for branch in ["held/a", "absent"] {
        table.assert_refused(MEMBER2, taking(branch), "NotAnAdmin", "only an admin").await;
    }
    for (branch, reason) in [
        ("main", "BranchProtected"),
        ("release/1", "BranchProtected"),
        ("hangar/job/old", "BranchReserved"),
        ("hangar/session/guess", "BranchReserved"),
        ("hangar", "BranchReserved"),
    ] {
        table.assert_refused(MEMBER1, on(branch), reason, branch).await;
        table.assert_refused(ADMIN, taking(branch), reason, branch).await;
    }

    table
        .assert_refused(
            MEMBER2,
            json!({"base_branch": "created"}),
            "BranchCreatedByAnother",
            "the base branch created",
        )
        .await;
    table
        .assert_refused(
            MEMBER2,
            json!({"base_branch": "by-member"}),
            "BranchPushedByAnother",
            "the base branch by-member",
        )
        .await;
    assert_eq!(table.work(MEMBER1, json!({"base_branch": "created"}), "cat file").await, "planted");
    table.close(table.open(MEMBER2, json!({"base_branch": "release/1"})).await).await;

    assert_eq!(table.work(ADMIN, taking("created"), "cat file").await, "planted");
    let overrode = &table.audit("session.branch_override").await[0];
    assert!(
        overrode["person"] == ADMIN
            && overrode["detail"]["creator"] == MEMBER1
            && overrode["detail"]["creator_sandbox"].is_string()
    );
    for branch in ["nobodys", "by-member"] {
        table.close(table.open(ADMIN, taking(branch)).await).await;
    }
    let taker = table.open(ADMIN, taking("held/a")).await;
    assert_eq!(table.audit("session.branch_override").await.len(), 4);
    let admin = caller(ADMIN).await;
    assert_eq!(admin.get(&format!("/api/sessions/{}", holder.id)).await["cause"]["reason"], "BranchTaken");
    let holds = admin.items(&format!("/api/branches?held=true&repository={}", table.repository)).await;
    assert!(holds.len() == 1 && holds[0]["hold"]["session_id"] == taker.id, "{holds:?}");
    table.close(taker).await;
    assert_eq!(table.audit("session.opened").await.len(), table.audit("session.closed").await.len());

    let admins_only = r#"{"spec": {"customBranches": "Admins"}}"#;
    table
        .scene
        .shell
        .run(&format!("kubectl patch repository {} --type merge -p '{admins_only}'", table.repository))
        .await;
    table
        .scene
        .until("repository", &table.repository, |status| {
            condition(status, "Ready")["observedGeneration"] == 2
        })
        .await;
    table.assert_refused(MEMBER1, on("new"), "BranchNamingNotAllowed", "only admins may name").await;
    let generated = table.work(MEMBER2, json!({}), "touch file; git branch --show-current").await;
    table.assert_refused(ADMIN, on(&generated), "BranchCreatedByAnother", MEMBER2).await;
    for (person, branch) in [(ADMIN, "new"), (MEMBER1, "created"), (MEMBER2, "laptop"), (MEMBER2, &generated)]
    {
        table.close(table.open(person, on(branch)).await).await;
    }
}

#[tokio::test]
async fn through_kubectl() {
    every_row(Interface::Kubectl).await;
}

#[tokio::test]
async fn through_the_web_api() {
    every_row(Interface::Web).await;
}
