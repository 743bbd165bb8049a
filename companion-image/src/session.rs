//! A session's time with this companion, in a sandbox or on a person's own machine: setup, then turn after turn.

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
use crate::family::Family;
use crate::job::Job;
use crate::processes::Surroundings;
use crate::{memory, setup};

const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// Less than the operator's patience with an overdue turn.
pub const SAVE_TIMEOUT: Duration = Duration::from_secs(420);
/// Leaves part of a pod's 60 seconds of grace for the checkpoint and the report.
pub const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(30);
/// Enough to outlast a restart of the gateway or the forge.
pub const SAVE_PAUSES: [u64; 3] = [2, 5, 15];

/// What differs between a sandbox and a person's own machine.
pub struct Host {
    pub api: Api,
    pub family: Family,
    pub memory: memory::Watch,
    /// Its disk goes when it does, so the server keeps checkpoints.
    pub is_passing: bool,
    pub stopping: CancellationToken,
    /// What a stop means here.
    pub stopped: Cause,
}

pub struct Workbench<'a> {
    pub host: &'a Host,
    pub checkout: Checkout,
    pub agent: Agent,
    /// Until its one turn begins.
    pub job: Option<Job>,
    /// What the agent starts, and not what `setup` left running.
    pub tools: Family,
    pub timeout_seconds: u64,
    /// For the top of the next turn's console.
    pub opening: Vec<ConsoleEvent>,
    /// The last turn, if its work is not on the forge.
    pub unsaved: Option<DispatchId>,
    /// Some is neither on the forge nor in the checkpoint.
    pub holds_work: bool,
}

impl Host {
    /// Gives why it ended, once none of the session's processes is left.
    pub async fn serve<'a>(&'a self, prepare: impl Future<Output = Result<Workbench<'a>, Cause>>) -> Cause {
        let serve = async {
            let prepared =
                self.stopping.run_until_cancelled(prepare).await.ok_or_else(|| self.stopped.clone())?;
            prepared.or_else(|cause| self.memory.check().and(Err(cause)))?.take_turns().await
        };
        let Err(cause) = serve.await;
        self.family.kill();
        cause
    }
}

impl<'a> Workbench<'a> {
    pub async fn prepare(
        host: &'a Host,
        cli: Cli,
        surroundings: Surroundings,
        assignment: &Assignment,
        checkout: anyhow::Result<Checkout>,
    ) -> Result<Self, Cause> {
        let checkout = checkout.map_err(|error| Cause::new("CloneFailed", format!("{error:#}")))?;
        let (base, checkpoint) = tokio::join!(
            async { if checkout.began_at_base { host.api.check_base().await } else { Ok(()) } },
            async { if host.is_passing { Some(host.api.load_checkpoint().await) } else { None } },
        );
        base?;
        let mut bench = Self {
            host,
            checkout,
            agent: Agent::new(cli, surroundings.clone(), assignment),
            job: Job::of(assignment, &surroundings),
            tools: host.family.clone(),
            timeout_seconds: assignment.settings.dispatch_timeout_seconds,
            opening: Vec::new(),
            unsaved: None,
            holds_work: false,
        };
        if let Some(checkpoint) = checkpoint {
            let unreadable = |error| {
                Cause::new(
                    "CheckpointUnreadable",
                    format!("the session's checkpoint cannot be restored: {error:#}"),
                )
            };
            bench.restore(&checkpoint?).await.map_err(unreadable)?;
        }
        if let Some(script) = &assignment.setup {
            let seconds = assignment.settings.setup_timeout_seconds;
            bench.opening.extend(setup::run(&host.api, &surroundings, script, seconds).await?);
            bench.tools = host.family.newcomers();
        }
        if host.is_passing && bench.job.is_none() {
            bench.agent.start_ahead().await;
        }
        Ok(bench)
    }

    async fn take_turns(mut self) -> Result<Infallible, Cause> {
        let Host { api, stopping, stopped, .. } = self.host;
        tracing::info!("ready");
        loop {
            // A claim that is dropped halfway is given again.
            tokio::select! {
                biased;
                () = stopping.cancelled() => {
                    self.save_again().await?;
                    return Err(stopped.clone());
                }
                turn = api.next_turn() => self.run(&turn?).await?,
                () = sleep(SAVE_AGAIN_AFTER), if self.unsaved.is_some() => self.save_again().await?,
            }
            if !self.checkout.is_there() {
                return Err(Cause::new(
                    "CheckoutLost",
                    "the checkout was removed; the next dispatch gets a new one",
                ));
            }
        }
    }

    /// Saves work to the forge, trying again after each of the pauses.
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
        self.unsaved = saved.is_err().then_some(dispatch);
        saved
    }

    async fn save_again(&mut self) -> Result<(), Cause> {
        let Some(dispatch) = self.unsaved else { return Ok(()) };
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
