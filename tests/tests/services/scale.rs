//! Tests that cost follows events: a quiet turn waits for news, writes share commits, and decisions read few rows.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::join_all;
use hangar_domain::ability::Ability;
use hangar_domain::ids::{DispatchId, SandboxId};
use hangar_domain::spending::Tokens;
use hangar_store::gateway::{AtWork, GatewayStore, Reading};
use hangar_tests::released::Release;
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, eventually_equal, keep_clear_of_midnight};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::time::{sleep, timeout};

use crate::harness::database::Database;
use crate::harness::{Sandbox, World};

struct Turn {
    sandbox: Sandbox,
    id: String,
}

impl Turn {
    async fn start(world: &World) -> Self {
        let sandbox = world.joined(MEMBER1, "").await;
        sandbox.call("join", json!({"isolated": true, "abilities": Ability::names()})).await;
        let path = format!("/api/sessions/{}/dispatches", sandbox.session);
        world.caller(MEMBER1).await.create(&path, json!({"prompt": "go"})).await;
        Self { id: text(&sandbox.call("claim", Value::Null).await.1["id"]).into(), sandbox }
    }

    async fn news(&self, seen: &Value) -> Value {
        self.sandbox.call(&format!("dispatches/{}/news", self.id), seen.clone()).await.1
    }

    async fn show(&self, first_number: u32) -> u16 {
        let batch = json!({"first_number": first_number, "events": [{"kind": "text", "text": "hello"}]});
        self.sandbox.call(&format!("dispatches/{}/events", self.id), batch).await.0
    }

    fn reading(&self, cost: f64) -> Reading {
        let dispatch = Some(DispatchId(self.id.parse().unwrap()));
        let at = AtWork { sandbox: SandboxId::random(), session: self.sandbox.session, dispatch };
        Reading::new(&at, "model", &Tokens::default(), cost, false)
    }
}

/// Runs a statement in a transaction, which keeps its locks until the connection is closed.
async fn holding(world: &World, statement: &str) -> PgConnection {
    let mut connection = PgConnection::connect(&world.database.url("hangar_owner")).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("BEGIN; {statement}"))).execute(&mut connection).await.unwrap();
    connection
}

async fn await_blocked(world: &World) {
    let blocked = "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually_equal("t", async || world.database.sql("postgres", blocked).await.unwrap()).await;
}

#[tokio::test]
async fn a_quiet_turn_waits_without_queries_and_hears_of_each_kind_of_news_at_once() {
    let world = World::new().await;
    let (turn, other, member) =
        (Turn::start(&world).await, Turn::start(&world).await, world.caller(MEMBER1).await);
    let mut seen = json!({"cancel": false, "items": 0, "notices": 0});
    let forged = Turn { id: turn.id.clone(), ..other };
    assert_eq!(forged.news(&seen).await["reason"], "NotClaimed");

    let last_query = "SELECT max(query_start) FROM pg_stat_activity WHERE datname = current_database() \
        AND usename = 'hangar_app' AND query LIKE '%companion_%'";
    let is_quiet = async {
        sleep(Duration::from_secs(3)).await;
        let before = world.database.sql("postgres", last_query).await;
        sleep(Duration::from_secs(3)).await;
        before == world.database.sql("postgres", last_query).await
    };
    tokio::select! {
        news = turn.news(&seen) => panic!("there is no news: {news}"),
        is_quiet = is_quiet => assert!(is_quiet),
    }

    let path = |action| format!("/api/dispatches/{}/{action}", turn.id);
    for (field, value) in
        [("items", json!(1)), ("notices", json!(1)), ("cancel", json!(true)), ("reason", json!("Revoked"))]
    {
        let cause_news = async {
            sleep(Duration::from_millis(300)).await;
            match field {
                "items" => drop(member.create(&path("steer"), json!({"prompt": "and this"})).await),
                "notices" => drop(world.database.read("UPDATE sandboxes SET notices = '{refused}'").await),
                "cancel" => drop(member.post(&path("cancel"), json!({})).await),
                _ => drop(
                    world.database.read("SELECT end_sandbox(id, cause('Gone', '')) FROM sandboxes").await,
                ),
            }
        };
        let started = Instant::now();
        (seen, ()) = tokio::join!(turn.news(&seen), cause_news);
        assert!(seen[field] == value && started.elapsed() < Duration::from_secs(20), "{field}: {seen}");
    }
}

#[tokio::test]
async fn console_events_share_a_commit_and_neither_a_locked_room_nor_a_bad_batch_harms_the_others() {
    let world = World::new().await;
    let turns = join_all((0..8).map(|_| Turn::start(&world))).await;
    // A batch that has waited for two seconds is written by itself, so a round on a busy machine may share nothing.
    let rounds = Cell::new(0);
    eventually_equal("t", async || {
        let number = rounds.replace(rounds.get() + 1);
        let lock = holding(&world, "LOCK TABLE console_events").await;
        let release = async {
            await_blocked(&world).await;
            sleep(Duration::from_millis(500)).await;
            lock.close().await.unwrap();
        };
        assert_eq!(tokio::join!(join_all(turns.iter().map(|turn| turn.show(number))), release).0, [200; 8]);
        world.database.read("SELECT count(DISTINCT xmin::text) < count(*) FROM console_events").await
    })
    .await;
    let next = rounds.get();
    assert_eq!(world.database.read("SELECT count(*) FROM console_events").await, (8 * next).to_string());

    let room =
        format!("SELECT FROM rooms WHERE session_id = '{}' FOR NO KEY UPDATE", turns[0].sandbox.session);
    let lock = holding(&world, &room).await;
    let others = async {
        await_blocked(&world).await;
        let too_high = u32::MAX;
        let answers = tokio::join!(turns[1].show(next), turns[2].show(too_high), turns[3].show(next));
        lock.close().await.unwrap();
        answers
    };
    let answers = timeout(Duration::from_secs(60), async { tokio::join!(turns[0].show(next), others) }).await;
    assert_eq!(answers.unwrap(), (200, (200, 500, 200)));
    let announced = world.database.read("SELECT count(*) FROM room_events WHERE kind = 'console'").await;
    assert_eq!(announced, (8 * next + 3).to_string());
}

#[tokio::test]
async fn readings_share_a_commit_count_once_and_add_up_to_the_days_spending() {
    keep_clear_of_midnight().await;
    let world = World::new().await;
    let turns = join_all((0..8).map(|_| Turn::start(&world))).await;
    let gateway = GatewayStore::connect(&world.database.url("hangar_gateway")).await.unwrap();
    let readings = Vec::from_iter(turns.iter().map(|turn| turn.reading(0.25)));
    let record_all = async || {
        for recorded in join_all(readings.iter().map(|reading| gateway.record_reading(reading))).await {
            recorded.unwrap();
        }
    };
    let lock = holding(&world, &format!("SELECT lock_session('{}')", turns[0].sandbox.session)).await;
    let release = async {
        eventually_equal("7", async || world.database.read("SELECT count(*) FROM model_usage").await).await;
        lock.close().await.unwrap();
    };
    tokio::join!(record_all(), release);
    let commits = "SELECT count(DISTINCT xmin::text) < count(*) FROM model_usage";
    assert_eq!(world.database.read(commits).await, "t");

    record_all().await;
    gateway.record_reading(&turns[0].reading(0.5)).await.unwrap();
    assert_eq!(world.database.read("SELECT sum(requests), sum(cost) FROM model_usage").await, "9 2.50");
    assert_eq!(world.database.read("SELECT cost FROM daily_spending").await, "2.50\n2.50");
    world.database.read("UPDATE daily_spending SET day = day - 1").await;
    gateway.record_reading(&turns[0].reading(1.0)).await.unwrap();
    assert_eq!(
        world.database.read("SELECT DISTINCT day = today(), cost FROM daily_spending").await,
        "t 1.00"
    );
}

#[tokio::test]
async fn a_branch_decision_an_admission_and_a_budget_read_few_rows_among_many_open_sessions() {
    let world = World::new().await;
    let (turn, waiting) = (Turn::start(&world).await, world.open(MEMBER2, "").await.unwrap().id);
    let open_many = format!(
        "DO $$ DECLARE s sessions; repo repositories := (SELECT r FROM repositories r); BEGIN FOR n IN 1..2000 LOOP
            s := draft_session(repo, on_roster('{MEMBER1}'), 'many/' || n, NULL, false);
            s.resource_name := web_name(s.id);
            PERFORM insert_session(s);
            INSERT INTO holds VALUES (repo.identity, s.branch, s.id);
            PERFORM operator_add_sandbox(s.id, s.id, 'pod', uuid_send(s.id), uuid_send(s.id), '{{}}');
        END LOOP; END $$;
        SELECT operator_ask_for_place('{waiting}', 1, 1); ANALYZE"
    );
    world.database.read(&open_many).await;
    world.database.read("VACUUM ANALYZE pod_counts").await;
    let identity = "(SELECT identity FROM repositories)";
    for (decision, expected) in [
        (format!("hold_refusal({identity}, 'MANY/7/below', '{waiting}')->>'reason'"), "BranchBlocked"),
        (
            format!(
                "non_overridable_refusal(r, 'free', on_roster('{MEMBER1}'), '{waiting}') FROM repositories r"
            ),
            "-",
        ),
        (format!("operator_ask_for_place('{waiting}', 2001, 1)->>'reason'"), "WaitingForCapacity"),
        (format!("operator_ask_for_place('{waiting}', 2002, 1)"), "-"),
        ("operator_pool('class', '{}')->'others'".into(), "2002"),
        (
            format!(
                "spent_budget(d, r, '{{}}') FROM dispatches d, repositories r WHERE d.id = '{}'",
                turn.id
            ),
            "-",
        ),
    ] {
        let rows_read = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables";
        let answer = world.database.read(&format!("SELECT {decision}; {rows_read}")).await;
        let (answer, rows) = answer.split_once('\n').unwrap();
        assert!(
            answer == expected && rows.parse::<u32>().unwrap() < 100,
            "{decision}: {answer}, from {rows} rows"
        );
    }
}

#[tokio::test]
async fn the_indexed_test_for_a_collision_agrees_with_the_plain_one() {
    let compare = "WITH names AS (SELECT unnest('{a, A, a/b, A/B/c, a0, a-b, a.b, ab, a/b0, a/bc, é/x, É, b/a}'::text[]) AS name)
        SELECT count(*) FILTER (WHERE collides_by_index(a.name, b.name) <> names_collide(a.name, b.name)),
            count(*) FILTER (WHERE names_collide(a.name, b.name)) FROM names a, names b";
    assert_eq!(Database::new().await.read(compare).await, "0 35");
}

#[tokio::test]
async fn a_migration_counts_the_pods_that_run_and_what_was_spent_today() {
    keep_clear_of_midnight().await;
    for release in Release::all() {
        let database = Database::restored(&release).await;
        database.read("UPDATE model_usage SET day = (now() AT TIME ZONE 'UTC')::date").await;
        database.migrate("hangar_owner", &[MEMBER1, MEMBER2]).await.unwrap();
        let pods = "SELECT count(*) > 0, count(*) = places_taken('the install') FROM sandboxes \
            WHERE ended_at IS NULL AND pod_name IS NOT NULL AND session_id IS NOT NULL";
        assert_eq!(database.read(pods).await, "t t");
        let spent = "SELECT DISTINCT sum(cost) = (SELECT cost FROM daily_spending WHERE spender = repository_identity) \
            FROM model_usage GROUP BY repository_identity";
        assert_eq!(database.read(spent).await, "t");
    }
}
