//! Serves one session, in a sandbox or on a person's own machine: runs `setup`, and then one turn after another.

use std::convert::Infallible;
use std::time::Duration;

use hangar_domain::companion::{Assignment, ConsoleEvent};
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::Api;
use crate::checkout::{Checkout, Saved};
use crate::claude::{Agent, Cli};
use crate::family::ProcessSet;
use crate::job::Job;
use crate::processes::ProcessEnv;
use crate::{memory, setup};

const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// The time allowed for saving a turn's work. It is shorter than the time that the operator waits for an overdue turn.
pub const SAVE_TIMEOUT: Duration = Duration::from_secs(420);
/// The time allowed for a final git operation, as when the pod is stopping. It leaves part of the pod's 60-second grace
/// period for the checkpoint and the report.
pub const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(30);
/// Seconds to wait between attempts to push. Together they cover a restart of the gateway or the forge.
pub const SAVE_PAUSES: [u64; 3] = [2, 5, 15];

/// The machine that a session runs on. It holds everything that differs between a sandbox and a person's own machine.
pub struct Host {
    pub api: Api,
    pub processes: ProcessSet,
    pub memory: memory::OomWatch,
    /// True if the disk is lost when the companion stops, as in a sandbox. Only then are checkpoints saved.
    pub is_ephemeral: bool,
    pub stopping: CancellationToken,
    /// The cause to report when `stopping` is cancelled.
    pub stop_cause: Cause,
}

/// One session's checkout and agent, and the state that is kept between its turns.
pub struct SessionRunner<'a> {
    pub host: &'a Host,
    pub checkout: Checkout,
    pub agent: Agent,
    /// The job to run, if this is a job's sandbox. It is taken when the job's only turn begins.
    pub job: Option<Job>,
    /// The processes to kill when a turn is interrupted: those that the agent starts, and not those that `setup` left
    /// running.
    pub agent_processes: ProcessSet,
    pub timeout_seconds: u64,
    /// Events to show at the top of the next turn's console.
    pub pending_events: Vec<ConsoleEvent>,
    /// The last turn, if its work has not been pushed to the forge.
    pub unpushed_turn: Option<DispatchId>,
    /// True if some work exists only on this disk: it is neither on the forge nor in the checkpoint.
    pub holds_work: bool,
}

impl Host {
    /// Prepares the session and runs its turns until it ends. Then kills all of its processes, and returns why it
    /// ended.
    pub async fn serve<'a>(
        &'a self,
        prepare: impl Future<Output = Result<SessionRunner<'a>, Cause>>,
    ) -> Cause {
        let serve = async {
            let prepared =
                self.stopping.run_until_cancelled(prepare).await.ok_or_else(|| self.stop_cause.clone())?;
            prepared.or_else(|cause| self.memory.check().and(Err(cause)))?.take_turns().await
        };
        let Err(cause) = serve.await;
        self.processes.kill();
        cause
    }
}

impl<'a> SessionRunner<'a> {
    pub async fn prepare(
        host: &'a Host,
        cli: Cli,
        process_env: ProcessEnv,
        assignment: &Assignment,
        checkout: anyhow::Result<Checkout>,
    ) -> Result<Self, Cause> {
        let checkout = checkout.map_err(|error| Cause::new("CloneFailed", format!("{error:#}")))?;
        let (base, checkpoint) = tokio::join!(
            async { if checkout.began_at_base { host.api.check_base().await } else { Ok(()) } },
            async { if host.is_ephemeral { Some(host.api.load_checkpoint().await) } else { None } },
        );
        base?;
        let mut runner = Self {
            host,
            checkout,
            agent: Agent::new(cli, process_env.clone(), assignment),
            job: Job::of(assignment, &process_env),
            agent_processes: host.processes.clone(),
            timeout_seconds: assignment.settings.dispatch_timeout_seconds,
            pending_events: Vec::new(),
            unpushed_turn: None,
            holds_work: false,
        };
        if let Some(checkpoint) = checkpoint {
            let unreadable = |error| {
                Cause::new(
                    "CheckpointUnreadable",
                    format!("the session's checkpoint cannot be restored: {error:#}"),
                )
            };
            runner.restore(&checkpoint?).await.map_err(unreadable)?;
        }
        if let Some(script) = &assignment.setup {
            let seconds = assignment.settings.setup_timeout_seconds;
            runner.pending_events.extend(setup::run(&host.api, &process_env, script, seconds).await?);
            runner.agent_processes = host.processes.excluding_running();
        }
        if host.is_ephemeral && runner.job.is_none() {
            runner.agent.prestart().await;
        }
        Ok(runner)
    }

    async fn take_turns(mut self) -> Result<Infallible, Cause> {
        let Host { api, stopping, stop_cause, .. } = self.host;
        tracing::info!("ready");
        loop {
            // Cancelling `next_turn` halfway is safe, since the server returns the same turn to the next claim.
            tokio::select! {
                biased;
                () = stopping.cancelled() => {
                    self.save_again().await?;
                    return Err(stop_cause.clone());
                }
                turn = api.next_turn() => self.run(&turn?).await?,
                () = sleep(SAVE_AGAIN_AFTER), if self.unpushed_turn.is_some() => self.save_again().await?,
            }
            if !self.checkout.exists() {
                return Err(Cause::new(
                    "CheckoutLost",
                    "the checkout was removed; the next dispatch gets a new one",
                ));
            }
        }
    }

    /// Commits and pushes the turn's work, and retries after each of [`SAVE_PAUSES`].
    pub async fn save(&mut self, dispatch: DispatchId) -> anyhow::Result<Saved> {
        self.save_with(dispatch, &SAVE_PAUSES).await
    }

    async fn save_with(&mut self, dispatch: DispatchId, pauses: &[u64]) -> anyhow::Result<Saved> {
        let attempts = async {
            for pause in pauses {
                match self.checkout.save(dispatch).await {
                    Err(_) => sleep(Duration::from_secs(*pause)).await,
                    saved => return saved,
                }
                self.checkout.clear_locks();
            }
            self.checkout.save(dispatch).await
        };
        let out_of_time = async {
            timeout(SAVE_TIMEOUT, self.host.stopping.cancelled()).await.ok();
            sleep(LAST_SAVE_TIMEOUT).await;
        };
        let saved = tokio::select! {
            saved = attempts => saved,
            () = out_of_time => Err(anyhow::anyhow!("git took too long")),
        };
        self.unpushed_turn = saved.is_err().then_some(dispatch);
        saved
    }

    async fn save_again(&mut self) -> Result<(), Cause> {
        let Some(dispatch) = self.unpushed_turn else { return Ok(()) };
        match self.save_with(dispatch, &[]).await {
            Ok(saved) => {
                tracing::info!(%dispatch, "saved late: {}", saved.notes.join("; "));
                self.checkpoint().await?;
            }
            Err(error) => tracing::warn!(%dispatch, "still unsaved: {error}"),
        }
        Ok(())
    }
}
