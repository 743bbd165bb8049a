//! The few operations that a sandbox may ask of a model API. A path only selects one of these, and never reaches an
//! upstream.

use hangar_domain::upstream::Provider;
use percent_encoding::percent_decode_str;

/// The name that Vertex AI has in place of a model's when a request only counts tokens.
const COUNT_TOKENS: &str = "count-tokens";
const MAX_MODEL_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Messages,
    CountTokens,
    /// `id` is the model's name at Bedrock, such as `claude-haiku-4-5-20251001-v1:0`, with nothing before `claude`.
    BedrockInvoke {
        id: String,
        is_stream: bool,
    },
    VertexPredict {
        model: String,
        is_stream: bool,
    },
    VertexCountTokens,
    Responses,
}

impl Operation {
    /// Takes the path after `/model/`.
    pub fn parse(path: &str) -> Option<Self> {
        let segments =
            Vec::from_iter(path.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()));
        match *Vec::from_iter(segments.iter().map(|segment| &**segment)) {
            ["v1", "messages"] => Some(Self::Messages),
            ["v1", "messages", "count_tokens"] => Some(Self::CountTokens),
            ["v1", "responses"] => Some(Self::Responses),
            ["bedrock", "model", id, verb @ ("invoke" | "invoke-with-response-stream")] => {
                // What comes before the vendor's name is an inference profile, which would choose the regions.
                let (profile, id) = id.rsplit_once("anthropic.").unwrap_or(("", id));
                let is_stream = verb != "invoke";
                (is_claude(id) && !profile.contains(':'))
                    .then(|| Self::BedrockInvoke { id: id.into(), is_stream })
            }
            ["vertex", "projects", _, "locations", _, "publishers", "anthropic", "models", last] => {
                match last.rsplit_once(':')? {
                    (COUNT_TOKENS, "rawPredict") => Some(Self::VertexCountTokens),
                    (model, verb @ ("rawPredict" | "streamRawPredict"))
                        if is_claude(model) && !model.contains(':') =>
                    {
                        Some(Self::VertexPredict { model: model.into(), is_stream: verb != "rawPredict" })
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    pub fn provider(&self) -> Provider {
        match self {
            Self::Messages | Self::CountTokens => Provider::Anthropic,
            Self::BedrockInvoke { .. } => Provider::Bedrock,
            Self::VertexPredict { .. } | Self::VertexCountTokens => Provider::Vertex,
            Self::Responses => Provider::OpenAI,
        }
    }

    pub fn is_free(&self) -> bool {
        matches!(self, Self::CountTokens | Self::VertexCountTokens)
    }

    /// The model that the path names, as `allowModels` and the prices name it.
    pub fn model(&self) -> Option<&str> {
        match self {
            Self::BedrockInvoke { id, .. } => Some(without_version(id)),
            Self::VertexPredict { model, .. } => Some(model),
            _ => None,
        }
    }
}

/// Other vendors' models take other requests, which the gateway cannot screen.
fn is_claude(name: &str) -> bool {
    name.starts_with("claude-")
        && name.len() <= MAX_MODEL_BYTES
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:@".contains(&byte))
}

/// Removes the `-v1` or `-v1:0` with which some of Bedrock's names end.
fn without_version(id: &str) -> &str {
    let is_version =
        |end: &str| !end.is_empty() && end.bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
    id.rsplit_once("-v").filter(|(_, end)| is_version(end)).map_or(id, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const VERTEX: &str = "vertex/projects/any/locations/any/publishers/anthropic/models";

    #[test]
    fn a_model_has_one_name_however_a_cloud_spells_it() {
        for (path, model) in [
            (
                "bedrock/model/eu.anthropic.claude-haiku-4-5-20251001-v1%3A0/invoke".into(),
                "claude-haiku-4-5-20251001",
            ),
            (
                "bedrock/model/global.anthropic.claude-opus-4-6-v1/invoke-with-response-stream".into(),
                "claude-opus-4-6",
            ),
            ("bedrock/model/claude-opus-5-6/invoke".into(), "claude-opus-5-6"),
            (format!("{VERTEX}/claude-haiku-4-5@20251001:streamRawPredict"), "claude-haiku-4-5@20251001"),
        ] {
            assert_eq!(Operation::parse(&path).unwrap().model(), Some(model));
        }
    }

    #[test]
    fn no_other_operation_vendor_or_account_can_be_named() {
        for path in [
            "v1/files".into(),
            "v1/responses/resp_1".into(),
            "v1/chat/completions".into(),
            "bedrock/model/us.anthropic.claude-opus-5/converse".into(),
            "bedrock/model/us.amazon.nova-pro-v1:0/invoke".into(),
            "bedrock/model/arn:aws:bedrock:us-east-1:1:inference-profile%2Fus.anthropic.claude-opus-5/invoke"
                .into(),
            "bedrock/model/anthropic.claude-opus-5%2F..%2F..%2Fasync-invoke/invoke".into(),
            format!("{VERTEX}/claude-opus-5:predict"),
            format!("{VERTEX}/claude-opus-5:export%3F:rawPredict"),
            "vertex/projects/p/locations/l/publishers/google/models/gemini:rawPredict".into(),
        ] {
            assert_eq!(Operation::parse(&path), None, "{path}");
        }
    }

    proptest! {
        #[test]
        fn no_model_leaves_its_path_segment(name in "(claude-|anthropic\\.|%2F|%3F|%25|\\.\\.|:|-v1|\\PC){0,12}") {
            for path in [format!("bedrock/model/{name}/invoke"), format!("{VERTEX}/{name}:rawPredict")] {
                let operation = Operation::parse(&path);
                let model = operation.as_ref().and_then(Operation::model).unwrap_or_default();
                prop_assert!(!model.contains(['/', '?', '#', '%', '\\']));
            }
        }
    }
}
