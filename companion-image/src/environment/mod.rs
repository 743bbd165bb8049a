//! Decides how a checkout is set up, from the Repository's fields and the repository's own `.hangar.yaml`.

pub mod exports;
pub mod run;

use std::collections::BTreeMap;

use hangar_domain::companion::Assignment;
use hangar_domain::project_file::ProjectFile;

const AUTO: &str = "auto";

/// One of the scripts that run before the agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    /// `Setup` or `Start`, as the console calls it.
    pub name: &'static str,
    /// The script as its author wrote it.
    pub written: String,
}

impl Script {
    pub fn source(&self) -> &str {
        if self.name == "Setup" && self.written.trim() == AUTO {
            include_str!("auto.sh")
        } else {
            &self.written
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Environment {
    pub setup: Option<Script>,
    pub start: Option<Script>,
    pub check: Option<String>,
    pub variables: BTreeMap<String, String>,
    /// `None` if the cache is off. An empty list stands for the lock files.
    pub cache_key_files: Option<Vec<String>>,
}

impl Environment {
    /// The file fills in only what the Repository and the SandboxClass leave out.
    pub fn new(assignment: &Assignment, file: ProjectFile) -> Self {
        let choose = |own: Option<&String>, from_file: Option<String>| {
            own.cloned().or(from_file.filter(|script| !script.trim().is_empty()))
        };
        let setup = choose(assignment.setup.as_ref(), file.setup).or(assignment.default_setup.clone());
        let key_files = [assignment.cache_key_files.clone(), file.cache.map(|cache| cache.key_files)];
        let settings = &assignment.settings;
        let variables = file.env.into_iter().flatten().map(|(name, value)| (name.0, value));
        Self {
            setup: setup.map(|written| Script { name: "Setup", written }),
            start: choose(assignment.start.as_ref(), file.start)
                .map(|written| Script { name: "Start", written }),
            cache_key_files: key_files
                .into_iter()
                .flatten()
                .reduce(|own, theirs| if own.is_empty() { theirs } else { own }),
            check: choose(assignment.job.as_ref().and_then(|job| job.check.as_ref()), file.check),
            variables: variables
                .filter(|(name, _)| !settings.env.contains_key(name) && !settings.secret_env.contains(name))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_repository_and_its_class_win_over_the_file() {
        let assignment = serde_json::from_value(json!({
            "repository": {"name": "app", "url": "https://git.example.com/acme/app.git"}, "also_read": [],
            "session": hangar_domain::ids::SessionId::random(), "branch": "topic", "base_branch": "main",
            "cache_key_files": [], "default_setup": "last", "start": "theirs",
            "job": {"check": "strict", "tries": 1, "is_private": false, "request": ""},
            "settings": {"env": {"A": "class"}, "secret_env": ["B"]},
        }));
        let file = ProjectFile::parse(
            "{setup: auto, start: mine, check: lax, cache: {keyFiles: [a]}, env: {A: 1, B: 2, C: 3}}",
        )
        .unwrap();
        let Environment { setup, start, check, variables, cache_key_files } =
            Environment::new(&assignment.unwrap(), file);
        assert!(setup.unwrap().source().contains("npm ci") && start.unwrap().source() == "theirs");
        assert_eq!(json!([check, variables, cache_key_files]), json!(["strict", {"C": "3"}, ["a"]]));
    }
}
