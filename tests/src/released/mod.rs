//! What earlier releases stored and offered, kept in `tests/released/COMMIT`. docs/development.md says how it is
//! recorded.

pub mod surface;

use std::path::{Path, PathBuf};

use serde_json::Value;

/// The files that were recorded from one release.
pub struct Release {
    folder: PathBuf,
}

impl Release {
    pub fn of(commit: &str) -> Self {
        Self { folder: Self::root().join(commit) }
    }

    /// Every recorded release. There is at least one.
    pub fn all() -> Vec<Self> {
        let folders = std::fs::read_dir(Self::root()).unwrap();
        let releases: Vec<_> = folders.map(|folder| Self { folder: folder.unwrap().path() }).collect();
        assert!(!releases.is_empty(), "no release is recorded");
        releases
    }

    fn root() -> PathBuf {
        Path::new(&crate::setting("CARGO_MANIFEST_DIR")).join("released")
    }

    /// The absolute path of one of the release's files.
    pub fn path(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        self.text(name).parse().unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(&self.folder).unwrap();
        std::fs::write(self.path(name), format!("{}\n", text.trim_end())).unwrap();
    }

    pub fn write_json(&self, name: &str, value: &Value) {
        self.write(name, &serde_json::to_string_pretty(value).unwrap());
    }
}

/// The name of the recorded Session whose checkpoint holds a conversation and a commit that was never pushed.
pub const SESSION: &str = "work";
/// Text that the recorded conversation contains, and no file does.
pub const SAID_EARLIER: &str = "the-password-is-swordfish";

/// Describes each value in `old` that `new` lacks or has changed. An object may gain fields.
pub fn losses(place: &str, old: &Value, new: &Value) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old
            .iter()
            .flat_map(|(name, old)| match new.get(name) {
                Some(new) => losses(&format!("{place}.{name}"), old, new),
                None => vec![format!("{place}.{name} is gone")],
            })
            .collect(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let pairs = old.iter().zip(new).enumerate();
            pairs.flat_map(|(index, (old, new))| losses(&format!("{place}[{index}]"), old, new)).collect()
        }
        _ if old == new => Vec::new(),
        _ => vec![format!("{place} was {old} and is {new}")],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::losses;

    #[test]
    fn a_new_field_is_no_loss_and_a_missing_or_changed_value_is() {
        let old = json!({"items": [{"name": "a", "note": null}]});
        let found = |new| losses("old", &old, &new);
        assert_eq!(found(json!({"items": [{"name": "a", "note": null, "new": 1}]})), [""; 0]);
        assert_eq!(found(json!({"items": [{"name": "a"}]})), ["old.items[0].note is gone"]);
        assert_eq!(
            found(json!({"items": [{"name": "b", "note": null}]})),
            [r#"old.items[0].name was "a" and is "b""#]
        );
        assert_eq!(found(json!({"items": []})).len(), 1);
    }
}
