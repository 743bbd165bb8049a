//! Answers the CLI when it asks before it uses a tool.

use hangar_domain::inbox::QuestionPart;
use serde::Deserialize;
use serde_json::Value;

use crate::agent::forge;
use crate::agent::questions::DECIDE;

const ONLY_PLANNING: &str = "This turn only plans, so it may change nothing. Put this step in the plan.";
const READ_ONLY_TOOLS: [&str; 3] = ["Read", "WebFetch", "WebSearch"];

#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub is_plan: bool,
    pub is_sandbox: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Allow,
    Deny(&'static str),
    Ask(Vec<QuestionPart>),
    /// The agent presents its plan. It has no text if the agent wrote it in its reply.
    TakePlan(Option<String>),
}

pub fn decide(rules: Rules, tool: &str, input: &Value) -> Decision {
    match tool {
        "AskUserQuestion" => match Vec::deserialize(&input["questions"]) {
            Ok(questions) => Decision::Ask(questions),
            Err(_) => Decision::Deny(DECIDE),
        },
        "ExitPlanMode" if rules.is_plan => {
            Decision::TakePlan(input["plan"].as_str().filter(|plan| !plan.trim().is_empty()).map(Into::into))
        }
        _ if rules.is_plan && !READ_ONLY_TOOLS.contains(&tool) && !forge::READING_TOOLS.contains(&tool) => {
            Decision::Deny(ONLY_PLANNING)
        }
        // Permissions are bypassed, so the CLI asks only where a rule in some settings tells it to. A sandbox needs no
        // such rule. On a person's own machine the rule may be the owner's, and no one is at the terminal.
        _ if rules.is_sandbox => Decision::Allow,
        _ => Decision::Deny("This needs the approval of the machine's owner, which cannot be given here."),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plan_changes_nothing_and_a_question_must_be_well_formed() {
        let (sandbox, input) =
            (Rules { is_sandbox: true, ..Rules::default() }, json!({"questions": [], "plan": "A"}));
        let planning = Rules { is_plan: true, ..sandbox };
        assert_eq!(decide(sandbox, "Bash", &input), Decision::Allow);
        assert!(
            matches!(decide(Rules::default(), "Bash", &input), Decision::Deny(why) if why.contains("owner"))
        );
        assert_eq!(decide(planning, "Bash", &input), Decision::Deny(ONLY_PLANNING));
        assert_eq!(decide(planning, "WebFetch", &input), Decision::Allow);
        assert_eq!(decide(planning, "ExitPlanMode", &input), Decision::TakePlan(Some("A".into())));
        assert_eq!(decide(planning, "AskUserQuestion", &input), Decision::Ask(Vec::new()));
        assert_eq!(decide(sandbox, "AskUserQuestion", &json!({})), Decision::Deny(DECIDE));
    }
}
