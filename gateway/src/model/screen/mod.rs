//! Checks the body of a model request. It refuses models that the SandboxClass does not allow, and features that make
//! the provider contact another host, which no NetworkPolicy can stop. Serde's derived parsers reject a duplicate key,
//! so the provider cannot interpret such a request differently from the gateway.

mod blocks;
mod messages;
mod responses;

use hangar_domain::companion::SandboxSettings;
use hangar_domain::spending::undated;
use hangar_domain::text::{matches_pattern, truncate};

pub use responses::is_fast_tier;

use super::operation::Operation;

/// The entry of `allowProviderTools` that lets the provider fetch content from a URL.
const URL_SOURCES: &str = "url_sources";

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("this is not a Messages API request: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the gateway cannot screen this request, so it does not pass it on: {0}")]
    Unscreenable(String),
    #[error(
        "{0} would run at the provider, outside the sandbox's network policy, so it takes an entry in the SandboxClass's allowProviderTools"
    )]
    ProviderSide(String),
    #[error("a sandbox may not choose where its requests are served, so they cannot have inference_geo")]
    RegionChosen,
    #[error("the model {0} is not in the SandboxClass's allowModels")]
    ModelNotAllowed(String),
}

/// What a request asks for, in whichever format.
struct Wanted {
    model: String,
    /// The models of fallbacks and of tools.
    other_models: Vec<String>,
    /// What would run at the provider.
    provider_tools: Vec<String>,
    is_fast: bool,
    names_region: bool,
    uncounted_bytes: usize,
}

/// The model and the speed that a request asks for, which together decide its price, and its size.
pub struct RequestedModel {
    pub model: String,
    pub is_fast: bool,
    /// The size from which the input is estimated, if the response does not report it.
    pub input_bytes: usize,
}

pub fn check(
    operation: &Operation,
    body: &[u8],
    class: &SandboxSettings,
    may_name_region: bool,
) -> Result<RequestedModel, RequestError> {
    let Wanted { model, other_models, provider_tools, is_fast, names_region, uncounted_bytes } =
        match operation {
            Operation::Responses => responses::read(body)?,
            _ => messages::read(body, operation.model())?,
        };
    if names_region && !may_name_region {
        return Err(RequestError::RegionChosen);
    }
    let is_listed = |name: &str, list: &[String]| {
        list.iter().any(|entry| entry == undated(name) || matches_pattern(name, entry))
    };
    let is_refused =
        |model: &&String| !class.allow_models.is_empty() && !is_listed(model, &class.allow_models);
    if let Some(refused) = [&model].into_iter().chain(&other_models).find(is_refused) {
        return Err(RequestError::ModelNotAllowed(sanitize(refused)));
    }
    if let Some(name) = provider_tools.iter().find(|name| !is_listed(name, &class.allow_provider_tools)) {
        return Err(RequestError::ProviderSide(sanitize(undated(name))));
    }
    Ok(RequestedModel { model: sanitize(&model), is_fast, input_bytes: body.len() - uncounted_bytes })
}

fn sanitize(text: &str) -> String {
    truncate(&hangar_domain::scrub::scrub(text), 200).replace(char::is_control, " ")
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    const FIELD: &str = r#""(model|mod\\u0065l|tools|input|messages|fallbacks|stream)": ?("allowed"|"other"|null|true|\[\]|\{\}|\[\{"(type|model)": "(other|function|web_search)"\}\])"#;

    proptest! {
        /// The provider reads a repeated key as `serde_json::Value` does: the last one counts.
        #[test]
        fn no_request_passes_that_a_provider_would_read_as_another_model(fields in prop::collection::vec(FIELD, 0..4)) {
            let body = format!("{{{}}}", [&[r#""model": "allowed""#.to_owned()], &fields[..]].concat().join(","));
            let class = SandboxSettings { allow_models: vec!["allowed".into()], ..Default::default() };
            for operation in ["v1/messages", "v1/responses"].map(|path| Operation::parse(path).unwrap()) {
                if check(&operation, body.as_bytes(), &class, false).is_ok() {
                    let read: serde_json::Value = body.parse().unwrap();
                    prop_assert!(read["model"] == "allowed" && read["tools"][0]["type"] != "web_search", "{body}");
                }
            }
        }
    }
}
