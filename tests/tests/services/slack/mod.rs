//! Tests Slack against its double. The test plays the operator and the companion.

mod conversation;
mod guards;
mod official_sdk;

use hangar_domain::ability::Ability;
use hangar_domain::ids::SessionId;
use hangar_store::operator::RepositoryRow;
use hangar_tests::eventually_equal;
use hangar_tests::slack::{CHANNEL, SIGNING_SECRET, Slack, TOKEN};
use hangar_tests::web::text;
use serde_json::{Value, json};

use crate::harness::program::Program;
use crate::harness::{Sandbox, World};

/// Starts an install that is connected to Slack, and whose `app` names the channel.
async fn connected() -> (World, Slack) {
    let (mut world, mut slack) = (World::new().await, Slack::start("127.0.0.1:0").await);
    let for_server = [("HANGAR_SLACK_SIGNING_SECRET_FILE", secret_file(&world, "signing", SIGNING_SECRET))];
    (world.gateway, world.server) =
        tokio::join!(gateway_for(&world, &slack), world.another_server(&for_server));
    slack.request_url = format!("{}/api/slack", world.server.url(8080));
    world.app = RepositoryRow { slack_channels: vec![CHANNEL.into()], ..world.app.clone() };
    world.operator.put_repository(&world.app).await.unwrap();
    (world, slack)
}

async fn gateway_for(world: &World, slack: &Slack) -> Program {
    let settings = [
        ("HANGAR_SLACK_TOKEN_FILE", secret_file(world, "bot", TOKEN)),
        ("HANGAR_SLACK_API_URL", slack.api_url.clone()),
        ("HANGAR_PUBLIC_URL", "https://hangar.example.com".into()),
    ];
    world.another_gateway(&settings).await
}

fn secret_file(world: &World, name: &str, secret: &str) -> String {
    let path = world.secrets.path().join(name);
    std::fs::write(&path, format!("{secret}\n")).unwrap();
    path.display().to_string()
}

/// Waits until the gateway has dealt with everything but the turns that it is showing.
async fn settled(world: &World) {
    let pending = "SELECT count(*) FROM slack_tasks WHERE work IS NOT NULL AND NOT work ? 'turn'";
    eventually_equal("0", async || world.database.read(pending).await).await;
}

/// A turn of the newest session, which a sandbox has claimed.
struct Running {
    sandbox: Sandbox,
    turn: Value,
}

impl Running {
    async fn start(world: &World) -> Self {
        settled(world).await;
        let session = world.database.read("SELECT id FROM sessions ORDER BY created_at DESC LIMIT 1").await;
        let sandbox = world.launch(SessionId(session.parse().unwrap()), &Default::default()).await;
        sandbox.call("join", json!({"isolated": true, "abilities": Ability::names()})).await;
        Self { turn: sandbox.call("claim", Value::Null).await.1, sandbox }
    }

    async fn report(&self, action: &str, body: Value) -> Value {
        let (status, answer) =
            self.sandbox.call(&format!("dispatches/{}/{action}", text(&self.turn["id"])), body).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }

    async fn inbox(&self) -> String {
        self.report("events", json!({"first_number": 0, "events": []})).await["inbox"].to_string()
    }

    async fn finish(&self, reply: &str) {
        self.report(
            "finish",
            json!({"phase": "Succeeded", "cause": {"reason": "Succeeded", "message": ""}, "reply": reply}),
        )
        .await;
    }

    /// Asks a question with one or two parts.
    async fn ask(&self, parts: usize) {
        let all = [
            json!({"question": "Which database?", "options": [{"label": "Postgres", "description": "As in production"}, {"label": "SQLite"}]}),
            json!({"question": "Which tests?", "multi_select": true, "options": [{"label": "Unit"}, {"label": "L".repeat(200)}, {"label": "Browser"}]}),
        ];
        self.report("question", json!({"id": uuid::Uuid::new_v4(), "questions": all[..parts]})).await;
    }
}
