//! Gives a gateway an upstream of each provider, and starts sandboxes that use them.

use hangar_domain::ability::Ability;
use hangar_domain::agent::AgentOffer;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::upstream::Provider;
use hangar_tests::MEMBER1;
use serde_json::{Value, json};

use super::{Sandbox, World};

pub const PROVIDERS: [Provider; 4] =
    [Provider::Anthropic, Provider::Bedrock, Provider::Vertex, Provider::OpenAI];

/// Each upstream is named after its provider.
pub fn name_of(provider: Provider) -> String {
    provider.to_string().to_lowercase()
}

/// The settings of four upstreams at one address.
pub fn upstreams_at(url: &str) -> Value {
    let settings = |provider: Provider| json!({"provider": provider, "url": url, "secretName": "any", "region": "eu-central-1", "project": "ours"});
    Value::from_iter(PROVIDERS.map(|provider| (name_of(provider), settings(provider))))
}

/// A streamed request for a model, as that provider's clients send it. Returns its path at the gateway, and its body.
pub fn streamed_request(provider: Provider, model: &str, prompt: &str) -> (String, Value) {
    let messages = json!([{"role": "user", "content": prompt}]);
    match provider {
        Provider::Anthropic => {
            ("v1/messages".into(), json!({"model": model, "stream": true, "messages": messages}))
        }
        Provider::Bedrock => (
            format!("bedrock/model/us.anthropic.{model}-v1:0/invoke-with-response-stream"),
            json!({"anthropic_version": "bedrock-2023-05-31", "messages": messages}),
        ),
        Provider::Vertex => (
            format!(
                "vertex/projects/theirs/locations/global/publishers/anthropic/models/{model}:streamRawPredict"
            ),
            json!({"anthropic_version": "vertex-2023-10-16", "stream": true, "messages": messages}),
        ),
        Provider::OpenAI => {
            ("v1/responses".into(), json!({"model": model, "stream": true, "input": messages}))
        }
    }
}

impl World {
    /// Writes one file of an upstream's Secret.
    pub fn set_upstream_secret(&self, provider: Provider, key: &str, secret: &str) {
        let folder = self.secrets.path().join(name_of(provider));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(key), format!("{secret}\r\n")).unwrap();
    }

    /// Restarts the gateway with these upstreams. Each has `key` in its Secret, and Vertex a new service account's key.
    pub async fn use_upstreams(&mut self, upstreams: &Value, key: &str, env: &[(&str, String)]) {
        for provider in PROVIDERS {
            self.set_upstream_secret(provider, "key", key);
        }
        let private_key = self.laptop.run("openssl genpkey -quiet -algorithm RSA").await;
        let account = json!({"client_email": "gateway@example.com", "private_key_id": "1", "project_id": "ours", "private_key": private_key});
        self.set_upstream_secret(Provider::Vertex, "key", &account.to_string());
        let own = [
            ("HANGAR_MODEL_UPSTREAMS", upstreams.to_string()),
            ("HANGAR_MODEL_UPSTREAMS_DIR", self.secrets.path().display().to_string()),
        ];
        self.gateway = self.another_gateway(&[&own, env].concat()).await;
    }

    /// Starts a sandbox with a running turn, whose SandboxClass picks this provider's upstream.
    pub async fn working_on(&self, provider: Provider, settings: SandboxSettings) -> Sandbox {
        let offer =
            AgentOffer { agent: provider.agent(), upstream: name_of(provider), provider, model: None };
        let session = self.open(MEMBER1, "").await.unwrap().id;
        let sandbox = self.launch(session, &SandboxSettings { agents: vec![offer], ..settings }).await;
        assert_eq!(
            sandbox.call("join", json!({"isolated": true, "abilities": Ability::names()})).await.0,
            200
        );
        self.caller(MEMBER1)
            .await
            .create(&format!("/api/sessions/{session}/dispatches"), json!({"prompt": "go"}))
            .await;
        assert!(sandbox.call("claim", Value::Null).await.1["id"].is_string());
        sandbox
    }

    /// Builds a model request with the sandbox's token.
    pub fn model_request(
        &self,
        sandbox: &Sandbox,
        (path, body): &(String, Value),
    ) -> reqwest::RequestBuilder {
        sandbox.request(reqwest::Method::POST, format!("{}/model/{path}", self.gateway.url(8080))).json(body)
    }
}
