//! Formats the agent's tool calls for people to read.

use serde_json::Value;

use super::diff::{FileDiff, edit};

#[derive(Debug, Default)]
pub struct Call {
    /// The command, the file or the pattern, on one line.
    pub summary: String,
    /// The tool's input, if the summary and the diffs do not show all of it.
    pub detail: String,
    pub diffs: Vec<FileDiff>,
}

impl Call {
    pub fn read(name: &str, input: &str) -> Self {
        // An input that was truncated at the size limit is not valid JSON, so it is shown as it is.
        let Ok(input) = serde_json::from_str::<Value>(input) else {
            return Self { detail: input.to_owned(), ..Self::default() };
        };
        let subject = ["command", "file_path", "pattern", "url", "description"]
            .iter()
            .find_map(|key| input[key].as_str());
        let subject = subject.unwrap_or_default();
        let change = |from: &Value, new: &str| {
            let text = |key| from[key].as_str().unwrap_or_default();
            FileDiff { path: String::new(), lines: edit(text("old_string"), text(new)) }
        };
        let (detail, diffs) = match name {
            "Bash" | "Setup" | "Check" => (
                Some(subject).filter(|command| command.contains('\n')).unwrap_or_default().to_owned(),
                vec![],
            ),
            "Edit" => (String::new(), vec![change(&input, "new_string")]),
            "Write" => (String::new(), vec![change(&input, "content")]),
            _ => (format!("{input:#}"), vec![]),
        };
        Self { summary: subject.lines().next().unwrap_or_default().to_owned(), detail, diffs }
    }
}
