//! Calls a forge's REST API with a Repository's credential. It knows nothing of what the calls mean.

use std::time::Duration;

use axum::http::header::{ETAG, IF_NONE_MATCH, LINK, LOCATION};
use axum::http::{Method, StatusCode};
use hangar_store::gateway::ForgeAddress;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::failure::{Failure, Kind, Outcome, classify_error};
use super::rate_limits::Page;
use crate::Gateway;
use crate::credentials::{Purpose, forge_login};
use crate::refusal::Refusal;

const MAX_RESPONSE_BYTES: usize = 16 * 1024 * 1024;
/// This bounds a list to 5,000 items, or to 2,500 on Gitea.
pub const MAX_PAGES: usize = 50;
const LOG_TAIL_BYTES: usize = 256 * 1024;
const LOG_TIMEOUT: Duration = Duration::from_secs(20);

/// How a forge's lists are paged.
#[derive(Clone, Copy, PartialEq)]
pub enum Paging {
    /// The size is `per_page`, and a Link header says whether there is more.
    Linked,
    /// The size is `limit`. Some lists have no Link header, and some ignore the page number.
    Loose,
}

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub gateway: &'a Gateway,
    pub address: &'a ForgeAddress,
    /// The URL that paths are appended to.
    pub base: &'a str,
    pub purpose: Purpose,
    pub paging: Paging,
}

/// Escapes text for use as one segment of a path, or as a value in a query.
pub fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn unreachable(error: reqwest::Error) -> Failure {
    Refusal::unreachable("the forge's API", error).into()
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Outcome<T> {
    serde_json::from_slice(body).map_err(unexpected)
}

fn unexpected(error: serde_json::Error) -> Failure {
    Failure::likely_permanent(format!("the forge's answer is not what its API promises: {error}"))
}

impl Client<'_> {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.gateway.http.request(method, format!("{}/{path}", self.base).trim_end_matches('/'))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Outcome<T> {
        parse(&self.page(path).await?.body)
    }

    pub async fn write<T: DeserializeOwned>(&self, method: Method, path: &str, body: Value) -> Outcome<T> {
        parse(&read_page(self.send(self.request(method, path).json(&body)).await?).await?.body)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> Outcome<T> {
        self.write(Method::POST, path, body).await
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Outcome<Vec<T>> {
        self.list_within(path, "", MAX_PAGES).await
    }

    /// Fetches up to `max_pages` pages of a list, which is at the JSON pointer `within` in each. Pages are requested by
    /// number, because following a Link header could send the credential to any URL.
    pub async fn list_within<T: DeserializeOwned>(
        &self,
        path: &str,
        within: &str,
        max_pages: usize,
    ) -> Outcome<Vec<T>> {
        let (size, joiner) = (
            if self.paging == Paging::Loose { "limit" } else { "per_page" },
            if path.contains('?') { '&' } else { '?' },
        );
        let (mut all, mut last) = (Vec::new(), None);
        for number in 1..=max_pages {
            let page = self.page(&format!("{path}{joiner}page={number}&{size}=100")).await?;
            let body: Value = parse(&page.body)?;
            let items = body.pointer(within).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            if items.is_empty() || items.last() == last.as_ref() {
                break;
            }
            last = items.last().cloned();
            all.extend(items.iter().map(T::deserialize).collect::<Result<Vec<_>, _>>().map_err(unexpected)?);
            // A full page that has not changed may have gained a successor, which its cached Link header cannot know.
            if !page.has_next.unwrap_or(self.paging == Paging::Loose) && items.len() < 100 {
                break;
            }
        }
        Ok(all)
    }

    /// Makes a conditional request if there is an earlier answer. GitHub does not count a 304 against its rate limit.
    async fn page(&self, path: &str) -> Outcome<Page> {
        let (limits, url) = (&self.gateway.rate_limits, format!("{}/{path}", self.base));
        let (mut request, cached) = (self.request(Method::GET, path), limits.cached(&url));
        if let Some(etag) = cached.as_ref().and_then(|page| page.etag.clone()) {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = self.send(request).await?;
        if let Some(page) = cached.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return Ok(page);
        }
        let page = read_page(response).await?;
        if page.etag.is_some() {
            limits.cache(url, page.clone());
        }
        Ok(page)
    }

    /// Returns the end of a log. A redirect, as to GitHub's storage, is followed without the credential.
    pub async fn log_tail(&self, path: &str) -> Outcome<String> {
        let mut response = self
            .send_allowing(self.request(Method::GET, path).timeout(LOG_TIMEOUT), StatusCode::FOUND)
            .await?;
        if let Some(location) = response.headers().get(LOCATION).and_then(|location| location.to_str().ok()) {
            let download = self.gateway.http.get(location).timeout(LOG_TIMEOUT).send().await;
            response = download.and_then(Response::error_for_status).map_err(unreachable)?;
        }
        let mut tail = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            tail.extend_from_slice(&chunk);
            if tail.len() > 2 * LOG_TAIL_BYTES {
                tail.drain(..tail.len() - LOG_TAIL_BYTES);
            }
        }
        Ok(String::from_utf8_lossy(&tail).into_owned())
    }

    async fn send(&self, request: RequestBuilder) -> Outcome<Response> {
        self.send_allowing(request, StatusCode::NOT_MODIFIED).await
    }

    /// Sends a request with the credential. Any status but a success or `allowed` is a failure.
    async fn send_allowing(&self, request: RequestBuilder, allowed: StatusCode) -> Outcome<Response> {
        let (limits, credential) = (&self.gateway.rate_limits, &self.address.credential);
        if let Some(seconds) = limits.wait(credential, false) {
            return Err(Failure::rate_limited(seconds));
        }
        let login = forge_login(self.gateway, self.address, self.purpose).await?;
        let request = request
            .bearer_auth(&login.password)
            .header("accept", "application/vnd.github+json, application/json");
        let response = request.send().await.map_err(unreachable)?;
        limits.note_allowance(credential, response.headers());
        if response.status().is_success() || response.status() == allowed {
            return Ok(response);
        }
        let (status, headers, now) =
            (response.status(), response.headers().clone(), Timestamp::now().as_second());
        let failure = classify_error(status, &headers, &response.json().await.unwrap_or_default(), now);
        match failure.kind {
            Kind::RateLimited { seconds } => limits.stop_calls(credential, now + seconds),
            Kind::LikelyPermanent => login.discard(),
            _ => {}
        }
        Err(failure)
    }
}

async fn read_page(mut response: Response) -> Outcome<Page> {
    let link = response.headers().get(LINK).and_then(|link| link.to_str().ok());
    let (has_next, etag) =
        (link.map(|link| link.contains("rel=\"next\"")), response.headers().get(ETAG).cloned());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err(Failure::likely_permanent("the forge's answer is past the limit of 16 MiB"));
        }
    }
    Ok(Page { etag, body: body.into(), has_next })
}
