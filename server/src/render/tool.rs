//! Formats the agent's tool calls for people to read.

use serde::Deserialize;
use serde_json::Value;

use super::Budget;
use super::diff::FileDiff;

/// Indenting deeply nested JSON can make it hundreds of times as long.
const MAX_GROWTH: usize = 4;

#[derive(Debug, Default)]
pub struct Call {
    /// The command, the file or the pattern, on one line.
    pub summary: String,
    /// The tool's input, if the summary and the diffs do not show all of it.
    pub detail: String,
    pub diffs: Vec<FileDiff>,
}

/// An item of the agent's task list.
#[derive(Deserialize)]
pub struct Task {
    pub content: String,
    /// `pending`, `in_progress` or `completed`.
    pub status: String,
}

impl Budget {
    /// Returns the whole task list if this call sets it.
    pub fn tasks(&self, name: &str, input: &str) -> Option<Vec<Task>> {
        let fields: Value = serde_json::from_str(Some(input).filter(|_| name == "TodoWrite")?).ok()?;
        Vec::deserialize(&fields["todos"]).ok()
    }

    /// An input that was truncated at the size limit is not valid JSON. That, and one that would cost too much to
    /// format, is shown as it is.
    pub fn call(&self, name: &str, input: &str) -> Call {
        let unformatted = |summary| Call { summary, detail: input.to_owned(), diffs: Vec::new() };
        let Ok(fields) = serde_json::from_str::<Value>(input) else { return unformatted(String::new()) };
        let text = |key: &str| fields[key].as_str();
        let subject = ["command", "file_path", "pattern", "url", "description"].into_iter().find_map(text);
        let subject = subject.unwrap_or_default();
        let summary = subject.lines().next().unwrap_or_default().to_owned();
        let change = |new: &str| {
            let lines = self.edit(text("old_string").unwrap_or_default(), text(new).unwrap_or_default())?;
            Some((String::new(), vec![FileDiff { path: String::new(), lines }]))
        };
        let formatted = match name {
            "Bash" | "Setup" | "Check" => {
                Some((if subject.contains('\n') { subject.to_owned() } else { String::new() }, Vec::new()))
            }
            "Edit" => change("new_string"),
            "Write" => change("content"),
            "Patch" => text("diff").map(|diff| (String::new(), self.patch(diff))),
            _ => indented(&fields, MAX_GROWTH * input.len()).map(|detail| (detail, Vec::new())),
        };
        match formatted {
            Some((detail, diffs)) => Call { summary, detail, diffs },
            None => unformatted(summary),
        }
    }
}

/// Returns `None` as soon as the result is longer than `max_bytes`.
fn indented(value: &Value, max_bytes: usize) -> Option<String> {
    let mut buffer = std::io::Cursor::new(vec![0; max_bytes].into_boxed_slice());
    serde_json::to_writer_pretty(&mut buffer, value).ok()?;
    Some(String::from_utf8_lossy(&buffer.get_ref()[..buffer.position() as usize]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_indented_unless_that_would_multiply_its_size() {
        let detail = |input: &str| Budget::default().call("Other", input).detail;
        assert_eq!(detail(r#"{"a":1}"#), "{\n  \"a\": 1\n}");
        let nested = format!("{}{}1{}", "[".repeat(100), "1,".repeat(1000), "]".repeat(100));
        assert_eq!(detail(&nested), nested);
    }
}
