//! The soak test: sessions keep working while services are killed and network links are cut. `make test` runs a short
//! version, and `make soak` a long one.

mod faults;
mod logs;
mod verdict;
mod workload;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::Path;
use axum::http::StatusCode;
use faults::Dice;
use hangar_domain::agent::AgentKind;
use hangar_tests::scene::{Scene, caller, condition};
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, gitea, setting};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;
use verdict::Evidence;
use workload::{Person, SETUP, end_of};

/// How long to wait for one successful response, or for one dispatch to end.
const TIMEOUT: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_millis(500);

/// Each agent's turns, attachments, steering, questions, jobs, follow-ups, schedules and a builder of the cache.
const KINDS: usize = 9;

const MISCOUNTED_PODS: &str = "SELECT (SELECT coalesce(sum(pods), 0) FROM pod_counts WHERE counted_for = 'the install') - count(*) \
    FROM sandboxes WHERE ended_at IS NULL AND pod_name IS NOT NULL AND session_id IS NOT NULL";

/// Reads a number from an environment variable. The defaults give the short run.
fn number_from_env(name: &str, short: usize) -> usize {
    std::env::var(name).map_or(short, |text| text.parse().unwrap())
}

/// Repeats a request, as a client would, until it gets a successful response that `wanted` accepts.
async fn retry_until(
    caller: &Caller,
    method: Method,
    path: &str,
    body: &Value,
    wanted: impl Fn(&Value) -> bool,
) -> Value {
    let started = Instant::now();
    loop {
        let request = caller.request(method.clone(), path).json(body).timeout(Duration::from_secs(15));
        let answer = async { request.send().await?.error_for_status()?.json::<Value>().await }.await;
        match answer {
            Ok(answer) if wanted(&answer) => return answer,
            other => assert!(started.elapsed() < TIMEOUT, "{path}: {other:?}"),
        }
        sleep(PAUSE).await;
    }
}

/// Starts an HTTP server, outside the sandboxes, that counts the calls from each turn. Returns its address and the
/// counts. A count kept in a sandbox could be lost with its checkpoint, and hide a turn that ran twice.
async fn witness() -> (String, Arc<Mutex<BTreeMap<String, usize>>>) {
    let (listener, runs) = (
        tokio::net::TcpListener::bind((setting("OUTSIDE_IP"), 0)).await.unwrap(),
        Arc::<Mutex<BTreeMap<_, _>>>::default(),
    );
    let (address, counts) = (listener.local_addr().unwrap().to_string(), runs.clone());
    let count = async move |Path(turn): Path<String>| {
        *counts.lock().unwrap().entry(turn).or_default() += 1;
        StatusCode::NOT_FOUND
    };
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/{turn}/info/refs", axum::routing::get(count)))
            .into_future(),
    );
    (address, runs)
}

/// Completes the evidence with the final state of the API, the forge, the database and the cluster.
async fn gather(scene: &Scene, repository: &str, mut seen: Evidence) -> Evidence {
    let admin = caller(ADMIN).await;
    for (id, ends) in &mut seen.ends {
        ends.insert(end_of(&admin.get(&format!("/api/dispatches/{id}")).await));
    }
    let pairs = |output: String| {
        output
            .lines()
            .map(|line| line.split_once(' ').unwrap())
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    };
    let bare = format!("cd {}/gitea/data/gitea-repositories/acme/{repository}.git", setting("STACK_STATE"));
    let authors = "git -c safe.directory=$PWD --git-dir . for-each-ref --format '%(refname:short) %(authoremail:trim)' refs/heads/hangar";
    seen.authors = pairs(scene.shell.run(&format!("{bare}; {authors}")).await);
    let files = "export GIT_DIR=$PWD; git config --global safe.directory '*'; for branch in $(git branch --format '%(refname:short)'); \
        do git ls-tree --name-only $branch | sed \"s|^|$branch |\"; done";
    seen.delivered.extend(lines(scene.shell.run(&format!("{bare}; {files}")).await));
    seen.landed.extend(lines(
        scene
            .shell
            .run(&format!(
                "{bare}/logs/refs/heads; find hangar -type f -exec awk '{{print FILENAME, $2}}' {{}} +"
            ))
            .await,
    ));
    let ours = rows_of(repository);
    seen.creators = pairs(
        scene
            .sql(&format!("SELECT branch || ' ' || email_of(person_id) FROM creator_records WHERE {ours}"))
            .await,
    );
    let audited = async |action| {
        let rows =
            format!("SELECT branch || ' ' || new_commit FROM audit_log WHERE action = '{action}' AND {ours}");
        lines(scene.sql(&rows).await)
    };
    seen.accepted = audited("push.accepted").await;
    seen.audited.extend([seen.accepted.clone(), audited("push.unknown").await].concat());
    seen.stored.extend(lines(scene.sql("SELECT id FROM messages").await));
    for page in 1.. {
        let pulls = gitea::list(&format!("repos/acme/{repository}/pulls?state=all&page={page}")).await;
        seen.pull_requests.extend(pulls.iter().map(|pull| text(&pull["head"]["ref"]).to_owned()));
        if pulls.is_empty() {
            break;
        }
    }
    seen.miscounted_pods = scene.sql(MISCOUNTED_PODS).await.parse().unwrap();
    seen.logs.extend(logs::collect(scene).await);
    seen.left_over = in_use(scene, repository).await;
    seen
}

fn lines(output: String) -> Vec<String> {
    output.lines().map(str::to_owned).collect()
}

/// An SQL condition that selects the rows about this repository.
fn rows_of(repository: &str) -> String {
    let url = gitea::url(repository);
    format!("repository_identity = '{}'", url.trim_start_matches("http://").trim_end_matches(".git"))
}

/// Lists the pods, Secrets, holds, pending pushes and places in the capacity queue that belong to this repository's
/// sessions.
async fn in_use(scene: &Scene, repository: &str) -> Vec<String> {
    let ours = rows_of(repository);
    let rows = format!(
        "SELECT 'the hold on ' || branch FROM holds WHERE {ours}
        UNION ALL SELECT 'a pending push to ' || branch FROM ref_updates WHERE outcome = 'pending' AND {ours}
        UNION ALL SELECT 'a place in line' FROM waiting_line JOIN sessions ON id = session_id WHERE {ours}"
    );
    let mut found = lines(scene.shell.run("kubectl get pods,secrets -o name").await);
    // Warm pods, follow-ups and scheduled jobs are not named after their repository.
    let pods = format!(
        "SELECT pod_name FROM sandboxes b JOIN sessions s ON s.id = b.session_id WHERE {ours} AND pod_name IS NOT NULL"
    );
    let pods = lines(scene.sql(&pods).await);
    found.retain(|name| {
        name.contains(repository) || pods.iter().any(|pod| name.ends_with(&format!("/{pod}")))
    });
    [found, lines(scene.sql(&rows).await)].concat()
}

/// Like [`in_use`], but fails if a pod or a Secret has outlived its sandbox. This must be checked before the Sessions
/// are deleted, since that also deletes everything that they own and would hide a leak.
async fn in_use_with_no_strays(scene: &Scene, repository: &str) -> Result<Vec<String>, String> {
    let live = lines(scene.sql("SELECT pod_name FROM sandboxes WHERE ended_at IS NULL").await);
    let found = in_use(scene, repository).await;
    let is_stray = |what: &&String| {
        let name = what.strip_prefix("pod/").or(what.strip_prefix("secret/"));
        name.is_some_and(|name| !live.iter().any(|pod| pod == name))
    };
    match found.iter().find(is_stray) {
        Some(stray) => Err(format!("{stray} has outlived its sandbox")),
        None => Ok(found),
    }
}

#[tokio::test]
async fn nothing_is_lost_run_twice_or_left_over_while_services_die_and_links_break() {
    let (sessions, dispatches, seed) = (
        number_from_env("SOAK_SESSIONS", 3),
        number_from_env("SOAK_DISPATCHES", 36),
        number_from_env("SOAK_SEED", 1),
    );
    let (scene, (witness, runs), started) = (Scene::alone().await, witness().await, Instant::now());
    let class = scene
        .apply(
            "SandboxClass",
            json!({"allowHosts": [witness], "warm": 1, "otherAgents": [{"agent": "Codex"}]}),
        )
        .await;
    let spec = json!({"sandboxClass": class, "setup": SETUP, "cache": {}, "forge": "Gitea", "pullRequests": {"followReviews": true}});
    let repository = scene.repository("true", spec).await;
    scene.until("sandboxclass", &class, |status| condition(status, "Warm")["status"] == "True").await;
    let mut rooms = Vec::new();
    for (number, person) in [MEMBER1, MEMBER2, ADMIN].into_iter().cycle().take(sessions).enumerate() {
        let (name, caller) = (format!("{repository}-{number}"), caller(person).await);
        let agent = AgentKind::ALL[number % 2];
        let spec = json!({"repository": repository, "person": person, "agent": agent});
        scene.try_apply("", &[scene.object("Session", &name, spec)]).await.unwrap();
        rooms.push((caller.room_of(scene.id("session", &name).await).await, caller, agent));
    }

    let (seen, is_done, mut injected) = (RefCell::<Evidence>::default(), Cell::new(false), 0);
    let secrets = logs::installs_secrets(&scene).await;
    let cookies = rooms.iter().map(|(_, caller, _)| caller.proof.1.split_once('=').unwrap().1.to_owned());
    seen.borrow_mut().secrets.extend(secrets.into_iter().chain(cookies));
    let people =
        Vec::from_iter(rooms.iter().map(|(_, caller, _)| Person { caller, witness: &witness, seen: &seen }));
    let schedule = people[0].schedule(&scene, &repository).await;
    let workers = async {
        let turns = rooms.iter().enumerate().map(|(number, (room, _, agent))| {
            people[number].work(room, *agent, number, dispatches / sessions)
        });
        let jobs = people[0].run_jobs(&scene, &repository, dispatches / 12);
        tokio::join!(futures::future::join_all(turns), jobs);
        is_done.set(true);
    };
    let chaos = async {
        let (mut dice, mut deck) = (Dice(seed as u64), Vec::new());
        while !is_done.get() {
            sleep(Duration::from_secs(3 + dice.below(2 + sessions) as u64)).await;
            deck.extend(deck.is_empty().then_some(faults::ALL).into_iter().flatten());
            let fault = deck.swap_remove(dice.below(deck.len()));
            let logs = logs::collect(&scene).await;
            seen.borrow_mut().logs.extend(logs);
            let hit = faults::strike(&scene, fault, &mut dice).await;
            injected += usize::from(hit);
            println!(
                "{:>4} s: {fault:?}{}",
                started.elapsed().as_secs(),
                if hit { "" } else { ", which found nothing" }
            );
        }
    };
    tokio::join!(workers, chaos);
    scene.shell.run("kubectl -n hangar rollout status deployment,statefulset --timeout 3m").await;
    people[0].end_schedule(&scene, &schedule).await;
    let in_use = hangar_tests::eventually(async || in_use_with_no_strays(&scene, &repository).await).await;
    scene.shell.run(&format!("kubectl delete sessions -l test={}", scene.label)).await;
    retry_until(&rooms[0].1, Method::GET, "/api/me", &Value::Null, |_| true).await;

    let from_pool =
        format!("SELECT count(*) > 0 FROM sandboxes WHERE pool = '{class}' AND session_id IS NOT NULL");
    assert_eq!(scene.sql(&from_pool).await, "t", "no sandbox came from the warm pool");
    let mut seen = seen.take();
    seen.runs.extend(runs.lock().unwrap().clone());
    let seen = hangar_tests::eventually(async || {
        let seen = gather(&scene, &repository, seen.clone()).await;
        let breaches = verdict::breaches(&seen);
        if breaches.is_empty() { Ok(seen) } else { Err(format!("with the seed {seed}: {breaches:#?}")) }
    })
    .await;
    verdict::assert_each_check_can_fail(&seen, &in_use);
    let mut tally = BTreeMap::<_, usize>::new();
    seen.ends
        .values()
        .flatten()
        .for_each(|end| *tally.entry(end.rsplit_once(' ').unwrap().0).or_default() += 1);
    println!(
        "seed {seed}: {injected} faults, {} pushes and {} branches in {} s; {tally:?}; succeeded: {:?}; no secret in {} log lines",
        seen.landed.len(),
        seen.authors.len(),
        started.elapsed().as_secs(),
        seen.kinds,
        seen.logs.len()
    );
    let builds = format!(
        "SELECT count(*) > 0 FROM cache_archives a JOIN sessions s ON s.id = builder WHERE repository = '{repository}' AND bytes IS NOT NULL"
    );
    // In a short run, a fault can take the only request of its kind.
    let kinds_needed = if dispatches >= 100 { KINDS } else { KINDS - 2 };
    let succeeded = seen.kinds.len() + usize::from(scene.sql(&builds).await == "t");
    assert!(succeeded >= kinds_needed, "too few kinds of request succeeded: {:?}", seen.kinds);
    assert!(injected > 0 && tally["Succeeded Succeeded"] * 2 > dispatches, "the run proves too little");
}
