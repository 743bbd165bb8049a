//! Points Claude Code at the gateway. A request's body differs from one provider to the next, so the CLI is told which
//! one it is speaking to. The gateway adds the credential, the region and the project.

use hangar_domain::upstream::Provider;

use crate::agent::ModelGateway;

pub fn variables(
    provider: Provider,
    ModelGateway { url, token }: &ModelGateway,
) -> Vec<(&'static str, String)> {
    let on = || "1".to_owned();
    match provider {
        Provider::Anthropic => {
            vec![("ANTHROPIC_BASE_URL", url.clone()), ("ANTHROPIC_API_KEY", token.clone())]
        }
        Provider::Bedrock => vec![
            ("CLAUDE_CODE_USE_BEDROCK", on()),
            ("CLAUDE_CODE_SKIP_BEDROCK_AUTH", on()),
            ("ANTHROPIC_BEDROCK_BASE_URL", format!("{url}/bedrock")),
            ("ANTHROPIC_AUTH_TOKEN", token.clone()),
        ],
        Provider::Vertex => vec![
            ("CLAUDE_CODE_USE_VERTEX", on()),
            ("CLAUDE_CODE_SKIP_VERTEX_AUTH", on()),
            ("ANTHROPIC_VERTEX_BASE_URL", format!("{url}/vertex")),
            ("ANTHROPIC_VERTEX_PROJECT_ID", "hangar".into()),
            ("CLOUD_ML_REGION", "global".into()),
            ("ANTHROPIC_AUTH_TOKEN", token.clone()),
        ],
        // Only Codex speaks this format, and it gets the gateway in its settings.
        Provider::OpenAI => Vec::new(),
    }
}
