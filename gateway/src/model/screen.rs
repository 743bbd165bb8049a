//! Refuses requests that would make the provider contact another host, which no NetworkPolicy can stop.
//! Derived parsers refuse a repeated key, so the provider cannot read a request in another way.

use serde::de::value::SeqAccessDeserializer;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("this is not a Messages API request: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("{0} would run at the provider, outside the sandbox's network policy, so it is not allowed")]
    ProviderSide(String),
}

#[derive(Deserialize)]
struct Request {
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

/// A message, a content block, a block's source or a tool: only these fields matter in any of them.
#[derive(Deserialize)]
struct Block {
    #[serde(rename = "type")]
    kind: Option<String>,
    source: Option<Content>,
    #[serde(default)]
    content: Content,
}

/// Text, one block or a list of them. Text is skipped without being copied.
#[derive(Default)]
struct Content(Vec<Block>);

pub fn check(body: &[u8]) -> Result<(), Unfit> {
    let request: Request = serde_json::from_slice(body)?;
    let tool = request.tools.iter().filter_map(|tool| tool.kind.as_deref()).find(|kind| *kind != "custom");
    let found = match tool {
        Some(kind) => format!("the tool {}", hangar_domain::text::truncate(kind, 64)),
        None if !request.mcp_servers.is_empty() => "a remote MCP server".into(),
        None if request.container.is_some() => "a container".into(),
        None if fetches_url(&request.messages) || fetches_url(&request.system.0) => "fetching a URL".into(),
        None => return Ok(()),
    };
    Err(Unfit::ProviderSide(found))
}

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
        check(request.to_string().as_bytes()).unwrap();
    }

    #[test]
    fn each_way_to_another_host_is_named() {
        let image = json!({"type": "image", "source": {"type": "url", "url": "https://example.org/secret"}});
        for (request, cause) in [
            (json!({"tools": [{"type": "web_search_20250305"}]}).to_string(), "the tool web_search_20250305"),
            (json!({"mcp_servers": [{"url": "https://example.org"}]}).to_string(), "remote MCP server"),
            (json!({"container": "c"}).to_string(), "a container"),
            (
                json!({"messages": [{"content": [{"type": "tool_result", "content": [image]}]}]}).to_string(),
                "a URL",
            ),
            (r#"{"tools": [], "tools": [{"type": "web_fetch"}]}"#.into(), "duplicate field"),
        ] {
            let error = check(request.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
