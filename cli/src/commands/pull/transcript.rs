//! Turns a session's transcript into a conversation of the local Claude Code.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

const MAX_BYTES: u64 = 1024 * 1024 * 1024;
/// Claude Code shortens a longer folder name with a hash that another program cannot rely on.
const MAX_FOLDER_NAME: usize = 200;
/// The fields that make up the conversation. The others name paths, a permission mode and the sandbox's state.
const KEPT_FIELDS: [&str; 14] = [
    "type",
    "subtype",
    "uuid",
    "timestamp",
    "message",
    "content",
    "attachment",
    "isMeta",
    "isSidechain",
    "isCompactSummary",
    "isApiErrorMessage",
    "compactMetadata",
    "userType",
    "version",
];

/// Stores the conversation under a new id, so that it replaces none, and returns that id. `clone` is the clone's top
/// folder.
pub fn install(gzipped: &[u8], clone: &str) -> Result<Uuid> {
    let config = match std::env::var_os("CLAUDE_CONFIG_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => PathBuf::from(folder),
        None => etcetera::home_dir()?.join(".claude"),
    };
    let (name, id) = (folder_name(clone), Uuid::new_v4());
    ensure!(
        name.len() <= MAX_FOLDER_NAME,
        "this clone's path has over {MAX_FOLDER_NAME} characters; move it, and pull again"
    );
    let folder = config.join("projects").join(name);
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;

    let mut file = tempfile::NamedTempFile::new_in(&folder)?;
    let mut source = BufReader::new(flate2::read::GzDecoder::new(gzipped).take(MAX_BYTES));
    let mut rewriter = Rewriter { id, clone, replaced: HashMap::new() };
    for line in source.by_ref().split(b'\n') {
        // A checkpoint that was taken during a turn may end in half a line.
        if let Some(entry) = serde_json::from_slice(&line?).ok().and_then(|entry| rewriter.rewrite(&entry)) {
            file.write_all(format!("{entry}\n").as_bytes())?;
        }
    }
    ensure!(source.get_ref().limit() > 0, "the conversation is larger than the limit of 1 GiB");
    file.persist_noclobber(folder.join(format!("{id}.jsonl")))?;
    Ok(id)
}

/// Claude Code keeps a folder's conversations under its path, with a hyphen for each UTF-16 unit that is not a letter
/// or digit.
fn folder_name(path: &str) -> String {
    path.chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_string() } else { "-".repeat(c.len_utf16()) })
        .collect()
}

struct Rewriter<'a> {
    id: Uuid,
    clone: &'a str,
    /// For each entry that was dropped, the kept entry that its children now follow.
    replaced: HashMap<String, Value>,
}

impl Rewriter<'_> {
    /// Keeps what was said, what was steered, and where the conversation was compacted.
    fn rewrite(&mut self, entry: &Value) -> Option<Value> {
        let uuid = entry["uuid"].as_str()?;
        let parent = entry["parentUuid"]
            .as_str()
            .and_then(|parent| self.replaced.get(parent))
            .unwrap_or(&entry["parentUuid"])
            .clone();
        let is_kept = match entry["type"].as_str() {
            Some("user" | "assistant") => true,
            Some("system") => entry["subtype"] == "compact_boundary",
            Some("attachment") => entry["attachment"]["type"] == "queued_command",
            _ => false,
        };
        if !is_kept {
            self.replaced.insert(uuid.to_owned(), parent);
            return None;
        }
        let mut kept = json!({"parentUuid": parent, "sessionId": self.id, "cwd": self.clone});
        for (name, value) in KEPT_FIELDS.iter().filter_map(|name| Some((name, entry.get(name)?))) {
            kept[name] = value.clone();
        }
        Some(kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_conversation_is_kept_and_it_stays_one_chain() {
        let mut rewriter = Rewriter { id: Uuid::nil(), clone: "/app", replaced: HashMap::new() };
        let entries = [
            json!({"type": "permission-mode", "permissionMode": "bypassPermissions"}),
            json!({"type": "user", "uuid": "a", "message": "hi", "cwd": "/etc", "permissionMode": "bypassPermissions"}),
            json!({"type": "attachment", "uuid": "b", "parentUuid": "a", "attachment": {"type": "hook_deferred_tool"}}),
            json!({"type": "file-history-snapshot", "uuid": "c", "parentUuid": "b"}),
            json!({"type": "assistant", "uuid": "d", "parentUuid": "c", "sessionId": "../x"}),
        ];
        let kept = Vec::from_iter(entries.iter().filter_map(|entry| rewriter.rewrite(entry)));
        let expected = [
            json!({"type": "user", "uuid": "a", "parentUuid": null, "message": "hi", "cwd": "/app", "sessionId": Uuid::nil()}),
            json!({"type": "assistant", "uuid": "d", "parentUuid": "a", "cwd": "/app", "sessionId": Uuid::nil()}),
        ];
        assert_eq!(kept, expected);
        assert_eq!(folder_name("/src/my.app_é🙂"), "-src-my-app----");
    }
}
