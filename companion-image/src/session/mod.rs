//! Serves one session, in a sandbox or on a person's own machine: runs `setup`, and then one turn after another.

mod checkpoints;
mod head_start;
mod host;
mod job;
mod plan;
mod report;
mod resume;
mod save;
mod set_up;
mod state;
mod turn;

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use checkpoints::Checkpoints;
use hangar_domain::companion::{Assignment, Turn};
use hangar_domain::outcome::Cause;
use hangar_domain::project_file::ProjectFile;
use hangar_domain::reason::Reason;
pub use host::Host;
use job::Job;
use state::SessionState;
use tokio::time::{Instant, sleep};

use crate::agent::{self, Cli};
use crate::api::console::Console;
use crate::checkout::Checkout;
use crate::environment::Environment;
use crate::files::Files;
use crate::process::ProcessEnv;

const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(30);
const AFTER_A_BUG: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(10)).with_max_times(12);

/// A session that is ready for its turns.
pub struct SessionRunner<'a> {
    state: SessionState<'a>,
    /// The job to run, if this is a job's sandbox. It is taken when the job's only turn begins.
    job: Option<Job>,
}

/// Prepares the session and runs its turns until it ends. Then kills all of its processes, and returns why it ended.
pub async fn serve<'a>(
    host: &'a Host,
    prepare: impl Future<Output = Result<SessionRunner<'a>, Cause>>,
) -> Cause {
    let cause = match host.stopping.run_until_cancelled(prepare).await {
        None => host.stop_cause.clone(),
        Some(Err(cause)) => host.memory.check().err().unwrap_or(cause),
        Some(Ok(mut runner)) => {
            let Err(cause) = runner.take_turns().await;
            cause
        }
    };
    host.processes.kill();
    cause
}

fn missing_submodules_notice(checkout: &Checkout) -> Option<String> {
    let paths =
        Vec::from_iter(checkout.missing_submodules.iter().map(|path| path.to_string_lossy())).join(", ");
    (!paths.is_empty()).then(|| {
        format!("these submodules could not be checked out in full: {paths:.500}; a sandbox can fetch only the Repositories in its Repository's alsoRead")
    })
}

impl<'a> SessionRunner<'a> {
    pub async fn prepare(
        host: &'a Host,
        cli: Cli,
        mut process_env: ProcessEnv,
        assignment: &Assignment,
        checkout: anyhow::Result<Checkout>,
    ) -> Result<Self, Cause> {
        let checkout = checkout.map_err(|error| Cause::new(Reason::CloneFailed, format!("{error:#}")))?;
        // On a person's own machine, only its owner can let a repository's own scripts run.
        let read_project_file = async {
            match &assignment.default_branch {
                Some(branch) if cli.is_sandbox() || cli.all_project_settings => {
                    checkout.project_file(branch).await
                }
                _ => Ok(ProjectFile::default()),
            }
        };
        let (base, checkpoint, file) = tokio::join!(
            async { if checkout.began_at_base { host.api.check_base().await } else { Ok(()) } },
            async { if host.is_ephemeral { Some(host.api.load_checkpoint().await) } else { None } },
            read_project_file,
        );
        base?;
        let environment = Environment::new(assignment, file?);
        let files = Files::new(&host.api, &process_env);
        let agent = agent::open(cli, process_env.clone(), assignment, files.clone());
        let mut state = SessionState {
            checkpoints: Checkpoints::new(host, assignment.job.is_none().then(|| agent.conversation())),
            host,
            checkout,
            agent,
            is_agent_prestarted: false,
            files,
            agent_processes: host.processes.clone(),
            turn_processes: host.processes.clone(),
            timeout_seconds: assignment.settings.dispatch_timeout_seconds,
            deadline: Instant::now(),
            outage_limit: assignment.settings.outage_timeout(),
            pending_events: Vec::new(),
            unpushed_turn: None,
            last_notices: Vec::new(),
            diff_commit: assignment.diff_commit.clone().into(),
        };
        let mut notices = Vec::from_iter(missing_submodules_notice(&state.checkout));
        if let Some(merged) = &assignment.merged {
            state.checkout.fetch_merged(merged).await;
        }
        if let Some(checkpoint) = checkpoint {
            let unreadable = |error| {
                Cause::new(
                    Reason::CheckpointUnreadable,
                    format!("the session's checkpoint cannot be restored: {error:#}"),
                )
            };
            notices.extend(state.restore(&checkpoint?).await.map_err(unreadable)?);
        }
        if let Some(merged) = &assignment.merged {
            let stuck = |error| {
                Cause::new(
                    Reason::CloneFailed,
                    format!("the checkout cannot leave its merged branch: {error:#}"),
                )
            };
            notices.extend(state.checkout.leave_merged_work(merged).await.map_err(stuck)?);
        }
        let agents_changes = match state.checkout.is_fresh {
            true => Ok(HashSet::new()),
            false => state.checkout.uncommitted_paths().await,
        };
        // The checkout keeps the environment that it has, so the repository has no say in which git Hangar runs.
        process_env = process_env.with(environment.variables.iter().map(|(name, value)| (&**name, &**value)));
        let builder =
            state.set_up(assignment, &environment, agents_changes.as_ref().ok(), &mut process_env).await?;
        state.agent.use_environment(process_env.clone());
        let is_untouched =
            state.checkout.is_fresh && environment.setup.is_none() && environment.start.is_none();
        let job = Job::of(assignment, environment, process_env, builder);
        if job.as_ref().is_some_and(Job::is_agentless) {
            return Ok(Self { state, job });
        }
        if host.is_ephemeral && job.is_none() {
            state.agent.prestart().await;
            state.is_agent_prestarted = true;
            if is_untouched && let Err(error) = state.checkout.backdate_files().await {
                tracing::debug!("the files keep their times: {error:#}");
            }
        }
        // Without a baseline, more is committed than the agent changed, but nothing is lost.
        if let Err(error) = async { state.checkout.set_baseline(&agents_changes?).await }.await {
            tracing::warn!("cannot tell what setup has changed: {error:#}");
        }
        // A session's turn does this itself, but a save of restored work can come before any turn.
        if job.is_some() || !state.checkout.is_fresh {
            state.checkout.begin_turn().await;
        }
        for notice in notices {
            host.api.notify(&notice).await;
        }
        Ok(Self { state, job })
    }

    async fn take_turns(&mut self) -> Result<Infallible, Cause> {
        let Host { api, stopping, stop_cause, .. } = self.state.host;
        let mut commands = self.state.agent.commands();
        if !commands.borrow().is_empty() {
            commands.mark_changed();
        }
        tracing::info!("ready");
        loop {
            // Cancelling `next_turn` halfway is safe, since the server returns the same turn to the next claim.
            tokio::select! {
                biased;
                () = stopping.cancelled() => {
                    self.state.save_again().await?;
                    return Err(stop_cause.clone());
                }
                turn = self.despite_bugs(async || api.next_turn().await) => self.run(&turn?).await?,
                Ok(()) = commands.changed() => {
                    let listed = commands.borrow_and_update().clone();
                    stopping.run_until_cancelled(api.list_commands(&listed)).await;
                }
                () = sleep(SAVE_AGAIN_AFTER), if self.state.unpushed_turn.is_some() => self.state.save_again().await?,
            }
            if !self.state.checkout.exists() {
                let message = "the checkout was removed; the next dispatch gets a new one";
                return Err(Cause::new(Reason::CheckoutLost, message));
            }
        }
    }

    /// Runs a turn or a job, streams its console, and reports its result.
    async fn run(&mut self, turn: &Turn) -> Result<(), Cause> {
        let api = &self.state.host.api;
        tracing::info!(dispatch = %turn.id, asker = turn.asker.as_ref().map(|email| email.as_str()), "turn started");
        self.state.deadline = Instant::now() + Duration::from_secs(self.state.timeout_seconds);
        let (console, sending) = Console::open(api, turn.id);
        let work = async {
            let console = console;
            for event in std::mem::take(&mut self.state.pending_events) {
                console.show(event).await;
            }
            match self.job.take() {
                Some(job) if job.is_agentless() => Ok(self.state.run_agentless(&job, &console).await),
                Some(job) => Ok(self.state.run_job(&job, turn, &console).await),
                None if turn.options.is_plan() => self.state.run_plan(turn, &console).await,
                None => self.state.run_turn(turn, &console).await,
            }
        };
        let (report, ()) = tokio::join!(work, sending);
        let reported = async {
            let report = report?;
            tracing::info!(dispatch = %turn.id, reason = report.cause.reason, "turn ended");
            self.despite_bugs(async || api.finish(turn.id, &report).await).await
        };
        let reported = reported.await;
        if reported.as_ref().is_err_and(|cause| cause.reason() == Reason::Revoked) {
            self.state.host.processes.kill();
            self.state.checkpoints.save_final(&self.state.checkout, turn.id).await;
        }
        // This is done now and not when the next turn starts, so that it does not delay that turn.
        self.state.turn_processes = self.state.host.processes.excluding_running_but(self.state.agent.pid());
        reported
    }

    /// Repeats a call while the server answers that it has a bug, since another replica or a rollback may help. It
    /// gives up after two minutes, unless ending the sandbox would lose work.
    async fn despite_bugs<T>(&self, call: impl AsyncFn() -> Result<T, Cause>) -> Result<T, Cause> {
        let retries =
            if self.state.checkpoints.holds_work() { AFTER_A_BUG.without_max_times() } else { AFTER_A_BUG };
        let is_bug = |cause: &Cause| cause.reason() == Reason::InternalError;
        (|| call())
            .retry(retries)
            .when(|cause| is_bug(cause) && !self.state.host.stopping.is_cancelled())
            .await
    }
}
