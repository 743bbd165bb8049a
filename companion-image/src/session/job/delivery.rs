//! Commits and pushes a job's work, or keeps it in a checkpoint if it cannot be delivered.

use backon::RetryableWithContext;
use hangar_domain::companion::{Ending, Turn};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::text::tail;
use tokio::time::{Instant, timeout};

use super::{Job, checkout_lost, run_script};
use crate::api::console::Console;
use crate::checkout::{DeliveryError, DeliveryRepo, workflows};
use crate::checkpoint::{Checkpoint, MAX_PAYLOAD_BYTES};
use crate::process::QUOTED_BYTES;
use crate::session::host::Stopped;
use crate::session::save::PUSH_RETRIES;
use crate::session::state::{LAST_SAVE_TIMEOUT, SessionState};

/// The base's workflows can change again while the check runs again.
const MAX_BASE_MERGES: usize = 2;

pub struct Work<'a> {
    pub tree: &'a str,
    /// The git tree of the files as they were before the check, if one ran.
    pub checked_files: Option<String>,
}

impl SessionState<'_> {
    /// Like [`Self::deliver_tree`], but brings the base branch in if the forge refuses the work for its old workflows.
    pub(super) async fn deliver(
        &mut self,
        job: &Job,
        turn: &Turn,
        Work { tree, mut checked_files }: Work<'_>,
        outcome: Result<String, Stopped>,
        commit: &mut Option<String>,
        console: &Console,
    ) -> Result<Cause, Stopped> {
        let mut ending = self.deliver_tree(job, turn, tree, outcome.clone(), commit).await;
        let Ok(mut summary) = outcome else { return ending };
        for round in 0..MAX_BASE_MERGES {
            let is_for_workflows =
                ending.as_ref().is_err_and(|(_, cause)| workflows::is_refusal(&cause.message));
            let Some(refused) = commit.as_deref().filter(|_| is_for_workflows) else { break };
            let seconds_left = self.deadline.saturating_duration_since(Instant::now()).as_secs();
            let merging = self.merge_and_check(job, refused, &mut checked_files, round, console);
            let merged = self.host.run_until_stopped(seconds_left, console, merging).await;
            self.end_all_processes().await;
            let Some((note, tree)) = merged? else { break };
            (summary, *commit) = (format!("{summary}; {note}"), None);
            ending = self.deliver_tree(job, turn, &tree, Ok(summary.clone()), commit).await;
        }
        ending
    }

    /// Returns a note and the merged tree, or `None` if the base has no newer workflows.
    async fn merge_and_check(
        &self,
        job: &Job,
        commit: &str,
        checked_files: &mut Option<String>,
        round: usize,
        console: &Console,
    ) -> Result<Option<(String, String)>, Cause> {
        // What the last check wrote could block the merge, or make the next check pass.
        if let Some(files) = checked_files {
            self.checkout.restore_tree(files).await.map_err(checkout_lost)?;
        }
        let merged = self.checkout.merge_newer_workflows_into(commit).await;
        let merged = merged.map_err(|error| Cause::new(Reason::PushFailed, error.why))?;
        let Some((note, tree)) = merged else { return Ok(None) };
        console.note(&note).await;
        let Some(check) = &job.order.check else { return Ok(Some((note, tree))) };
        // The delivery ended whatever `setup` had left running. Not every `setup` can run twice, so the check decides.
        for script in &job.scripts {
            let id = format!("{}-after-merge-{round}", script.name.to_lowercase());
            run_script(job, script.name, &id, script.source(), console).await?;
        }
        let files = checked_files.insert(self.checkout.write_tree().await.map_err(checkout_lost)?);
        if let Some(output) =
            self.run_check(job, &format!("check-after-merge-{round}"), check, files, console).await?
        {
            let output = tail(output.trim(), QUOTED_BYTES);
            let message = format!("{note}; the check then failed, so nothing was pushed: {output}");
            return Err(Cause::new(Reason::CheckFailed, message));
        }
        Ok(Some((format!("{note}, and the check passed again"), tree)))
    }

    /// Commits `tree`, and pushes the commit if `outcome` is a success. `commit` is set as soon as the commit exists,
    /// even if it is never pushed.
    async fn deliver_tree(
        &mut self,
        job: &Job,
        turn: &Turn,
        tree: &str,
        outcome: Result<String, Stopped>,
        commit: &mut Option<String>,
    ) -> Result<Cause, Stopped> {
        let (should_push, time_limit) = (outcome.is_ok(), self.save_timeout());
        let attempts = async {
            // The attempts borrow the state mutably, so each one hands it on to the next.
            let attempt = |context| async move {
                let (state, commit): (&mut Self, &mut Option<String>) = context;
                let delivered = state.try_to_deliver(job, turn, tree, should_push, commit).await;
                ((state, commit), delivered)
            };
            let (_, delivered) = attempt
                .retry(PUSH_RETRIES)
                .context((&mut *self, commit))
                .when(|error| matches!(error, DeliveryError::Transient(_)))
                .await;
            delivered.map_err(|error| match error {
                DeliveryError::Permanent(cause) => cause,
                DeliveryError::Transient(error) => Cause::new(Reason::PushFailed, format!("{error:#}")),
            })
        };
        let delivered = timeout(time_limit, attempts)
            .await
            .unwrap_or_else(|_| Err(Cause::new(Reason::PushFailed, "git took too long")));
        self.end_all_processes().await;
        let summary = outcome?;
        match delivered {
            Ok(()) => {
                Ok(Cause::new(Reason::Succeeded, format!("{summary}; pushed {}", self.checkout.branch)))
            }
            Err(cause) if cause.reason() == Reason::Cancelled => Err((Ending::Cancelled, cause)),
            Err(cause) => Err((
                Ending::Failed,
                cause.with_message(format!("{summary}, but the work was not pushed: {cause}")),
            )),
        }
    }

    async fn try_to_deliver(
        &mut self,
        job: &Job,
        turn: &Turn,
        tree: &str,
        should_push: bool,
        commit: &mut Option<String>,
    ) -> Result<(), DeliveryError> {
        self.checkout.fetch_base().await;
        let head = self.checkout.newest_ancestor().await;
        // Git commands in the checkout can start programs that the agent configured, so processes are killed after the
        // last such command.
        self.end_all_processes().await;
        let repo = DeliveryRepo::new(&self.checkout, tree).await?;
        let commit = match commit {
            Some(commit) => commit,
            None => {
                let merged = repo
                    .merged_base(head.as_deref())
                    .await
                    .or_else(|error| if should_push { Err(error) } else { Ok(None) })?;
                commit
                    .insert(repo.commit(tree, merged, &job.commit_message(turn), turn.asker.as_ref()).await?)
            }
        };
        if should_push { repo.push(&self.host.api, turn.id, commit).await } else { Ok(()) }
    }

    pub(super) async fn end_all_processes(&mut self) {
        self.host.processes.kill();
        self.agent.kill().await;
        self.checkout.clear_locks();
    }

    /// Saves undelivered work in the checkpoint, so that a session that continues the job can restore it. After a
    /// delivery, it empties the checkpoint that was saved while the agent worked.
    pub(super) async fn checkpoint_undelivered(
        &self,
        turn: &Turn,
        commit: Option<&str>,
        is_delivered: bool,
        console: &Console,
    ) {
        let work = async {
            match commit {
                _ if is_delivered => Ok(None),
                Some(commit) => self.checkout.bundle_commit(commit, MAX_PAYLOAD_BYTES).await.map(Some),
                None => Ok(self.checkout.snapshot(MAX_PAYLOAD_BYTES).await?.work),
            }
        };
        let save = async {
            let work = timeout(LAST_SAVE_TIMEOUT, work).await??.map(|work| (turn.id, work));
            self.checkpoints.store(Checkpoint { transcript: None, work }).await?;
            anyhow::Ok(self.checkpoints.report_held_work(false).await?)
        };
        if let Err(error) = save.await
            && !is_delivered
        {
            console
                .note(format!("a session that continues this job will not have its work, since {error:#}"))
                .await;
        }
    }
}
