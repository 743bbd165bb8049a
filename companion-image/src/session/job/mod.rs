//! Runs a job: the agent works until the Repository's check passes, and then its work is committed and pushed.

mod agentless;
mod delivery;

use delivery::Work;
use hangar_domain::brief::{Brief, title};
use hangar_domain::companion::{Assignment, ConsoleEvent, Ending, Finish, JobOrder, Turn, Unpushed};
use hangar_domain::outcome::{Cause, Usage};
use hangar_domain::reason::Reason;
use hangar_domain::scrub::scrub;
use hangar_domain::text::{keep_ends, tail, truncate};
use tokio::time::timeout;
use url::Url;

use super::state::{LAST_SAVE_TIMEOUT, REVIEW_TIMEOUT, SessionState};
use crate::agent::Request;
use crate::api::console::Console;
use crate::cache::Builder;
use crate::checkout::left_out::{self, Why};
use crate::environment::{Environment, Script};
use crate::process::script::{execute, output_tail, tool_call_event};
use crate::process::{Log, ProcessEnv, QUOTED_BYTES};

pub struct Job {
    order: JobOrder,
    process_env: ProcessEnv,
    public_url: Option<Url>,
    scripts: Vec<Script>,
    builder: Option<Builder>,
}

/// Partial results, kept after a cancel or a timeout.
#[derive(Default)]
struct Progress {
    reply: Option<String>,
    usage: Option<Usage>,
    /// The git tree of the files as `setup` left them.
    baseline: Option<String>,
    /// The git tree to deliver: the branch plus the agent's changes. `None` while the agent is working, or if it
    /// changed nothing.
    tree: Option<String>,
    /// The git tree of the files as they were before the last check.
    checked_files: Option<String>,
}

fn checkout_lost(error: anyhow::Error) -> Cause {
    Cause::new(Reason::CheckoutLost, format!("the job's files cannot be read: {error:#}"))
}

impl Job {
    pub fn of(
        assignment: &Assignment,
        environment: Environment,
        process_env: ProcessEnv,
        builder: Option<Builder>,
    ) -> Option<Self> {
        Some(Self {
            order: JobOrder { check: environment.check, ..assignment.job.clone()? },
            process_env,
            scripts: environment.setup.into_iter().chain(environment.start).collect(),
            builder,
            public_url: assignment.settings.public_url.clone(),
        })
    }

    fn commit_message(&self, turn: &Turn) -> String {
        let subject = if self.order.is_private {
            "Changes from a Hangar job".into()
        } else {
            title(&scrub(&self.order.request))
        };
        let link = self
            .public_url
            .as_ref()
            .and_then(|public_url| public_url.join(&format!("/jobs/{}", turn.id)).ok());
        format!(
            "{subject}\n\n{}Hangar-Dispatch: {}",
            link.map(|link| format!("{link}\n\n")).unwrap_or_default(),
            turn.id
        )
    }
}

impl SessionState<'_> {
    pub async fn run_job(&mut self, job: &Job, turn: &Turn, console: &Console) -> Finish {
        let mut progress = Progress::default();
        let outcome = self
            .host
            .run_until_stopped(
                self.timeout_seconds,
                console,
                self.work_until_unsteered(job, turn, console, &mut progress),
            )
            .await;
        self.end_all_processes().await;
        let outcome = match outcome {
            Ok(summary) => {
                let vetted =
                    timeout(LAST_SAVE_TIMEOUT, self.vet(progress.tree.as_deref(), summary.clone())).await;
                vetted.unwrap_or(Ok(summary)).map_err(|cause| (Ending::Failed, cause))
            }
            stopped => stopped,
        };
        if progress.tree.is_none()
            && outcome.is_err()
            && let Some(baseline) = &progress.baseline
        {
            let read =
                async { self.checkout.tree_with_changes(baseline, &self.checkout.write_tree().await?).await };
            progress.tree = timeout(LAST_SAVE_TIMEOUT, read).await.ok().and_then(Result::ok).flatten();
        }
        let Progress { reply, usage, mut tree, checked_files, .. } = progress;
        // A session that continues the job would push its commit, so work with a secret is kept as uncommitted files.
        if let Some(failed) = tree.as_ref().filter(|_| outcome.is_err())
            && !self.checkout.known_secrets_in(failed).await.is_empty()
        {
            tree = None;
        }
        let (mut commit, mut changes) = (None, None);
        let ending = match &tree {
            Some(tree) => {
                self.deliver(job, turn, Work { tree, checked_files }, outcome, &mut commit, console).await
            }
            None => outcome.map(|summary| Cause::new(Reason::NoChanges, summary)),
        };
        if let Some(commit) = &commit {
            if let Ok(start) = self.checkout.move_branch_to(commit).await {
                self.show_diff(&start, console).await;
            }
            changes =
                timeout(REVIEW_TIMEOUT, self.checkout.changes_of(commit)).await.ok().and_then(Result::ok);
        }
        self.checkpoint_undelivered(turn, commit.as_deref(), ending.is_ok(), console).await;
        let unpushed =
            changes.take_if(|_| ending.is_err()).map(|changes| Unpushed { changes, ..Unpushed::default() });
        let (commit, check) = (commit.filter(|_| ending.is_ok()), job.order.check.clone());
        let (phase, cause) = ending.map_or_else(|stopped| stopped, |cause| (Ending::Succeeded, cause));
        self.store_diff(commit.as_deref().or(self.checkout.start().filter(|_| !self.checkout.began_at_base)))
            .await;
        if let Some(notice) = self.hand_back_files(turn.id).await {
            self.host.api.notify(&notice).await;
        }
        Finish {
            phase,
            cause,
            reply,
            commit,
            start_commit: None,
            usage,
            changes,
            check,
            unpushed,
            notices: Vec::new(),
        }
    }

    /// Fails a job whose files are not the work that the agent meant to deliver. Otherwise returns `summary`, with a
    /// list of whatever the tree lacks.
    async fn vet(&self, tree: Option<&str>, summary: String) -> Result<String, Cause> {
        let undelivered =
            |why: String| Cause::new(Reason::NotOnBranch, format!("nothing was pushed, because {why}"));
        let left_out = self.checkout.left_out_of_tree(tree).await.map_err(checkout_lost)?;
        let omissions = left_out::describe(&left_out, false);
        let elsewhere = self.checkout.commits_elsewhere().await.map_err(checkout_lost)?;
        if let Some(tree) = tree {
            let start = self.checkout.start_or_empty_tree().await.map_err(checkout_lost)?;
            if self.checkout.has_conflict_markers().await {
                return Err(undelivered(
                    "a merge or rebase is unfinished; continue the job as a session to finish it".into(),
                ));
            } else if let Some(path) =
                self.checkout.unpublished_gitlink(&start, tree).await.map_err(checkout_lost)?
            {
                return Err(undelivered(format!(
                    "the work points {} at a commit that is on no forge",
                    path.display()
                )));
            }
        } else if elsewhere.is_some() {
            let why =
                "the agent left its commits on another branch; continue the job as a session to get them";
            return Err(undelivered(why.into()));
        } else if left_out.iter().any(|file| file.why != Why::BuildOutput) {
            return Err(undelivered(format!(
                "all of the agent's changes were {}",
                omissions.unwrap_or_default()
            )));
        }
        let elsewhere = elsewhere.map(|tip| {
            format!("NOT delivered: the commits up to {tip:.8}, which the agent left on another branch")
        });
        Ok(Vec::from_iter([summary].into_iter().chain(omissions).chain(elsewhere)).join("; "))
    }

    /// Does the job, and goes on for as long as its person steers it after the agent has stopped, as during the check.
    async fn work_until_unsteered(
        &mut self,
        job: &Job,
        turn: &Turn,
        console: &Console,
        progress: &mut Progress,
    ) -> Result<String, Cause> {
        let baseline =
            progress.baseline.insert(self.checkout.write_tree().await.map_err(checkout_lost)?).clone();
        let mut request = Request::from(turn);
        loop {
            let summary = self.try_until_checked(job, turn, request, &baseline, console, progress).await?;
            let Some(item) = console.inbox.take().await else { return Ok(summary) };
            if let Some(files) = progress.checked_files.take() {
                self.checkout.restore_tree(&files).await.map_err(checkout_lost)?;
            }
            request = item.into();
        }
    }

    /// Runs the agent and then the check, until the check passes or the tries run out. Returns a summary for people to
    /// read.
    async fn try_until_checked(
        &mut self,
        job: &Job,
        turn: &Turn,
        mut next: Request,
        baseline: &str,
        console: &Console,
        progress: &mut Progress,
    ) -> Result<String, Cause> {
        let (mut attempt, tries) = (0, job.order.tries);
        let (mut was_told, mut follow_up) = (false, "After it was steered");
        loop {
            (attempt, progress.tree) = (attempt + 1, None);
            let answer = self.ask(&next, turn, console).await?;
            progress.usage.get_or_insert_default().add(&answer.usage);
            if answer.is_error {
                return Err(Cause::new(Reason::AgentError, truncate(&answer.reply, 1024)));
            }
            let earlier = progress
                .reply
                .take()
                .map(|earlier| format!("{earlier}\n\n{follow_up}:\n\n"))
                .unwrap_or_default();
            progress.reply =
                Some(truncate(&(earlier + &answer.reply), hangar_domain::companion::MAX_REPLY_BYTES));

            let files = self.checkout.write_tree().await.map_err(checkout_lost)?;
            progress.tree = self.checkout.tree_with_changes(baseline, &files).await.map_err(checkout_lost)?;
            if let Some(tree) = &progress.tree
                && let Some(obstacle) = self.obstacle(tree, was_told).await?
            {
                let request = format!("Your work cannot be pushed, because {obstacle}.");
                console.note(format!("told the agent: {request}")).await;
                (was_told, follow_up, attempt) = (true, "After its work was refused", attempt - 1);
                next = Brief::from("Hangar", &request)?.text.into();
                continue;
            }
            let script = match (&progress.tree, &job.order.check) {
                (None, _) => return Ok("the agent changed nothing, so nothing was pushed".into()),
                (_, None) => return Ok("the Repository has no check".into()),
                (_, Some(script)) => script,
            };
            progress.checked_files = Some(files.clone());
            let Some(output) =
                self.run_check(job, &format!("check-{attempt}"), script, &files, console).await?
            else {
                return Ok(format!("the check passed on try {attempt} of {tries}"));
            };
            if attempt >= tries {
                let message = format!(
                    "the check still failed on try {attempt} of {tries}, so nothing was pushed: {}",
                    tail(output.trim(), QUOTED_BYTES)
                );
                return Err(Cause::new(Reason::CheckFailed, message));
            }
            // Undo whatever the check wrote. Otherwise the next check could pass thanks to files that are not
            // delivered.
            self.checkout.restore_tree(&files).await.map_err(checkout_lost)?;
            let request = format!(
                "The check failed on try {attempt} of {tries}. Mend the cause, and do not weaken the check.\n\nIt runs:\n{}\n\nIts output ended:\n{output}",
                keep_ends(script, 4096)
            );
            (next, follow_up) = (Brief::from("Hangar", &request)?.text.into(), "After the check failed");
        }
    }

    /// Says why the gateway would refuse `tree`, and what to do about it. The agent gets one chance to mend that.
    async fn obstacle(&self, tree: &str, was_told: bool) -> Result<Option<String>, Cause> {
        let protected =
            self.checkout.protected_files_changed_by(tree).await.map_err(checkout_lost)?.join(", ");
        let protected = (!protected.is_empty())
            .then(|| format!("it changes {protected:.1000}, which the Repository's protectedPaths forbids"));
        let leaking = self.checkout.known_secrets_in(tree).await.join(", ");
        let leaking = (!leaking.is_empty())
            .then(|| format!("it puts the value of one of the sandbox's secrets in {leaking:.1000}"));
        if was_told {
            let lasting = [(Reason::ProtectedPath, protected), (Reason::NotOnBranch, leaking)];
            return lasting
                .into_iter()
                .find_map(|(reason, why)| Some((reason, why?)))
                .map_or(Ok(None), |(reason, why)| {
                    Err(Cause::new(reason, format!("nothing was pushed, because {why}")))
                });
        }
        let secrets = self.checkout.secrets_added_by(tree).await.map_err(checkout_lost)?.join(", ");
        let obstacles = [
            (!secrets.is_empty())
                .then(|| format!("{secrets:.1000}. Take each secret out, or generate it when it is needed")),
            leaking.map(|why| format!("{why}. Read it from its variable instead")),
            protected.map(|why| {
                format!("{why}. Undo that change, and say in your reply what a person must change there")
            }),
        ];
        Ok(obstacles.into_iter().flatten().reduce(|first, second| format!("{first}. Also, {second}")))
    }

    /// Runs the check on `files`, and once more if it fails during an outage. Returns its output if it fails.
    async fn run_check(
        &self,
        job: &Job,
        id: &str,
        script: &str,
        files: &str,
        console: &Console,
    ) -> Result<Option<String>, Cause> {
        let started = std::time::Instant::now();
        let failure = run_script(job, "Check", id, script, console).await?;
        if failure.is_none() || !self.host.api.had_outage_since(started).await {
            return Ok(failure);
        }
        console.note("the check failed during an outage, so it runs again").await;
        self.checkout.restore_tree(files).await.map_err(checkout_lost)?;
        run_script(job, "Check", &format!("{id}-again"), script, console).await
    }
}

/// Runs one of the Repository's scripts, and shows it in the console as a call of the tool `name`. Returns its output
/// if it fails, and `None` if it passes.
async fn run_script(
    job: &Job,
    name: &str,
    id: &str,
    script: &str,
    console: &Console,
) -> Result<Option<String>, Cause> {
    let unstarted = |error: std::io::Error| checkout_lost(error.into());
    let (id, log) = (id.to_owned(), Log::create().map_err(unstarted)?);
    console.show(tool_call_event(&id, name, script)).await;
    let status = execute(&job.process_env, script, &log).await.map_err(unstarted)?;
    let output = if status.success() {
        output_tail(&log)
    } else {
        format!("{}\n({status})", output_tail(&log).trim_end())
    };
    console.show(ConsoleEvent::ToolResult { id, output: output.clone(), is_error: !status.success() }).await;
    Ok((!status.success()).then_some(output))
}
