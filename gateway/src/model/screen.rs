//! Checks the body of a model request. It refuses models that the SandboxClass does not allow, and features that make
//! the provider contact another host, which no NetworkPolicy can stop. Serde's derived parsers reject a duplicate key,
//! so the provider cannot interpret such a request differently from the gateway.

use hangar_domain::companion::SandboxSettings;
use hangar_domain::spending::undated;
use hangar_domain::text::{matches_pattern, truncate};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("this is not a Messages API request: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error(
        "{0} would run at the provider, outside the sandbox's network policy, so it takes an entry in the SandboxClass's allowProviderTools"
    )]
    ProviderSide(String),
    #[error("the model {0} is not in the SandboxClass's allowModels")]
    ModelNotAllowed(String),
}

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    model: String,
    speed: Option<String>,
    /// The models that may answer instead of `model`.
    fallbacks: Option<Fallbacks>,
    #[serde(default)]
    messages: Vec<Block>,
    #[serde(default)]
    system: Content,
    #[serde(default)]
    tools: Vec<Block>,
    #[serde(default)]
    mcp_servers: Vec<IgnoredAny>,
    container: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Fallbacks {
    Listed(Vec<Fallback>),
    /// Any other value may leave the choice of models to the provider.
    Other(IgnoredAny),
}

#[derive(Deserialize)]
struct Fallback {
    #[serde(default)]
    model: String,
}

/// A message, a content block, a block's source or a tool. One type covers them all, because the check needs only these
/// fields from any of them.
#[derive(Deserialize)]
struct Block {
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Set on a tool that calls a model of its own.
    model: Option<String>,
    source: Option<Content>,
    #[serde(default)]
    content: Content,
}

/// A JSON value that is text, one block or a list of blocks. Text is skipped without being copied.
#[derive(Default)]
struct Content(Vec<Block>);

/// The model and the speed that a request asks for, which together decide its price.
pub struct RequestedModel {
    pub model: String,
    pub is_fast: bool,
}

pub fn check(body: &[u8], class: &SandboxSettings) -> Result<RequestedModel, RequestError> {
    let request: Request = serde_json::from_slice(body)?;
    let is_listed = |name: &str, list: &[String]| {
        list.iter().any(|entry| entry == undated(name) || matches_pattern(name, entry))
    };
    let sanitize =
        |name: &str| truncate(&hangar_domain::scrub::scrub(name), 200).replace(char::is_control, " ");
    let fallbacks = match &request.fallbacks {
        None => Vec::new(),
        Some(Fallbacks::Listed(list)) => list.iter().map(|fallback| &*fallback.model).collect(),
        Some(Fallbacks::Other(_)) => vec!["fallbacks"],
    };
    let mut models = request
        .tools
        .iter()
        .filter_map(|tool| tool.model.as_deref())
        .chain([&*request.model])
        .chain(fallbacks);
    if let Some(other) =
        models.find(|model| !class.allow_models.is_empty() && !is_listed(model, &class.allow_models))
    {
        return Err(RequestError::ModelNotAllowed(sanitize(other)));
    }
    let tools = request.tools.iter().filter_map(|tool| tool.kind.as_deref()).filter(|kind| *kind != "custom");
    let others = [
        ("mcp_servers", !request.mcp_servers.is_empty()),
        ("container", request.container.is_some()),
        ("url_sources", fetches_url(&request.messages) || fetches_url(&request.system.0)),
    ];
    let mut wanted = tools.chain(others.into_iter().filter(|(_, is_used)| *is_used).map(|(name, _)| name));
    if let Some(name) = wanted.find(|name| !is_listed(name, &class.allow_provider_tools)) {
        return Err(RequestError::ProviderSide(sanitize(undated(name))));
    }
    Ok(RequestedModel { model: sanitize(&request.model), is_fast: request.speed.as_deref() == Some("fast") })
}

/// True if any block, at any depth, asks the provider to fetch a URL.
fn fetches_url(blocks: &[Block]) -> bool {
    blocks.iter().any(|block| {
        block.kind.as_deref() == Some("url")
            || fetches_url(&block.content.0)
            || block.source.as_ref().is_some_and(|source| fetches_url(&source.0))
    })
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("text or content blocks")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, blocks: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(blocks)).map(Self)
    }

    fn visit_map<A: MapAccess<'de>>(self, block: A) -> Result<Self, A::Error> {
        Block::deserialize(serde::de::value::MapAccessDeserializer::new(block)).map(|block| Self(vec![block]))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_clis_own_tools_and_inline_images_pass() {
        let request = json!({
            "system": "be brief",
            "tools": [{"name": "Bash", "input_schema": {"type": "object"}}, {"type": "custom", "name": "Edit"}],
            "messages": [
                {"role": "user", "content": "hello"},
                {"role": "assistant", "content": [{"type": "tool_use", "input": {"source": {"type": "url"}}}]},
                {"role": "user", "content": [{"type": "image", "source": {"type": "base64", "data": "AA=="}}]},
            ],
        });
        check(request.to_string().as_bytes(), &Default::default()).unwrap();
    }

    #[test]
    fn a_fallback_must_name_one_allowed_model() {
        let class = SandboxSettings { allow_models: vec!["a".into()], ..Default::default() };
        let refusal = |fallbacks: &str| {
            let request = format!(r#"{{"model": "a", "fallbacks": {fallbacks}}}"#);
            check(request.as_bytes(), &class).err().map(|error| error.to_string())
        };
        assert_eq!(refusal(r#"[{"model": "a"}]"#), None);
        for fallbacks in [r#"[{"model": "b"}]"#, r#"[{"model": "b", "model": "a"}]"#, r#""default""#] {
            assert!(refusal(fallbacks).unwrap().contains("allowModels"), "{fallbacks}");
        }
    }

    #[test]
    fn each_way_to_another_host_is_named() {
        let image = json!({"type": "image", "source": {"type": "url", "url": "https://example.org/secret"}});
        for (request, cause) in [
            (json!({"tools": [{"type": "web_search_20250305"}]}).to_string(), "web_search would run"),
            (json!({"mcp_servers": [{"url": "https://example.org"}]}).to_string(), "mcp_servers"),
            (json!({"container": "c"}).to_string(), "container"),
            (
                json!({"messages": [{"content": [{"type": "tool_result", "content": [image]}]}]}).to_string(),
                "url_sources",
            ),
            (r#"{"tools": [], "tools": [{"type": "web_fetch"}]}"#.into(), "duplicate field"),
        ] {
            let error = check(request.as_bytes(), &Default::default()).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
