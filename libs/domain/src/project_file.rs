//! The file `.hangar.yaml`, in which a repository says how it is set up and checked.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

/// The names that the file may have. The first one that exists is read.
pub const NAMES: [&str; 2] = [".hangar.yaml", ".hangar.yml"];
pub const MAX_BYTES: usize = 64 * 1024;

/// How Hangar sets up and checks this repository. It is read from the default branch, and the Repository's own fields
/// take precedence.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = ".hangar.yaml")]
pub struct ProjectFile {
    /// A bash script that installs what the project needs. `auto` installs by the lock files that it finds.
    pub setup: Option<String>,
    /// A bash script that runs after `setup`, and starts in the background whatever must be running.
    pub start: Option<String>,
    /// A bash script that must succeed for a job to succeed.
    pub check: Option<String>,
    /// Environment variables for the scripts and the agent. Those of the SandboxClass take precedence.
    #[schemars(with = "Option<BTreeMap<String, Scalar>>")]
    pub env: Option<BTreeMap<VariableName, String>>,
    /// With `cache: {}`, a new sandbox restores the clone and what `setup` wrote, and skips `setup`.
    pub cache: Option<Cache>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Cache {
    /// The files and folders on which the result of `setup` depends. The default is the lock files.
    #[serde(default)]
    pub key_files: Vec<String>,
}

/// A variable's value. A number or a boolean is taken as it is written.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Scalar {
    Text(String),
    Number(f64),
    Flag(bool),
}

/// The name of a variable that a repository may set.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct VariableName(pub String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_valid = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_valid {
            Err(format!("{name:?} is not the name of a variable"))
        } else if is_reserved(&name) {
            Err(format!("env may not set {name}, which Hangar sets itself"))
        } else {
            Ok(Self(name))
        }
    }
}

/// True for the variables that connect the agent to the gateway and to its conversation.
fn is_reserved(name: &str) -> bool {
    ["HANGAR_", "ANTHROPIC_", "CLAUDE_", "CODEX_"].iter().any(|prefix| name.starts_with(prefix))
        || ["HOME", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY"].contains(&&*name.to_uppercase())
}

impl ProjectFile {
    /// The error names the line of the mistake.
    pub fn parse(text: &str) -> Result<Self, String> {
        // The parser's message goes on with a picture of the line, which a chat would garble.
        let first_line =
            |error: String| error.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned();
        let file: Option<Self> =
            serde_saphyr::from_str(text).map_err(|error| first_line(error.to_string()))?;
        Ok(file.unwrap_or_default())
    }

    pub fn json_schema() -> String {
        format!("{:#}\n", schemars::schema_for!(Self).as_value())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        let clean = "setup: |\n  make\n  make docs\nenv:\n  PORT: 3000\n  CI: true\n  PYTHON: 3.10\n";
        let file = ProjectFile::parse(clean).unwrap();
        assert_eq!(file.setup.as_deref(), Some("make\nmake docs\n"));
        assert_eq!(
            Vec::from_iter(file.env.iter().flatten().map(|(_, value)| value)),
            ["true", "3000", "3.10"]
        );
        assert_eq!(ProjectFile::parse(&format!("\u{feff}---\r\n{}", clean.replace('\n', "\r\n"))), Ok(file));
        for empty in ["", "# Nothing yet.\n", "env:\n"] {
            assert_eq!(ProjectFile::parse(empty), Ok(ProjectFile::default()));
        }
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (mistake, cause) in [
            ("allowHosts: [example.org]", "unknown field `allowHosts`"),
            ("env: {https_proxy: elsewhere}", "env may not set https_proxy"),
            ("env: {A-B: 1}", "not the name of a variable"),
            ("check: [a, b]", "string"),
            ("setup: again", "duplicate"),
        ] {
            let error = ProjectFile::parse(&format!("# Hangar\nsetup: auto\n{mistake}\n")).unwrap_err();
            assert!(error.contains("line 3") && error.contains(cause), "{error}");
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_text_gives_a_file_or_an_error_of_one_line(
            text in r#"(setup:|start:|check:|env:|cache:|keyFiles:|HOME:|A:| |  |\n|\r\n|\||-|&a|\*a|<<:|\{|\}|\[|\]|"|#|---|1|\PC){0,24}"#,
        ) {
            if let Err(error) = ProjectFile::parse(&text) {
                prop_assert!(!error.is_empty() && !error.contains('\n'), "{error:?}");
            }
        }
    }
}
