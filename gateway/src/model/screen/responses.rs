//! Finds what a request to OpenAI's Responses API asks for. That API can also continue or refer to what the provider has
//! stored, which the gateway never saw. So only the fields and the kinds of item that are listed here pass.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::blocks::Blocks;
use super::{RequestError, URL_SOURCES, Wanted, sanitize};

/// The kinds of item and of content that only hold what was said, and the tools that were offered.
const PLAIN_KINDS: [&str; 28] = [
    "additional_tools",
    "agent_message",
    "apply_patch_call",
    "apply_patch_call_output",
    "compaction",
    "compaction_trigger",
    "configuration_update",
    "context_compaction",
    "custom_tool_call",
    "custom_tool_call_output",
    "encrypted_content",
    "function_call",
    "function_call_output",
    "input_audio",
    "input_file",
    "input_image",
    "input_text",
    "local_shell_call",
    "local_shell_call_output",
    "message",
    "output_text",
    "reasoning",
    "reasoning_text",
    "refusal",
    "text",
    "tool_search_call",
    "tool_search_output",
    "web_search_call",
];
/// The kinds of tool that the CLI runs itself, and those that only group other tools.
const LOCAL_TOOLS: [&str; 6] =
    ["allowed_tools", "apply_patch", "custom", "function", "local_shell", "namespace"];
/// The provider scales a large image down, so an estimate counts only this much of one, which is 10,000 tokens.
const COUNTED_IMAGE_BYTES: usize = 30_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(dead_code, reason = "a field that is only listed may pass unread")]
struct Request {
    model: String,
    service_tier: Option<String>,
    input: Blocks<Item>,
    instructions: Blocks<Item>,
    tools: Blocks<Tool>,
    tool_choice: Blocks<Tool>,
    client_metadata: IgnoredAny,
    context_management: IgnoredAny,
    include: IgnoredAny,
    max_output_tokens: IgnoredAny,
    max_tool_calls: IgnoredAny,
    metadata: IgnoredAny,
    parallel_tool_calls: IgnoredAny,
    prompt_cache_key: IgnoredAny,
    reasoning: IgnoredAny,
    safety_identifier: IgnoredAny,
    store: IgnoredAny,
    stream: IgnoredAny,
    stream_options: IgnoredAny,
    temperature: IgnoredAny,
    text: IgnoredAny,
    top_logprobs: IgnoredAny,
    top_p: IgnoredAny,
    truncation: IgnoredAny,
    user: IgnoredAny,
}

/// An item of the conversation, or a part of one's content.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    #[serde(rename = "type")]
    kind: Option<String>,
    role: Option<IgnoredAny>,
    model: Option<String>,
    service_tier: Option<IgnoredAny>,
    content: Blocks<Item>,
    output: Blocks<Item>,
    /// Codex offers its tools here for some models.
    tools: Blocks<Tool>,
    image_url: Option<String>,
    audio_url: Option<String>,
    file_url: Option<String>,
    file_id: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tool {
    #[serde(rename = "type")]
    kind: String,
    model: Option<String>,
    execution: Option<String>,
    tools: Blocks<Tool>,
}

pub fn read(body: &[u8]) -> Result<Wanted, RequestError> {
    let request: Request = serde_json::from_slice(body).map_err(|error| {
        let message = error.to_string();
        unscreenable(message.split(", expected one of").next().unwrap_or_default())
    })?;
    let is_fast = match request.service_tier.as_deref() {
        None | Some("auto" | "default" | "flex") => false,
        Some(tier) if is_fast_tier(tier) => true,
        Some(other) => return Err(unscreenable(&format!("the service tier {other} has no price"))),
    };
    let mut wanted = Wanted {
        model: request.model,
        other_models: Vec::new(),
        provider_tools: Vec::new(),
        is_fast,
        names_region: false,
        uncounted_bytes: 0,
    };
    add_tools(&mut wanted, request.tools);
    add_tools(&mut wanted, request.tool_choice);
    add_items(&mut wanted, request.instructions)?;
    add_items(&mut wanted, request.input)?;
    Ok(wanted)
}

pub fn is_fast_tier(tier: &str) -> bool {
    ["priority", "fast"].contains(&tier)
}

fn unscreenable(why: &str) -> RequestError {
    RequestError::Unscreenable(sanitize(why))
}

fn add_tools(wanted: &mut Wanted, Blocks(tools): Blocks<Tool>) {
    for Tool { kind, model, execution, tools } in tools {
        let is_own_search = kind == "tool_search" && execution.as_deref() == Some("client");
        if !LOCAL_TOOLS.contains(&&*kind) && !is_own_search {
            wanted.provider_tools.push(kind);
        }
        wanted.other_models.extend(model);
        add_tools(wanted, tools);
    }
}

fn add_items(wanted: &mut Wanted, Blocks(items): Blocks<Item>) -> Result<(), RequestError> {
    for item in items {
        // With neither a type nor a role, an item refers to a stored one.
        let kind =
            item.kind.as_deref().unwrap_or(if item.role.is_some() { "message" } else { "item_reference" });
        if !PLAIN_KINDS.contains(&kind) {
            return Err(unscreenable(&format!("it has an item of the type {kind}")));
        } else if item.file_id.is_some() || item.service_tier.is_some() {
            return Err(unscreenable("one of its items has a file_id or a service_tier"));
        }
        if let Some(image) = item.image_url.as_ref().filter(|_| kind == "input_image") {
            wanted.uncounted_bytes += image.len().saturating_sub(COUNTED_IMAGE_BYTES);
        }
        if [item.image_url, item.audio_url, item.file_url]
            .iter()
            .flatten()
            .any(|url| !url.starts_with("data:"))
        {
            wanted.provider_tools.push(URL_SOURCES.into());
        }
        wanted.other_models.extend(item.model);
        add_tools(wanted, item.tools);
        add_items(wanted, item.content)?;
        add_items(wanted, item.output)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use hangar_domain::companion::SandboxSettings;
    use serde_json::{Value, json};

    use crate::model::operation::Operation;
    use crate::model::screen::check;

    fn refusal(request: &Value, allowed_tools: &[&str]) -> Option<String> {
        let allow_provider_tools = allowed_tools.iter().map(|tool| (*tool).into()).collect();
        let class = SandboxSettings { allow_provider_tools, ..Default::default() };
        check(&Operation::Responses, request.to_string().as_bytes(), &class, false)
            .err()
            .map(|error| error.to_string())
    }

    #[test]
    fn the_clis_own_tools_and_inline_images_pass() {
        let tools = json!([{"type": "namespace", "tools": [{"type": "custom"}, {"type": "function"}]}]);
        let request = json!({
            "tools": [{"type": "tool_search", "execution": "client"}],
            "tool_choice": "auto",
            "input": [
                {"type": "additional_tools", "tools": tools},
                {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AA=="}]},
                {"type": "function_call_output", "output": "https://example.org"},
            ],
        });
        assert_eq!(refusal(&request, &[]), None);
    }

    #[test]
    fn what_runs_at_the_provider_needs_an_entry_wherever_it_stands() {
        let (search, image) =
            (json!([{"type": "web_search"}]), json!([{"type": "input_image", "image_url": "https://a"}]));
        for (request, entry) in [
            (json!({"tools": search}), "web_search"),
            (json!({"tool_choice": search[0]}), "web_search"),
            (
                json!({"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": search}]}]}),
                "web_search",
            ),
            (json!({"input": [{"type": "tool_search_output", "tools": [{"type": "mcp"}]}]}), "mcp"),
            (json!({"tools": [{"type": "tool_search"}]}), "tool_search"),
            (json!({"input": [{"role": "user", "content": image}]}), "url_sources"),
            (json!({"input": [{"type": "custom_tool_call_output", "output": image}]}), "url_sources"),
        ] {
            assert!(refusal(&request, &[]).unwrap().starts_with(&format!("{entry} would run")), "{request}");
            assert_eq!(refusal(&request, &[entry]), None);
        }
    }

    #[test]
    fn what_the_gateway_cannot_see_or_price_is_refused() {
        for (request, cause) in [
            (json!({"previous_response_id": "resp_1"}), "unknown field `previous_response_id`"),
            (json!({"prompt": {"id": "pmpt_1"}}), "unknown field `prompt`"),
            (json!({"background": true}), "unknown field `background`"),
            (json!({"input": [{"id": "msg_1"}]}), "item_reference"),
            (json!({"input": [{"type": "mcp_approval_response"}]}), "mcp_approval_response"),
            (
                json!({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}),
                "file_id",
            ),
            (json!({"service_tier": "ultrafast"}), "has no price"),
        ] {
            let refusal = refusal(&request, &["*"]).unwrap();
            assert!(refusal.contains("cannot screen") && refusal.contains(cause), "{refusal}");
        }
    }
}
