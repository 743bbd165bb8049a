//! A test client for Hangar's web API.

use reqwest::Method;
use serde_json::{Value, json};

/// An HTTP client with one set of credentials. It does not follow redirects.
#[derive(Clone)]
pub struct Caller {
    http: reqwest::Client,
    base: String,
    /// The name and value of the header that authenticates each request: a cookie or a bearer token.
    pub proof: (&'static str, String),
}

impl Caller {
    pub fn anonymous(base: &str) -> Self {
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { http, base: base.into(), proof: ("cookie", String::new()) }
    }

    /// A caller with the same credentials and another base URL, such as another replica's.
    pub fn at(&self, base: &str) -> Self {
        Self { base: base.into(), ..self.clone() }
    }

    /// A caller with the same base URL that authenticates with this bearer token instead.
    pub fn bearing(&self, token: &str) -> Self {
        Self { proof: ("authorization", format!("Bearer {token}")), ..self.clone() }
    }

    /// Signs in through trusted login, and keeps the cookie.
    pub async fn sign_in(base: &str, email: &str) -> Self {
        let caller = Self::anonymous(base);
        let response =
            caller.request(Method::POST, "/api/login").json(&json!({"email": email})).send().await.unwrap();
        let cookie =
            response.error_for_status().unwrap().headers()["set-cookie"].to_str().unwrap().to_owned();
        Self { proof: ("cookie", cookie.split(';').next().unwrap().into()), ..caller }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.base)).header(self.proof.0, &self.proof.1)
    }

    /// Sends a request, with no body if `body` is null, and returns the status and the JSON response. Asserts that
    /// every error response is `application/problem+json`.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let request = self.request(method, path);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        assert!(
            response.status().is_success()
                || response.headers()["content-type"] == "application/problem+json"
        );
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.call(Method::POST, path, body).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> (u16, Value) {
        self.call(Method::PATCH, path, body).await
    }

    /// Gets a page or a file, asserts a 200, and returns its text.
    pub async fn page(&self, path: &str) -> String {
        self.request(Method::GET, path)
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap()
            .text()
            .await
            .unwrap()
    }

    /// Posts `body`, asserts a 201, and returns the created object.
    pub async fn create(&self, path: &str, body: Value) -> Value {
        let (status, created) = self.post(path, body).await;
        assert_eq!(status, 201, "{created}");
        created
    }

    /// Uploads a file, and returns the status and the JSON response.
    pub async fn upload(&self, name: &str, content: impl Into<reqwest::Body>) -> (u16, Value) {
        let request = self.request(Method::POST, "/api/attachments").query(&[("name", name)]);
        let response = request.body(content).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// Gets `path`, asserts a 200, and returns the response's body.
    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = self.call(Method::GET, path, Value::Null).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub async fn delete(&self, path: &str) -> (u16, Value) {
        self.call(Method::DELETE, path, Value::Null).await
    }

    pub async fn status(&self, path: &str) -> u16 {
        self.request(Method::GET, path).send().await.unwrap().status().as_u16()
    }

    /// Creates a private room with these other members, and returns its path in the API.
    pub async fn room(&self, name: &str, members: &[&str]) -> String {
        let room =
            format!("/api/rooms/{}", text(&self.create("/api/rooms", json!({"name": name})).await["id"]));
        for member in members {
            assert_eq!(self.post(&format!("{room}/members"), json!({"email": member})).await.0, 204);
        }
        room
    }

    /// The path of a session's room in the API.
    pub async fn room_of(&self, session: impl std::fmt::Display) -> String {
        format!("/api/rooms/{}", text(&self.get(&format!("/api/sessions/{session}")).await["room_id"]))
    }

    /// Posts a message in a room, and returns the message.
    pub async fn say(&self, room: &str, body: &str) -> Value {
        self.create(&format!("{room}/messages"), json!({"body": body})).await
    }

    /// A room's last messages, oldest first, each as `KIND: BODY`.
    pub async fn transcript(&self, room: &str) -> Vec<String> {
        let messages = self.items(&format!("{room}/messages")).await;
        messages
            .iter()
            .rev()
            .map(|message| format!("{}: {}", text(&message["author_kind"]), text(&message["body"])))
            .collect()
    }

    /// Waits for a dispatch to end, and returns its final state.
    pub async fn ended(&self, dispatch: &Value) -> Value {
        crate::eventually(async || {
            let found = self.get(&format!("/api/dispatches/{}", text(&dispatch["id"]))).await;
            if found["finished_at"].is_string() { Ok(found) } else { Err(found.to_string()) }
        })
        .await
    }

    /// The items on the first page of a list.
    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().unwrap().clone()
    }
}

/// The contents of a JSON string. Panics on any other kind of value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
