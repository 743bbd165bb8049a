//! The two routes of an OpenID Connect sign-in: the redirect to the identity provider, and the callback from it.

use std::time::Duration;

use axum::extract::State;
use axum::response::Redirect;
use axum_extra::extract::CookieJar;
use hangar_domain::reason::Reason;
use serde::Deserialize;

use super::attempt::Attempt;
use super::provider::{Provider, failed};
use crate::problem::{Problem, Query};
use crate::web::Web;

const ATTEMPT_LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_PATH_BYTES: usize = 1024;

#[derive(Deserialize)]
pub struct Start {
    #[serde(default)]
    next: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    state: String,
    code: Option<String>,
    error: String,
    error_description: String,
}

/// Returns `next` if it is a path on this site, and otherwise `/`. A browser reads `//host` and `/\host` as another
/// site.
pub fn local_path(next: &str) -> &str {
    let plain =
        next.len() <= MAX_PATH_BYTES && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if plain && next.starts_with('/') && !next.starts_with("//") && !next.starts_with("/auth/") {
        next
    } else {
        "/"
    }
}

/// Each attempt has a cookie of its own, so that two tabs can sign in at once.
fn cookie_name(state: &str) -> String {
    format!("hangar_attempt_{state:.8}")
}

fn provider(web: &Web) -> Result<&Provider, Problem> {
    web.provider.as_deref().ok_or_else(|| Problem::new(Reason::NotFound, "OpenID Connect is not set up"))
}

pub async fn start(
    State(web): State<Web>,
    cookies: CookieJar,
    Query(start): Query<Start>,
) -> Result<(CookieJar, Redirect), Problem> {
    let attempt = Attempt::new(local_path(&start.next));
    let url = provider(&web)?.authorization_url(&attempt).await?;
    let value = attempt.to_cookie_value();
    Ok((
        cookies.add(web.cookie(&cookie_name(&attempt.state), &value, ATTEMPT_LIFETIME)),
        Redirect::to(url.as_str()),
    ))
}

pub async fn callback(
    State(web): State<Web>,
    cookies: CookieJar,
    Query(answer): Query<Callback>,
) -> Result<(CookieJar, Redirect), Problem> {
    let (provider, name) = (provider(&web)?, cookie_name(&answer.state));
    let attempt = cookies
        .get(&web.cookie_name(&name))
        .and_then(|cookie| Attempt::from_cookie_value(cookie.value()))
        .filter(|attempt| attempt.state == answer.state)
        .ok_or_else(|| {
            failed("this sign-in began in another browser, at another address, or over 15 minutes ago")
        })?;
    let code = answer.code.ok_or_else(|| {
        failed(format!("the provider answered: {} {}", answer.error, answer.error_description))
    })?;
    let visitor = provider.identify(&code, &attempt).await?;
    web.store.note_groups(&visitor.email, &visitor.groups, visitor.role).await?;
    web.store.note_name(&visitor.email, visitor.name.as_deref()).await?;
    let (cookies, _) =
        web.sign_in(&visitor.email, cookies.add(web.cookie(&name, "", Duration::ZERO))).await?;
    Ok((cookies, Redirect::to(local_path(&attempt.next))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_path_on_this_site_is_followed() {
        assert_eq!(super::local_path("/search?q=a"), "/search?q=a");
        for next in ["", "https://example.com", "//example.com", "/\\example.com", "/\t/example.com"] {
            assert_eq!(super::local_path(next), "/");
        }
    }
}
