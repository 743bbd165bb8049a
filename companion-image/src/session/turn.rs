//! Runs one turn. However the turn ends, its work is saved before the result is reported.

use anyhow::Context;
use hangar_domain::companion::{Ending, Finish, Turn};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;

use super::host::Stopped;
use super::state::SessionState;
use crate::api::console::Console;
use crate::checkout::Saved;
use crate::claude::Answer;

impl SessionState<'_> {
    pub async fn run_turn(&mut self, turn: &Turn, console: &Console) -> Result<Finish, Cause> {
        let mut start = None;
        let answer = self
            .host
            .run_until_stopped(self.timeout_seconds, console, self.ask(turn, console, &mut start))
            .await;
        if answer.is_err() {
            self.agent_processes.kill();
            self.agent.kill().await;
            self.checkout.clear_locks();
        }
        let saved = self.save(turn.id).await;
        let left_out = self.checkpoint().await?;
        let changes = self.report_changes(async { start.context("the agent never began") }, console).await;
        for note in saved.iter().flat_map(|saved| &saved.notes).chain(&left_out) {
            console.note(note).await;
        }
        Ok(Finish { changes, ..build_report(answer, saved, left_out) })
    }

    /// Brings the checkout up to date and runs the agent. Sets `start` to the branch's tip just before the agent
    /// begins.
    async fn ask(
        &mut self,
        turn: &Turn,
        console: &Console,
        start: &mut Option<String>,
    ) -> Result<Answer, Cause> {
        let mut brief = turn.brief.clone();
        let prepare = async {
            self.checkout.set_author(turn.asker.as_ref()).await?;
            self.checkout.catch_up(turn.last_seen.as_ref()).await
        };
        match prepare.await {
            Ok(None) => {}
            Ok(Some(change)) => {
                self.agent.kill_if_prestarted().await;
                brief = self.host.api.note_change(turn.id, &change).await?;
                console.note(change.news().message).await;
            }
            // The turn goes on: the agent may not need the forge, and can repair a checkout that it broke.
            Err(error) => console.note(format!("could not bring the checkout up to date: {error}")).await,
        }
        *start = self.checkout.tip().await.ok();
        self.agent
            .ask(&brief, console)
            .await
            .map_err(|error| Cause::new(Reason::AgentExited, format!("{error:#}")))
    }
}

fn build_report(
    answer: Result<Answer, Stopped>,
    saved: anyhow::Result<Saved>,
    left_out: Option<String>,
) -> Finish {
    let (reply, usage) =
        answer.as_ref().ok().map(|answer| (answer.reply.clone(), answer.usage.clone())).unzip();
    let (phase, cause) = match answer {
        Err(stopped) => stopped,
        Ok(answer) if answer.is_error => (
            Ending::Failed,
            Cause::new(Reason::AgentError, hangar_domain::text::truncate(&answer.reply, 1024)),
        ),
        Ok(_) if saved.is_err() => (Ending::Failed, Cause::new(Reason::PushFailed, "the agent finished")),
        Ok(_) => (Ending::Succeeded, Cause::new(Reason::Succeeded, "the agent finished")),
    };
    let (commit, notes) = match saved {
        Ok(saved) => (saved.commit, saved.notes),
        Err(error) => (
            None,
            vec![format!(
                "its work is not on the forge yet; the push will be tried again while the session has a sandbox: {error:#}"
            )],
        ),
    };
    let message = [vec![cause.message.clone()], Vec::from_iter(left_out), notes].concat().join("; ");
    Finish { phase, cause: cause.with_message(message), reply, commit, usage, changes: None, check: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_succeeds_only_if_the_agent_did_and_its_work_is_safe() {
        let answer =
            |is_error| Ok(Answer { reply: "API Error: 402".into(), is_error, usage: Default::default() });
        let saved = || Ok(Saved { commit: Some("abc".into()), notes: vec!["pushed topic".into()] });
        let summary =
            |finish: Finish| format!("{:?} {}: {}", finish.phase, finish.cause.reason, finish.cause.message);
        assert_eq!(
            summary(build_report(answer(false), saved(), None)),
            "Succeeded Succeeded: the agent finished; pushed topic"
        );
        assert_eq!(
            summary(build_report(answer(true), saved(), None)),
            "Failed AgentError: API Error: 402; pushed topic"
        );
        let unsaved = summary(build_report(answer(false), Err(anyhow::anyhow!("no forge")), None));
        assert!(unsaved.starts_with("Failed PushFailed") && unsaved.ends_with("no forge"), "{unsaved}");
    }
}
