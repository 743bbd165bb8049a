//! Converts a SandboxClass's MCP servers to the form of `.mcp.json`, in which the companion gets them.

use hangar_crds::McpServer;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use serde_json::{Value, json};

/// The CLI refuses to start if one server is malformed, so each is checked here, where the class's status can say so.
pub fn resolve((name, server): (String, McpServer)) -> Result<(String, Value), Cause> {
    let invalid = |why: &str| Cause::new(Reason::InvalidMcpServer, format!("the MCP server {name:?} {why}"));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(invalid("needs a name of letters, digits, hyphens and underscores"));
    }
    let typed = |text: Option<String>| Some(text?.trim().to_owned()).filter(|text| !text.is_empty());
    let transport = typed(server.transport).map(|name| name.to_lowercase());
    let config = match (typed(server.command), typed(server.url), transport.as_deref()) {
        (Some(command), None, None | Some("stdio")) => {
            json!({"type": "stdio", "command": command, "args": server.args, "env": server.env})
        }
        (None, Some(url), None | Some("http" | "sse")) => {
            url::Url::parse(&url).map_err(|error| invalid(&format!("has an invalid url: {error}")))?;
            json!({"type": transport.as_deref().unwrap_or("http"), "url": url, "headers": server.headers})
        }
        _ => {
            return Err(invalid(
                "needs either a command, with the type stdio, or a url, with the type http or sse",
            ));
        }
    };
    Ok((name, config))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_has_either_a_command_or_a_url() {
        let resolved = |name: &str, server| {
            resolve((name.into(), serde_json::from_value(server).unwrap())).map_err(|cause| cause.message)
        };
        assert_eq!(resolved("docs", json!({"command": "npx"})).unwrap().1["type"], "stdio");
        assert_eq!(resolved("docs", json!({"url": "https://example.org/mcp\n"})).unwrap().1["type"], "http");
        assert!(
            resolved("docs", json!({"command": "npx", "type": "http"})).unwrap_err().contains("needs either")
        );
        assert!(resolved("docs", json!({"url": "example.org"})).unwrap_err().contains("invalid url"));
        assert!(resolved("my docs", json!({"command": "npx"})).unwrap_err().contains("needs a name"));
    }
}
