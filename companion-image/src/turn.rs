//! One turn. However it ends, its work is saved before its end is reported.

use std::time::Duration;

use hangar_domain::companion::{Changes, ConsoleEvent, Ending, Finish, Turn};
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::Api;
use crate::checkout::{Checkout, Saved};
use crate::claude::{Agent, Answer};
use crate::console::Console;
use crate::sandbox::pod_stopped;

/// Less than the operator's patience with an overdue turn.
const SAVE_TIMEOUT: Duration = Duration::from_secs(480);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
/// Enough to outlast a restart of the gateway or the forge.
const SAVE_PAUSES: [u64; 3] = [2, 5, 15];

pub struct Workbench {
    pub checkout: Checkout,
    pub agent: Agent,
    pub timeout_seconds: u64,
    /// The last turn, if its work is still only in the pod.
    pub unsaved: Option<DispatchId>,
}

/// Why the agent gave no answer.
type Stopped = (Ending, Cause);

impl Workbench {
    pub async fn run(&mut self, api: &Api, turn: &Turn, stopping: &CancellationToken) -> Result<(), Cause> {
        tracing::info!(dispatch = %turn.id, "turn started");
        let (console, sending) = Console::open(api, turn.id);
        let (report, ()) = tokio::join!(self.work(api, turn, console, stopping), sending);
        tracing::info!(dispatch = %turn.id, reason = report.cause.reason, "turn ended");
        api.finish(turn.id, &report).await
    }

    async fn work(
        &mut self,
        api: &Api,
        turn: &Turn,
        console: Console,
        stopping: &CancellationToken,
    ) -> Finish {
        let limit = self.timeout_seconds;
        let mut start = None;
        let answer = tokio::select! {
            answer = self.ask(api, turn, &console, &mut start) => answer.map_err(|cause| (Ending::Failed, cause)),
            () = console.cancelled.cancelled() => Err((Ending::Cancelled, Cause::new("Cancelled", "cancelled while it ran"))),
            () = stopping.cancelled() => Err((Ending::Failed, pod_stopped())),
            () = sleep(Duration::from_secs(limit)) => {
                let message = format!("the turn passed its dispatchTimeout of {limit} seconds");
                Err((Ending::Failed, Cause::new("DeadlineExceeded", message)))
            }
        };
        if answer.is_err() {
            self.agent.kill().await;
            self.checkout.clear_locks();
        }
        let saved = self.save(turn.id).await;
        let changes = timeout(REVIEW_TIMEOUT, self.review(start, &console)).await.ok().flatten();
        for note in saved.iter().flat_map(|saved| &saved.notes) {
            console.show(ConsoleEvent::Notice { text: note.clone() }).await;
        }
        Finish { changes, ..conclude(answer, saved) }
    }

    /// Shows what the turn changed, and gives what the whole session has. Neither is worth failing it for.
    async fn review(&self, start: Option<String>, console: &Console) -> Option<Changes> {
        if let Ok(text) = self.checkout.patch_since(&start?).await
            && !text.is_empty()
        {
            console.show(ConsoleEvent::Diff { text }).await;
        }
        self.checkout.changes().await.ok()
    }

    pub async fn save_again(&mut self) {
        if let Some(dispatch) = self.unsaved {
            match self.save(dispatch).await {
                Ok(saved) => tracing::info!(%dispatch, "saved late: {}", saved.notes.join("; ")),
                Err(error) => tracing::warn!(%dispatch, "still unsaved: {error}"),
            }
        }
    }

    async fn save(&mut self, dispatch: DispatchId) -> anyhow::Result<Saved> {
        let attempts = async {
            for pause in SAVE_PAUSES {
                match self.checkout.save(dispatch).await {
                    Err(_) => sleep(Duration::from_secs(pause)).await,
                    saved => return saved,
                }
                self.checkout.clear_locks();
            }
            self.checkout.save(dispatch).await
        };
        let saved = timeout(SAVE_TIMEOUT, attempts)
            .await
            .unwrap_or_else(|_| Err(anyhow::anyhow!("git took too long")));
        self.unsaved = saved.is_err().then_some(dispatch);
        saved
    }

    /// `start` is set to the branch's tip as the agent finds it.
    async fn ask(
        &mut self,
        api: &Api,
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
                brief = api.note_change(turn.id, &change).await?;
                console.show(ConsoleEvent::Notice { text: change.news().message }).await;
            }
            // The agent may not need the forge, and can mend a checkout that it broke.
            Err(error) => {
                console
                    .show(ConsoleEvent::Notice {
                        text: format!("could not bring the checkout up to date: {error}"),
                    })
                    .await
            }
        }
        *start = self.checkout.tip().await.ok();
        self.agent.ask(&brief, console).await.map_err(|error| Cause::new("AgentExited", format!("{error:#}")))
    }
}

fn conclude(answer: Result<Answer, Stopped>, saved: anyhow::Result<Saved>) -> Finish {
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
                "its work is only in the sandbox, which tries again for as long as it lives: {error:#}"
            )],
        ),
    };
    let message = [vec![cause.message], notes].concat().join("; ");
    Finish { phase, cause: Cause::new(&cause.reason, message), reply, commit, usage, changes: None }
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
            summary(conclude(answer(false), saved())),
            "Succeeded Succeeded: the agent finished; pushed topic"
        );
        assert_eq!(
            summary(conclude(answer(true), saved())),
            "Failed AgentError: API Error: 402; pushed topic"
        );
        let unsaved = summary(conclude(answer(false), Err(anyhow::anyhow!("no forge"))));
        assert!(unsaved.starts_with("Failed PushFailed") && unsaved.ends_with("no forge"), "{unsaved}");
    }
}
