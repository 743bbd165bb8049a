//! A caller of the web API.

use reqwest::Method;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Caller {
    http: reqwest::Client,
    base: String,
    pub cookie: String,
}

impl Caller {
    pub fn anonymous(base: &str) -> Self {
        Self { http: reqwest::Client::new(), base: base.into(), cookie: String::new() }
    }

    pub async fn sign_in(base: &str, email: &str) -> Self {
        let caller = Self::anonymous(base);
        let response =
            caller.request(Method::POST, "/api/login").json(&json!({"email": email})).send().await.unwrap();
        let cookie =
            response.error_for_status().unwrap().headers()["set-cookie"].to_str().unwrap().to_owned();
        Self { cookie: cookie.split(';').next().unwrap().into(), ..caller }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.base)).header("cookie", &self.cookie)
    }

    /// Also checks that every error is a problem document.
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

    pub async fn create(&self, path: &str, body: Value) -> Value {
        let (status, created) = self.post(path, body).await;
        assert_eq!(status, 201, "{created}");
        created
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = self.call(Method::GET, path, Value::Null).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().unwrap().clone()
    }
}

/// A JSON string without its quotes.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
