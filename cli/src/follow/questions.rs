//! Asks the person the agent's questions, one at a time.

use std::collections::BTreeMap;

use hangar_domain::ids::DispatchId;
use hangar_domain::inbox::{Question, QuestionPart};

use crate::terminal::{self, BOLD, FAINT, PLAIN};

pub struct Interview {
    pub dispatch: DispatchId,
    pub question: Question,
    pub answers: BTreeMap<String, String>,
}

impl Interview {
    pub fn start(dispatch: DispatchId, question: Question) -> Self {
        let interview = Self { dispatch, question, answers: BTreeMap::new() };
        interview.ask_next();
        interview
    }

    fn unanswered(&self) -> Option<&QuestionPart> {
        self.question.questions.iter().find(|part| !self.answers.contains_key(&part.question))
    }

    fn ask_next(&self) {
        let Some(part) = self.unanswered() else { return };
        terminal::note(BOLD, &format!("The agent asks: {}", part.question));
        for (option, number) in part.options.iter().zip(1..) {
            terminal::note(PLAIN, format!("  {number}. {}  {}", option.label, option.description).trim_end());
        }
        let how = if part.multi_select { "numbers with commas between them" } else { "a number" };
        terminal::note(FAINT, &format!("Type {how}, or your own answer. You can also answer in the room."));
    }

    /// Takes a line as the next answer. Returns true once every question has one.
    pub fn take(&mut self, line: &str) -> bool {
        if let Some((question, answer)) =
            self.unanswered().map(|part| (part.question.clone(), interpret(part, line)))
        {
            self.answers.insert(question, answer);
        }
        self.ask_next();
        self.unanswered().is_none()
    }
}

/// Replaces the numbers of options with their labels. Anything else is the person's own answer.
fn interpret(part: &QuestionPart, line: &str) -> String {
    let label =
        |number: &str| Some(&*part.options.get(number.trim().parse::<usize>().ok()?.checked_sub(1)?)?.label);
    let chosen: Option<Vec<_>> = line.split(',').map(label).collect();
    chosen
        .filter(|labels| part.multi_select || labels.len() == 1)
        .map_or(line.to_owned(), |labels| labels.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_choose_options_and_other_text_is_kept() {
        let options = json!([{"label": "A"}, {"label": "B"}]);
        for (multi_select, line, answer) in [
            (false, "2", "B"),
            (true, "2, 1", "B, A"),
            (false, "1,2", "1,2"),
            (true, "3", "3"),
            (false, "0", "0"),
        ] {
            let part = json!({"question": "Which?", "options": options, "multi_select": multi_select});
            assert_eq!(interpret(&serde_json::from_value(part).unwrap(), line), answer);
        }
    }
}
