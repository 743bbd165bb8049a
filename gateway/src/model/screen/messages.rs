//! Finds what a request to Anthropic's Messages API asks for. Bedrock and Vertex AI take the same body.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::blocks::Blocks;
use super::{RequestError, URL_SOURCES, Wanted};

/// The kinds of source that name no other place. A cloud could fetch any other kind with the gateway's identity.
const INLINE_SOURCES: [&str; 4] = ["base64", "text", "content", "file"];

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    model: String,
    speed: Option<String>,
    inference_geo: Option<IgnoredAny>,
    /// The models that may answer instead of `model`.
    fallbacks: Option<Fallbacks>,
    #[serde(default)]
    messages: Vec<Block>,
    #[serde(default)]
    system: Blocks<Block>,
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
    #[serde(default)]
    source: Blocks<Block>,
    #[serde(default)]
    content: Blocks<Block>,
}

/// `in_path` is the model, where the provider takes it from the request's path.
pub fn read(body: &[u8], in_path: Option<&str>) -> Result<Wanted, RequestError> {
    let request: Request = serde_json::from_slice(body)?;
    let mut other_models = match request.fallbacks {
        None => Vec::new(),
        Some(Fallbacks::Listed(list)) => list.into_iter().map(|fallback| fallback.model).collect(),
        Some(Fallbacks::Other(_)) => vec!["fallbacks".into()],
    };
    other_models.extend(request.tools.iter().filter_map(|tool| tool.model.clone()));
    other_models.extend(Some(request.model.clone()).filter(|model| in_path.is_some() && !model.is_empty()));
    let tools = request.tools.into_iter().filter_map(|tool| tool.kind).filter(|kind| kind != "custom");
    let others = [
        ("mcp_servers", !request.mcp_servers.is_empty()),
        ("container", request.container.is_some()),
        (URL_SOURCES, fetches_url(&request.messages) || fetches_url(&request.system.0)),
    ];
    let others = others.into_iter().filter(|(_, is_used)| *is_used).map(|(name, _)| name.into());
    Ok(Wanted {
        model: in_path.map_or(request.model, Into::into),
        other_models,
        provider_tools: tools.chain(others).collect(),
        names_region: request.inference_geo.is_some(),
        is_fast: request.speed.as_deref() == Some("fast"),
        uncounted_bytes: 0,
    })
}

/// True if any block, at any depth, asks the provider to fetch something.
fn fetches_url(blocks: &[Block]) -> bool {
    let is_elsewhere =
        |source: &Block| source.kind.as_deref().is_some_and(|kind| !INLINE_SOURCES.contains(&kind));
    blocks.iter().any(|block| {
        block.kind.as_deref() == Some("url")
            || fetches_url(&block.content.0)
            || block.source.0.iter().any(is_elsewhere)
            || fetches_url(&block.source.0)
    })
}

#[cfg(test)]
mod tests {
    use hangar_domain::companion::SandboxSettings;
    use serde_json::json;

    use super::*;
    use crate::model::operation::Operation;
    use crate::model::screen::{self, RequestedModel};

    fn check(body: &[u8], class: &SandboxSettings) -> Result<RequestedModel, RequestError> {
        screen::check(&Operation::Messages, body, class, false)
    }

    #[test]
    fn a_model_in_the_path_is_screened_and_no_body_speaks_for_it() {
        let class = SandboxSettings { allow_models: vec!["claude-haiku-4-5".into()], ..Default::default() };
        let model = |id: &str, body: &str| {
            let operation = Operation::BedrockInvoke { id: id.into(), is_stream: true };
            screen::check(&operation, body.as_bytes(), &class, false)
                .map_or_else(|error| error.to_string(), |asked| asked.model)
        };
        assert_eq!(model("claude-haiku-4-5-20251001-v1:0", "{}"), "claude-haiku-4-5-20251001");
        assert!(
            model("claude-opus-5", r#"{"model": "claude-haiku-4-5"}"#).contains("claude-opus-5 is not in")
        );
        assert!(
            model("claude-haiku-4-5", r#"{"model": "claude-opus-5"}"#).contains("claude-opus-5 is not in")
        );
    }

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
            (json!({"messages": [{"content": [{"source": {"type": "s3"}}]}]}).to_string(), "url_sources"),
            (json!({"inference_geo": "us"}).to_string(), "may not choose where"),
            (r#"{"tools": [], "tools": [{"type": "web_fetch"}]}"#.into(), "duplicate field"),
        ] {
            let error = check(request.as_bytes(), &Default::default()).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
