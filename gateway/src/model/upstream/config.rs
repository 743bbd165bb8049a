//! The settings of the chart's `model.upstreams`, and the address that each operation has at an upstream.

use std::collections::BTreeMap;

use hangar_domain::spending::{Prices, undated};
use hangar_domain::upstream::Provider;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use url::Url;

use crate::model::operation::Operation;

/// AWS's own clients escape all but these characters in a model's id.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The inference profile that keeps requests in a region's part of the world, by the start of the region's name.
const PROFILES: [(&str, &str); 4] = [("us-gov-", "us-gov"), ("us-", "us"), ("eu-", "eu"), ("ap-", "apac")];

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpstreamConfig {
    pub provider: Provider,
    pub url: Option<Url>,
    /// The gateway reads only the Secret's files. Without a Secret, a cloud's upstream uses the pod's identity.
    #[serde(default)]
    pub secret_name: String,
    pub auth_header: Option<String>,
    #[serde(default, deserialize_with = "identifier")]
    pub region: String,
    #[serde(default, deserialize_with = "identifier")]
    pub project: String,
    #[serde(default, deserialize_with = "identifier")]
    pub inference_profile: String,
    /// Bedrock's id or ARN for a model, by the model's plain name.
    #[serde(default)]
    pub models: BTreeMap<String, String>,
    #[serde(default)]
    pub prices: Prices,
}

/// Reads a name that becomes part of a host or a path.
fn identifier<'de, D: serde::Deserializer<'de>>(text: D) -> Result<String, D::Error> {
    let name = String::deserialize(text)?.trim().to_lowercase();
    match name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte)) {
        true => Ok(name),
        false => Err(serde::de::Error::custom(format!(
            "{name:?} is not the name of a region, a project or a profile"
        ))),
    }
}

impl UpstreamConfig {
    pub fn anthropic(url: Url) -> Self {
        Self {
            provider: Provider::Anthropic,
            url: Some(url),
            secret_name: String::new(),
            auth_header: None,
            region: String::new(),
            project: String::new(),
            inference_profile: String::new(),
            models: BTreeMap::new(),
            prices: Prices::default(),
        }
    }

    /// Checks the settings, and returns the URL under which the operations lie.
    pub fn base_url(&self) -> anyhow::Result<Url> {
        let Self { provider, region, project, .. } = self;
        let is_cloud = matches!(provider, Provider::Bedrock | Provider::Vertex);
        anyhow::ensure!(!is_cloud || !region.is_empty(), "{provider} needs a region");
        anyhow::ensure!(*provider != Provider::Vertex || !project.is_empty(), "Vertex needs a project");
        let usual = match (provider, &**region) {
            (Provider::Anthropic, _) => "https://api.anthropic.com".into(),
            (Provider::Bedrock, _) => format!("https://bedrock-runtime.{region}.amazonaws.com"),
            (Provider::Vertex, "global") => "https://aiplatform.googleapis.com/v1".into(),
            (Provider::Vertex, "us" | "eu") => format!("https://aiplatform.{region}.rep.googleapis.com/v1"),
            (Provider::Vertex, _) => format!("https://{region}-aiplatform.googleapis.com/v1"),
            (Provider::OpenAI, _) => "https://api.openai.com/v1".into(),
        };
        let mut url = self.url.clone().unwrap_or(usual.parse()?);
        // These two providers' own clients take an address that ends in the version, which people often leave out.
        if matches!(provider, Provider::Vertex | Provider::OpenAI) && url.path() == "/" {
            url.set_path("/v1");
        }
        Ok(url)
    }

    /// The path that follows the base URL's own.
    pub fn path_of(&self, operation: &Operation) -> String {
        let Self { project, region, .. } = self;
        let vertex_models = format!("/projects/{project}/locations/{region}/publishers/anthropic/models");
        match operation {
            Operation::Messages => "/v1/messages".into(),
            Operation::CountTokens => "/v1/messages/count_tokens".into(),
            Operation::Responses => "/responses".into(),
            Operation::BedrockInvoke { id, is_stream } => {
                let id = self.bedrock_id(id, operation.model().unwrap_or(id));
                let verb = if *is_stream { "invoke-with-response-stream" } else { "invoke" };
                format!("/model/{}/{verb}", utf8_percent_encode(&id, RESERVED))
            }
            Operation::VertexPredict { model, is_stream: true } => {
                format!("{vertex_models}/{model}:streamRawPredict")
            }
            Operation::VertexPredict { model, is_stream: false } => {
                format!("{vertex_models}/{model}:rawPredict")
            }
            Operation::VertexCountTokens => format!("{vertex_models}/count-tokens:rawPredict"),
        }
    }

    fn bedrock_id(&self, id: &str, model: &str) -> String {
        if let Some(mapped) = self.models.get(model).or_else(|| self.models.get(undated(model))) {
            return mapped.trim().into();
        }
        let profile = match &*self.inference_profile {
            "" => {
                PROFILES.iter().find(|(start, _)| self.region.starts_with(start)).map(|(_, profile)| *profile)
            }
            "none" => None,
            named => Some(named),
        };
        profile.map_or_else(|| format!("anthropic.{id}"), |profile| format!("{profile}.anthropic.{id}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn address(settings: Value, path: &str) -> String {
        let config: UpstreamConfig = from_value(settings).unwrap();
        let base = config.base_url().map_or_else(|error| error.to_string(), String::from);
        base.trim_end_matches('/').to_owned() + &config.path_of(&Operation::parse(path).unwrap())
    }

    #[test]
    fn the_settings_choose_the_region_and_the_project_whatever_the_sandbox_names() {
        let invoke = "bedrock/model/global.anthropic.claude-haiku-4-5-20251001-v1:0/invoke";
        assert_eq!(
            address(json!({"provider": "bedrock", "region": " EU-Central-1"}), invoke),
            "https://bedrock-runtime.eu-central-1.amazonaws.com/model/eu.anthropic.claude-haiku-4-5-20251001-v1%3A0/invoke"
        );
        let in_region = json!({"provider": "Bedrock", "region": "eu-west-2", "inferenceProfile": "none"});
        assert!(address(in_region, invoke).contains("/model/anthropic.claude-haiku"));
        let mapped = json!({"provider": "Bedrock", "region": "r", "models": {"claude-haiku-4-5": "arn:a/b"}});
        assert!(address(mapped, invoke).ends_with("/model/arn%3Aa%2Fb/invoke"));
        assert_eq!(
            address(
                json!({"provider": "Vertex", "region": "europe-west1", "project": "ours"}),
                "vertex/projects/theirs/locations/global/publishers/anthropic/models/claude-opus-5:rawPredict"
            ),
            "https://europe-west1-aiplatform.googleapis.com/v1/projects/ours/locations/europe-west1/publishers/anthropic/models/claude-opus-5:rawPredict"
        );
    }

    #[test]
    fn an_address_works_with_or_without_its_version_and_a_missing_setting_is_named() {
        for url in ["http://llm:8000", "http://llm:8000/v1/"] {
            assert_eq!(
                address(json!({"provider": "OpenAI", "url": url}), "v1/responses"),
                "http://llm:8000/v1/responses"
            );
        }
        assert!(address(json!({"provider": "Bedrock"}), "v1/messages").starts_with("Bedrock needs a region"));
    }
}
