//! Runs one turn. However the turn ends, its work is saved before the result is reported.

use std::time::Duration;

use anyhow::Context;
use hangar_domain::companion::{Changes, ConsoleEvent, Ending, Finish, Turn};
use hangar_domain::outcome::Cause;
use tokio::time::{sleep, timeout};

use crate::checkout::Saved;
use crate::claude::Answer;
use crate::console::Console;
use crate::session::{Host, SessionRunner};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// The phase and cause of a turn that failed or was cancelled before the agent answered.
pub type Stopped = (Ending, Cause);

impl Host {
    /// Runs `work` until it finishes, or until a cancel, a shutdown, an out-of-memory kill or the time limit interrupts
    /// it.
    pub async fn run_until_stopped<T>(
        &self,
        limit_seconds: u64,
        console: &Console,
        work: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Stopped> {
        let memory = self.memory.restarted();
        tokio::select! {
            outcome = work => memory.check().and(outcome).map_err(|cause| (Ending::Failed, cause)),
            cause = memory.next_kill() => Err((Ending::Failed, cause)),
            () = console.cancelled.cancelled() => Err((Ending::Cancelled, Cause::new("Cancelled", "cancelled while it ran"))),
            () = self.stopping.cancelled() => Err((Ending::Failed, self.stop_cause.clone())),
            () = sleep(Duration::from_secs(limit_seconds)) => {
                let message = format!("the turn passed its dispatchTimeout of {limit_seconds} seconds");
                Err((Ending::Failed, Cause::new("DeadlineExceeded", message)))
            }
        }
    }
}

impl SessionRunner<'_> {
    pub async fn run(&mut self, turn: &Turn) -> Result<(), Cause> {
        let api = &self.host.api;
        tracing::info!(dispatch = %turn.id, asker = turn.asker.as_ref().map(|email| email.as_str()), "turn started");
        let (console, sending) = Console::open(api, turn.id);
        let (report, ()) = tokio::join!(self.work(turn, console), sending);
        let report = report?;
        tracing::info!(dispatch = %turn.id, reason = report.cause.reason, "turn ended");
        api.finish(turn.id, &report).await
    }

    async fn work(&mut self, turn: &Turn, console: Console) -> Result<Finish, Cause> {
        for event in std::mem::take(&mut self.pending_events) {
            console.show(event).await;
        }
        if let Some(job) = self.job.take() {
            return self.run_job(&job, turn, &console).await;
        }
        let mut start = None;
        let answer = self
            .host
            .run_until_stopped(self.timeout_seconds, &console, self.ask(turn, &console, &mut start))
            .await;
        if answer.is_err() {
            self.agent_processes.kill();
            self.agent.kill().await;
            self.checkout.clear_locks();
        }
        let saved = self.save(turn.id).await;
        let left_out = self.checkpoint().await?;
        let changes = self.report_changes(async { start.context("the agent never began") }, &console).await;
        for note in saved.iter().flat_map(|saved| &saved.notes).chain(&left_out) {
            console.note(note).await;
        }
        Ok(Finish { changes, ..build_report(answer, saved, left_out) })
    }

    /// Shows the turn's diff in the console, and returns a summary of the whole session's changes. Errors are ignored,
    /// since neither is worth failing the turn for.
    pub async fn report_changes(
        &self,
        start: impl Future<Output = anyhow::Result<String>>,
        console: &Console,
    ) -> Option<Changes> {
        let review = async {
            for text in self.checkout.patch_since(&start.await?).await.unwrap_or_default() {
                console.show(ConsoleEvent::Diff { text }).await;
            }
            self.checkout.changes().await
        };
        timeout(REVIEW_TIMEOUT, review).await.ok()?.ok()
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
        self.agent.ask(&brief, console).await.map_err(|error| Cause::new("AgentExited", format!("{error:#}")))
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
        Ok(answer) if answer.is_error => {
            (Ending::Failed, Cause::new("AgentError", hangar_domain::text::truncate(&answer.reply, 1024)))
        }
        Ok(_) if saved.is_err() => (Ending::Failed, Cause::new("PushFailed", "the agent finished")),
        Ok(_) => (Ending::Succeeded, Cause::new("Succeeded", "the agent finished")),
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
    let message = [vec![cause.message], Vec::from_iter(left_out), notes].concat().join("; ");
    Finish {
        phase,
        cause: Cause::new(&cause.reason, message),
        reply,
        commit,
        usage,
        changes: None,
        check: None,
    }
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
