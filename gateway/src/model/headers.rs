//! The headers that pass between a sandbox and an upstream. Any other could choose an account, a project or a price, or
//! leave the usage out of an answer.

use axum::http::HeaderMap;
use hangar_domain::upstream::Provider;

const ANTHROPIC: &str = "anthropic-";

pub fn for_upstream(provider: Provider, from_sandbox: &HeaderMap) -> HeaderMap {
    let own: &[&str] = match provider {
        Provider::OpenAI => &[
            "originator",
            "session-id",
            "x-codex-beta-features",
            "x-codex-turn-state",
            "x-openai-internal-codex-responses-lite",
        ],
        // Bedrock reads the betas from the body.
        Provider::Bedrock | Provider::Anthropic | Provider::Vertex => &[],
    };
    let has_prefixed = matches!(provider, Provider::Anthropic | Provider::Vertex);
    select(from_sandbox, |name| {
        ["accept", "content-type", "user-agent"].contains(&name)
            || own.contains(&name)
            || (has_prefixed && name.starts_with(ANTHROPIC))
    })
}

pub fn for_sandbox(from_upstream: &HeaderMap) -> HeaderMap {
    const PASSED: [&str; 8] = [
        "content-type",
        "request-id",
        "retry-after",
        "x-amzn-errortype",
        "x-amzn-requestid",
        "x-codex-turn-state",
        "x-request-id",
        "x-should-retry",
    ];
    select(from_upstream, |name| name.starts_with(ANTHROPIC) || PASSED.contains(&name))
}

fn select(all: &HeaderMap, is_wanted: impl Fn(&str) -> bool) -> HeaderMap {
    let wanted = all.iter().filter(|(name, _)| is_wanted(name.as_str()));
    wanted.map(|(name, value)| (name.clone(), value.clone())).collect()
}
