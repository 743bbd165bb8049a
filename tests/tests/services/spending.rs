//! Tests metering and budgets, against a mock model API that reports fixed token counts.

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use futures::StreamExt;
use hangar_domain::companion::SandboxSettings;
use hangar_store::operator::RepositoryRow;
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually_equal, keep_clear_of_midnight};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::backend::serve;
use crate::harness::{Sandbox, World};

/// The mock model API's handler. At the prices in [`metered_world`], a complete response costs one dollar.
async fn answer(headers: HeaderMap, Json(request): Json<Value>) -> impl IntoResponse {
    assert!(headers["authorization"] == "Bearer model-key" && !headers.contains_key("x-api-key"));
    let usage = json!({"input_tokens": 250_000, "output_tokens": 50_000});
    let events = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 250_000}}}),
        json!({"type": "message_delta", "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let events = futures::stream::iter(events.map(|event| Ok::<_, String>(format!("data: {event}\n\n"))));
    let stream = |body| ([("content-type", "text/event-stream")], body).into_response();
    match (request["stream"] == true, request["metadata"] == "endless") {
        (true, false) => stream(Body::from_stream(events)),
        (true, true) => stream(Body::from_stream(events.take(1).chain(futures::stream::pending()))),
        (false, _) => Json(json!({"usage": usage})).into_response(),
    }
}

/// Starts an install whose gateway has these budgets and uses the mock model API.
async fn metered_world(budgets: Value) -> World {
    keep_clear_of_midnight().await;
    let (mut world, api) =
        (World::new().await, serve(Router::new().route("/company/v1/messages", post(answer))).await);
    std::fs::write(world.secrets.path().join("model"), "model-key\n").unwrap();
    let settings = [
        ("HANGAR_MODEL_URL", format!("{api}/company/")),
        ("HANGAR_MODEL_AUTH_HEADER", "Authorization: Bearer".into()),
        ("HANGAR_MODEL_PRICES", json!({"small": {"input": 2, "output": 10}}).to_string()),
        ("HANGAR_MODEL_BUDGETS", budgets.to_string()),
    ];
    world.gateway = world.another_gateway(&settings).await;
    world
}

/// Finishes the running turn, if there is one, and starts a turn that `person` asked for.
async fn next_turn(world: &World, sandbox: &Sandbox, person: &str) -> Value {
    let caller = world.caller(person).await;
    let turn = caller
        .create(&format!("/api/sessions/{}/dispatches", sandbox.session), json!({"prompt": "go"}))
        .await;
    while sandbox.call("claim", Value::Null).await.1["id"] != turn["id"] {
        sandbox.answer(json!([]), "done").await;
    }
    turn
}

async fn send(world: &World, sandbox: &Sandbox, request: Value) -> reqwest::Response {
    sandbox
        .request(Method::POST, format!("{}/model/v1/messages", world.gateway.url(8080)))
        .json(&request)
        .send()
        .await
        .unwrap()
}

/// Sends a model request as the agent, and returns `STATUS BODY`.
async fn ask(world: &World, sandbox: &Sandbox, model: &str, stream: bool) -> String {
    let response = send(world, sandbox, json!({"model": model, "stream": stream})).await;
    format!("{} {}", response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn each_budget_stops_its_own_work_with_402_and_the_next_day_starts_afresh() {
    let world =
        metered_world(json!({"perDispatch": 2, "perPersonPerDay": 3, "perRepositoryPerDay": 100})).await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    let spend = async |dollars: usize| {
        for stream in [true, false].into_iter().take(dollars) {
            assert_contains(ask(&world, &sandbox, "small-20300101", stream).await, "200 ");
        }
        ask(&world, &sandbox, "small", true).await
    };
    let first = next_turn(&world, &sandbox, MEMBER1).await;
    let refusal = spend(2).await;
    assert!(
        refusal.starts_with("402") && refusal.contains("this dispatch has spent its budget of $2"),
        "{refusal}"
    );
    next_turn(&world, &sandbox, MEMBER1).await;
    assert_contains(spend(1).await, "member1@example.com has spent its budget of $3 for today");
    world
        .operator
        .put_repository(&RepositoryRow { daily_budget: Some(4.0), ..world.app.clone() })
        .await
        .unwrap();
    next_turn(&world, &sandbox, MEMBER2).await;
    assert_contains(spend(1).await, "the repository app has spent its budget of $4");

    let (member, admin) = (world.caller(MEMBER1).await, world.caller(ADMIN).await);
    let usage = member.ended(&first).await["usage"].take();
    assert_eq!((usage["cost_usd"].as_f64(), usage["output_tokens"].as_u64()), (Some(2.0), Some(100_000)));
    assert_eq!(admin.items("/api/audit?action=budget.refused").await.len(), 3);
    world.database.read("UPDATE model_usage SET day = day - 1").await;
    assert_contains(spend(1).await, "this dispatch has spent");

    let costs = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|spent| spent["cost_usd"].as_f64().unwrap()))
    };
    assert_eq!(member.status("/api/usage?persn=x").await, 422);
    let report = member.get("/api/usage?days=3").await;
    assert_eq!(
        [&report["days"], &report["people"], &report["repositories"]].map(costs),
        [vec![0.0, 4.0, 1.0], vec![3.0, 2.0], vec![5.0]]
    );
    assert_eq!(
        costs(&member.get(&format!("/api/usage?dispatch={}", text(&first["id"]))).await["people"]),
        [2.0]
    );
    world.restrict("app", &[MEMBER2], &[]).await;
    assert_eq!(
        [costs(&member.get("/api/usage").await["people"]), costs(&admin.get("/api/usage").await["people"])],
        [vec![], vec![3.0, 2.0]]
    );
}

#[tokio::test]
async fn an_unknown_model_and_an_answer_cut_short_still_count() {
    let world = metered_world(json!({"perDispatch": 8})).await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    let turn = next_turn(&world, &sandbox, MEMBER1).await;
    send(&world, &sandbox, json!({"model": "small", "stream": true, "metadata": "endless"}))
        .await
        .chunk()
        .await
        .unwrap();
    eventually_equal("small 0.5", async || world.database.read("SELECT model, cost FROM model_usage").await)
        .await;
    assert_contains(ask(&world, &sandbox, "brand-new", false).await, "200 ");
    assert_contains(ask(&world, &sandbox, "brand-new", false).await, "402 ");

    let metrics =
        reqwest::get(format!("{}/metrics", world.gateway.url(9090))).await.unwrap().text().await.unwrap();
    assert!(
        metrics.contains(r#"hangar_model_cost_usd_total{model="unknown"} 7.5"#)
            && !metrics.contains("brand-new"),
        "{metrics}"
    );
    let log = world.gateway.log();
    let line = log
        .lines()
        .map(|line| line.parse::<Value>().unwrap())
        .find(|line| line["message"] == "metered")
        .unwrap();
    assert_eq!([&line["span"]["session"], &line["span"]["dispatch"]], [&json!(sandbox.session), &turn["id"]]);
    assert!(!log.contains("model-key") && !log.contains(sandbox.token.agent_token().expose()));
}

#[tokio::test]
async fn a_sandbox_class_restricts_models_and_provider_side_tools() {
    let world = metered_world(json!({})).await;
    let settings = SandboxSettings {
        allow_models: vec!["sm*".into()],
        allow_provider_tools: vec!["web_search".into()],
        ..Default::default()
    };
    let sandbox = world.launch(world.open(MEMBER1, "").await.unwrap().id, &settings).await;
    sandbox.call("join", json!({"isolated": true})).await;
    next_turn(&world, &sandbox, MEMBER1).await;
    for (model, tool, answer) in [
        ("small", "web_search_20250305", "input_tokens"),
        ("large", "custom", "the model large is not in the SandboxClass's allowModels"),
        ("small", "web_fetch_20250910", "web_fetch would run at the provider"),
    ] {
        assert_contains(
            send(&world, &sandbox, json!({"model": model, "tools": [{"type": tool}]}))
                .await
                .text()
                .await
                .unwrap(),
            answer,
        );
    }
}

#[tokio::test]
async fn usage_says_which_requests_got_the_price_for_unknown_models() {
    let world = metered_world(json!({})).await;
    let (sandbox, member) = (world.joined(MEMBER1, "topic").await, world.caller(MEMBER1).await);
    next_turn(&world, &sandbox, MEMBER1).await;
    for (model, unpriced) in [("small-20300101", 0), ("novel", 1)] {
        send(&world, &sandbox, json!({"model": model})).await.text().await.unwrap();
        eventually_equal(model, async || {
            member.get("/api/usage").await["models"][0]["name"].as_str().unwrap_or_default().into()
        })
        .await;
        assert_eq!(member.get("/api/usage").await["people"][0]["unpriced_requests"], unpriced);
        let page = member.request(Method::GET, "/usage").send().await.unwrap().text().await.unwrap();
        assert_eq!(page.contains("Hangar had no price for novel,"), unpriced == 1);
    }
}

#[tokio::test]
async fn people_see_what_is_left_and_a_room_is_warned_once_at_four_fifths() {
    let world =
        metered_world(json!({"perDispatch": 50, "perPersonPerDay": 5, "perRepositoryPerDay": 20})).await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    let (spender, other, admin) =
        (world.caller(MEMBER1).await, world.caller(MEMBER2).await, world.caller(ADMIN).await);
    let room = spender.room_of(sandbox.session).await;
    next_turn(&world, &sandbox, MEMBER1).await;
    let budgets = async |caller: &Caller| {
        let line = |budget: &Value| {
            format!("{} {}+{}", text(&budget["name"]), budget["spent_usd"], budget["left_usd"])
        };
        Vec::from_iter(caller.items("/api/budgets").await.iter().map(line)).join(", ")
    };
    for (dollars, warnings) in [(1, 0), (2, 0), (3, 0), (4, 1), (5, 1)] {
        assert!(!spender.page("/new/job").await.contains("You have spent"));
        ask(&world, &sandbox, "small", false).await;
        let spent = async || world.database.read("SELECT round(sum(cost)) FROM model_usage").await;
        eventually_equal(&dollars.to_string(), spent).await;
        let warning =
            "system: Budget warning: the account member1@example.com has spent $4.00 of its $5 for today.";
        assert_eq!(
            spender.transcript(&room).await.iter().filter(|line| line.starts_with(warning)).count(),
            warnings
        );
    }
    assert_eq!(spender.transcript(&room).await.len(), 2);
    assert_eq!(budgets(&spender).await, "member1@example.com 5.0+0.0, app 5.0+15.0, app 5.0+45.0");
    assert_contains(spender.page("/new/job").await, "You have spent your budget of $5.00");
    assert!(!other.page("/new/job").await.contains("You have spent"));
    assert_contains(admin.page("/usage?person=mber1&days=1").await, "$5.00 <span");
    world.restrict("app", &[MEMBER1], &[]).await;
    assert_eq!(budgets(&other).await, "member2@example.com 0.0+5.0");
    assert_eq!(budgets(&admin).await, "member1@example.com 5.0+0.0, app 5.0+15.0, admin@example.com 0.0+5.0");
}

#[tokio::test]
async fn new_job_warns_of_a_repositorys_spent_budget_and_a_schedules_job_is_held_to_it_too() {
    let world = metered_world(json!({"perRepositoryPerDay": 1})).await;
    let (owner, colleague) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let wanted = json!({"repository": "app", "cron": "@yearly", "prompt": "go"});
    let schedule = owner.create("/api/schedules", wanted).await;
    let job = owner.create(&format!("/api/schedules/{}/run", text(&schedule["id"])), Value::Null).await;
    let sandbox = world.start_job(text(&job["id"])).await;
    assert!(!colleague.page("/new/job").await.contains("has spent"));

    assert_contains(ask(&world, &sandbox, "small", false).await, "200 ");
    let spenders = "SELECT email_of(person_id), round(cost) FROM model_usage";
    eventually_equal(&format!("{MEMBER1} 1"), async || world.database.read(spenders).await).await;
    assert_contains(
        ask(&world, &sandbox, "small", false).await,
        "the repository app has spent its budget of $1",
    );
    assert_contains(colleague.page("/new/job").await, "app has spent its budget of $1.00 for today");
}
