//! Tests what a sandbox may push, and what Hangar records about each push.

use hangar_domain::outcome::Cause;
use hangar_store::operator::RepositoryRow;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use reqwest::Method;
use serde_json::json;

use crate::harness::{World, ZERO, commands};

#[tokio::test]
async fn a_sandbox_pushes_its_own_branches_and_git_prints_why_it_may_push_no_other() {
    let world = World::new().await;
    world.laptop.run("git push -q origin main:hangar/from-laptop main:colleagues").await;
    let other = world.sandbox(MEMBER2, "hangar/held/x").await;
    other.shell.run("commit theirs; git push -q origin HEAD:refs/heads/hangar/theirs").await;
    let agent = world.sandbox(MEMBER1, "topic").await.shell;
    agent.run("commit a; git push -q origin topic topic:hangar/extra; commit b; git push -q origin topic topic:hangar/extra").await;
    agent.run("git push -q origin :hangar/extra; git commit -q --amend -m c; git push -qf origin topic; commit d").await;

    let before = world.laptop.run("git ls-remote origin").await;
    for (refspec, reason) in [
        ("HEAD:main", "main is the default branch"),
        ("HEAD:refs/heads/MAIN", "MAIN is the default branch"),
        ("HEAD:refs/heads/release/1/2", "is a protected branch"),
        ("HEAD:refs/heads/hangar/keep_1", "is a protected branch"),
        ("HEAD:colleagues", "may push only to topic"),
        ("HEAD:refs/heads/new", "may push only to topic"),
        (":topic", "cannot delete its own branch"),
        ("HEAD:refs/tags/v1", "not tags or other refs"),
        ("HEAD:refs/notes/x", "not tags or other refs"),
        ("HEAD:refs/heads/hangar/refs/heads/x", "pose as another ref"),
        ("$'HEAD:refs/heads/hangar/\\xff'", "not UTF-8"),
        (":refs/heads/hangar/absent", "no such branch to delete"),
        ("+HEAD:hangar/theirs", "not created by this session"),
        (":hangar/theirs", "not created by this session"),
        ("HEAD:hangar/from-laptop", "not created by this session"),
        ("HEAD:refs/heads/hangar/session/x", "is reserved"),
        ("HEAD:refs/heads/hangar/Job", "is reserved"),
        ("HEAD:refs/heads/hangar/held/x", "is held by the session"),
        ("HEAD:refs/heads/hangar/held", "collides with hangar/held/x"),
        ("HEAD:refs/heads/hangar/held/x/y", "collides with hangar/held/x"),
        ("HEAD:refs/heads/hangar/HELD/X", "collides with hangar/held/x"),
        ("topic HEAD:main", "another ref in this push was refused"),
    ] {
        let output = agent.fail(&format!("git push origin {refspec}")).await;
        assert_contains(&output, "[remote rejected]");
        assert_contains(&output, reason);
    }
    assert_contains(agent.fail("git push -o ci.skip origin topic").await, "does not support push options");
    assert_contains(agent.fail("git push --signed origin topic").await, "does not support --signed");
    assert_eq!(world.laptop.run("git ls-remote origin").await, before);
    assert_eq!(
        world.records().await,
        format!("hangar/extra {MEMBER1}\nhangar/theirs {MEMBER2}\ntopic {MEMBER1}")
    );
}

#[tokio::test]
async fn names_with_special_characters_stay_text() {
    let world = World::new().await;
    world.open(MEMBER2, "hangar/%").await.unwrap();
    let agent = world.sandbox(MEMBER1, "topic").await.shell;
    for name in ["hangar/$(id);x", "hangar/a_b/c", "hangar/keepx1", "hangar/\"größe\"", "hangar/-x"] {
        agent.run(&format!("git push -q origin 'HEAD:refs/heads/{name}'")).await;
        assert!(world.tip(name).await.is_some(), "{name}");
        assert_eq!(world.open(MEMBER2, name).await.unwrap_err().reason, "BranchCreatedByAnother");
    }
}

#[tokio::test]
async fn pushes_that_stock_git_never_sends_change_nothing() {
    let world = World::new().await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    sandbox.shell.run("git push -q origin HEAD:refs/heads/hangar/mine; commit a").await;
    let (head, gateway) = (sandbox.shell.run("git rev-parse HEAD").await, &world.gateway);
    let create = format!("{ZERO} {head} refs/heads/topic");
    let push = async |lines: &[String]| sandbox.raw_push(gateway, sandbox.push_body(lines).await).await;

    assert_contains(push(&[create.clone(), create.clone()]).await, "only once");
    assert_contains(
        push(&[format!("{ZERO} {ZERO} refs/heads/hangar/mine")]).await,
        "no such branch to delete",
    );
    assert_contains(push(&["push-cert".into(), create.clone()]).await, "signed pushes");
    assert_contains(push(&[create.replace(&head, &"A".repeat(40))]).await, "lower-case hex");
    assert_contains(
        sandbox.raw_push(gateway, format!("{:04x}{create}0000", create.len() + 4).into()).await,
        "report-status",
    );
    assert_eq!(sandbox.raw_push(gateway, format!("0034shallow {head}0000").into()).await, "");
    let body = sandbox.push_body(std::slice::from_ref(&create)).await;
    let encoded = sandbox.receive_pack(gateway, body.clone()).header("content-encoding", "gzip");
    assert_eq!(encoded.send().await.unwrap().status(), 415);
    assert_contains(
        sandbox.raw_push(gateway, body[..body.len() - 30].to_vec()).await,
        "ng refs/heads/topic hangar: the pack is cut short",
    );
    assert!(world.tip("topic").await.is_none() && world.tip("hangar/mine").await.is_some());
    assert_eq!(world.records().await, format!("hangar/mine {MEMBER1}"));

    let refusals = world
        .database
        .read("SELECT ref, detail->>'message' FROM audit_log WHERE action = 'push.refused'")
        .await;
    for row in ["refs/heads/topic one push may name", "- signed pushes", "- a push must not be encoded"] {
        assert_contains(&refusals, row);
    }
    assert_contains(sandbox.raw_push(gateway, body.clone()).await, "ok refs/heads/topic");
    assert_contains(sandbox.raw_push(gateway, body).await, "already exists");
    assert_eq!(world.records().await, format!("hangar/mine {MEMBER1}\ntopic {MEMBER1}"));
}

#[tokio::test]
async fn each_ref_is_recorded_as_the_forge_reports_it() {
    let world = World::new().await;
    world.backend.hook(
        "app",
        "update",
        "[ $1 != refs/heads/hangar/no ] || { sleep 2; echo not this one; exit 1; }",
    );
    let agent = world.sandbox(MEMBER1, "topic").await.shell;
    let output = agent.fail("commit a; git push origin topic topic:hangar/no").await;
    assert_contains(&output, "remote: not this one");
    assert_contains(&output, "hook declined");
    agent.fail("git push --atomic origin topic:hangar/yes topic:hangar/no").await;
    assert_eq!(world.records().await, format!("topic {MEMBER1}"));
    let rejected =
        "SELECT detail->>'message' FROM audit_log WHERE action = 'push.rejected' ORDER BY id LIMIT 1";
    assert_eq!(world.database.read(rejected).await, "hook declined");
    world.open(MEMBER2, "hangar/no").await.unwrap();
}

#[tokio::test]
async fn keep_alives_reach_the_client_while_a_hook_runs() {
    let world = World::new().await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    let line =
        format!("{ZERO} {} refs/heads/topic\0report-status side-band-64k", world.tip("main").await.unwrap());
    let body = [format!("{:04x}{line}", line.len() + 4).into_bytes(), sandbox.push_body(&[]).await].concat();
    world.backend.pause_at("checking");
    let mut response = sandbox.receive_pack(&world.gateway, body).send().await.unwrap();
    world.backend.paused().await;
    assert!(response.chunk().await.unwrap().unwrap().starts_with(b"0005\x01"));
    world.backend.resume();
    assert_contains(response.text().await.unwrap(), "ok refs/heads/topic");
}

#[tokio::test]
async fn a_record_outlives_its_branch_and_its_repository_resource_until_a_new_creation() {
    let world = World::new().await;
    let first = world.sandbox(MEMBER1, "one").await;
    first.shell.run("git push -q origin HEAD:refs/heads/hangar/x").await;
    let second = world.sandbox(MEMBER2, "two").await;
    let theft = second
        .push_body(&[format!("{ZERO} {} refs/heads/hangar/x", world.tip("hangar/x").await.unwrap())])
        .await;
    assert_contains(second.raw_push(&world.gateway, theft).await, "already exists");

    world.laptop.run("git push -q origin :hangar/x").await;
    world.operator.drop_repository("app").await.unwrap();
    let respelt = world.app.url.as_str().replace("acme/app.git", "Acme/App/").parse().unwrap();
    world.operator.put_repository(&RepositoryRow { url: respelt, ..world.app.clone() }).await.unwrap();
    assert_eq!(world.open(MEMBER2, "hangar/x").await.unwrap_err().reason, "BranchCreatedByAnother");

    world.operator.put_repository(&world.app).await.unwrap();
    second.shell.run("git push -q origin HEAD:refs/heads/hangar/x").await;
    assert_eq!(world.records().await, format!("hangar/x {MEMBER2}"));
    assert_contains(
        first.shell.fail("commit a; git push origin HEAD:hangar/x").await,
        "not created by this session",
    );
}

#[tokio::test]
async fn an_agent_token_works_only_for_its_repositories_on_known_routes_while_its_session_is_open() {
    let world = World::new().await;
    for name in ["library", "secret"] {
        let url = world.backend.create_repository(name, "sha1").await;
        world.laptop.run(&format!("git push -q {url} main")).await;
        world
            .operator
            .put_repository(&RepositoryRow {
                name: name.into(),
                url: url.parse().unwrap(),
                ..world.app.clone()
            })
            .await
            .unwrap();
    }
    let (sandbox, gateway) = (world.sandbox(MEMBER1, "topic").await, &world.gateway);
    let agent = &sandbox.shell;
    agent.run(&format!("git fetch {}", gateway.git("library"))).await;
    assert_contains(
        agent.fail(&format!("git push {} topic", gateway.git("library"))).await,
        "may fetch library but not push",
    );
    assert_contains(
        agent.fail(&format!("git fetch {}", gateway.git("secret"))).await,
        "may reach only app and",
    );
    assert_eq!(
        world.database.read("SELECT repository, person FROM audit_log WHERE action = 'push.refused'").await,
        format!("library {MEMBER1}")
    );
    let unadvertised_push =
        sandbox.request(Method::POST, format!("{}/git-receive-pack", gateway.git("library")));
    let unadvertised_push = unadvertised_push
        .body(commands(&[format!("{ZERO} {} refs/heads/topic", "a".repeat(40))]))
        .send()
        .await
        .unwrap();
    assert_contains(unadvertised_push.text().await.unwrap(), "may push only to app");
    for (path, status) in [
        ("HEAD", 404),
        ("objects/info/packs", 404),
        ("info/refs", 403),
        ("info/refs?service=git-upload-archive", 403),
    ] {
        let response =
            sandbox.request(Method::GET, format!("{}/{path}", gateway.git("app"))).send().await.unwrap();
        assert_eq!(response.status(), status, "{path}");
    }
    let login = format!("http://x:{}@", sandbox.token.agent_token().expose());
    for spelling in ["app", "app.git/", "App.git"] {
        let url = format!("{}/git/{spelling}", gateway.url(8080).replace("http://", &login));
        agent.run(&format!("git -c http.extraHeader= ls-remote {url}")).await;
    }
    world.operator.close_session(sandbox.session, &Cause::new("SessionDeleted", "deleted")).await.unwrap();
    let revoked =
        format!("git -c http.extraHeader= ls-remote {}", gateway.git("app").replace("http://", &login));
    assert_contains(agent.fail(&revoked).await, "its sandbox has ended");
    agent.fail("git push origin topic").await;
    let last = "SELECT action, detail->>'message' FROM audit_log ORDER BY id DESC LIMIT 1";
    assert_eq!(
        world.database.read(last).await,
        "push.refused this token is unknown or revoked, or its sandbox has ended"
    );
}

#[tokio::test]
async fn slow_no_push_by_the_previous_holder_lands_after_a_branch_is_taken() {
    for (step, branch) in [("receiving", "topic"), ("checking", "topic"), ("receiving", "hangar/side")] {
        let world = World::new().await;
        let loser = world.sandbox(MEMBER1, "topic").await.shell;
        let size = if step == "receiving" { "40M" } else { "1" };
        loser.run(&format!("head -c {size} /dev/urandom >large; commit a")).await;
        world.backend.pause_at(step);
        let take = async {
            world.backend.paused().await;
            let wanted = json!({"repository": "app", "branch": branch, "take_branch": true});
            let admin = world.caller(ADMIN).await;
            let answered = async {
                admin.create("/api/sessions", wanted).await;
                world.tip(branch).await
            };
            let resume_forge = async {
                tokio::time::sleep(std::time::Duration::from_secs(4)).await;
                world.backend.resume();
            };
            tokio::join!(answered, resume_forge).0
        };
        let push = format!("git push origin HEAD:{branch}");
        let (pushed, tip_when_answered) = tokio::join!(loser.attempt(&push), take);
        // A push that is still uploading is cut off. A push that the forge has fully received lands before the API
        // answers the request to take the branch.
        match step {
            "receiving" => assert_contains(pushed.unwrap_err(), "its session has closed"),
            _ => drop(pushed.unwrap()),
        }
        assert_eq!(tip_when_answered.is_some(), step == "checking");
        loser.fail(&format!("commit b; {push}")).await;
        assert_eq!(world.tip(branch).await, tip_when_answered);
    }
}

#[tokio::test]
async fn slow_past_a_limit_git_prints_the_limit() {
    let world = World::new().await;
    let limits = [("HANGAR_MAX_PUSH_MIB", "4".into()), ("HANGAR_MAX_REQUESTS_PER_SANDBOX", "1".into())];
    let strict = world.another_gateway(&limits).await;
    let (agent, other) =
        (world.sandbox(MEMBER1, "topic").await.shell, world.sandbox(MEMBER2, "other").await.shell);
    let url = strict.git("app");

    let many = |count| format!("git push {url} $(seq -f HEAD:refs/heads/hangar/n%g {count})");
    assert_contains(agent.fail(&many(2001)).await, "at most 2000 refs");
    agent.run(&many(2000)).await;
    assert_contains(
        agent.fail(&format!("git push {url} HEAD:refs/heads/{}x", "long/".repeat(300))).await,
        "may take at most 4 MiB",
    );

    agent.run(&format!("head -c 3M /dev/urandom >small; commit a; git push {url} topic")).await;
    let large = "head -c 30M /dev/urandom >large; commit b";
    assert_contains(agent.fail(&format!("{large}; git push {url} topic")).await, "at most 4 MiB");
    assert_contains(agent.fail("git push origin HEAD:main").await, "main is the default branch");
    assert_eq!(world.tip("topic").await.unwrap(), agent.run("git rev-parse HEAD^").await);

    world.backend.pause_at("checking");
    let list = format!("git ls-remote {url} main");
    let concurrent_requests = async {
        world.backend.paused().await;
        assert_contains(agent.fail(&list).await, "limit of 1 requests at once");
        other.run(&list).await;
        world.backend.resume();
    };
    let push = format!("git push {url} HEAD^:refs/heads/hangar/slow");
    tokio::join!(agent.run(&push), concurrent_requests);
    agent.run(&list).await;
}
