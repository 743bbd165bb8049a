//! A job: the agent's tries at passing the check, and then the delivery of its work.

use std::time::Duration;

use hangar_domain::brief::{Brief, title};
use hangar_domain::companion::{Assignment, ConsoleEvent, Ending, Finish, JobOrder, Turn};
use hangar_domain::outcome::{Cause, Usage};
use hangar_domain::scrub::scrub;
use hangar_domain::text::{tail, truncate};
use tokio::time::{sleep, timeout};
use url::Url;

use crate::checkout::{Courier, Undelivered};
use crate::checkpoint::{Checkpoint, ROOM};
use crate::console::Console;
use crate::processes::{Log, QUOTED_BYTES, Surroundings};
use crate::script::{as_call, execute, printed};
use crate::session::{LAST_SAVE_TIMEOUT, SAVE_PAUSES, SAVE_TIMEOUT, Workbench};
use crate::turn::Stopped;

pub struct Job {
    order: JobOrder,
    surroundings: Surroundings,
    site: Option<Url>,
}

/// It outlasts a stop.
#[derive(Default)]
struct Progress {
    reply: Option<String>,
    usage: Option<Usage>,
    /// The files as `setup` left them.
    before: Option<String>,
    /// What the agent has changed, unless it is at work now.
    tree: Option<String>,
}

fn broken(error: anyhow::Error) -> Cause {
    Cause::new("CheckoutLost", format!("the job's files cannot be read: {error:#}"))
}

impl Job {
    pub fn of(assignment: &Assignment, surroundings: &Surroundings) -> Option<Self> {
        Some(Self {
            order: assignment.job.clone()?,
            surroundings: surroundings.clone(),
            site: assignment.settings.public_url.clone(),
        })
    }

    fn commit_message(&self, turn: &Turn) -> String {
        let subject = if self.order.is_private {
            "Changes from a Hangar job".into()
        } else {
            title(&scrub(&self.order.request))
        };
        let link = self.site.as_ref().and_then(|site| site.join(&format!("/jobs/{}", turn.id)).ok());
        format!(
            "{subject}\n\n{}Hangar-Dispatch: {}",
            link.map(|link| format!("{link}\n\n")).unwrap_or_default(),
            turn.id
        )
    }
}

impl Workbench<'_> {
    pub async fn do_job(&mut self, job: &Job, turn: &Turn, console: &Console) -> Result<Finish, Cause> {
        let mut progress = Progress::default();
        let tried = self
            .host
            .unless_stopped(
                self.timeout_seconds,
                console,
                self.try_until_checked(job, turn, console, &mut progress),
            )
            .await;
        self.end_all_processes().await;
        let tried = match tried {
            Ok(words) => Ok(words
                + &timeout(LAST_SAVE_TIMEOUT, self.checkout.left_out())
                    .await
                    .ok()
                    .flatten()
                    .map(|paths| format!("; {paths}"))
                    .unwrap_or_default()),
            stopped => stopped,
        };
        if progress.tree.is_none()
            && tried.is_err()
            && let Some(before) = &progress.before
        {
            let read = async { self.checkout.work_between(before, &self.checkout.files().await?).await };
            progress.tree = timeout(LAST_SAVE_TIMEOUT, read).await.ok().and_then(Result::ok).flatten();
        }
        let Progress { reply, usage, tree, .. } = progress;
        let (mut commit, mut changes) = (None, None);
        let ending = match &tree {
            Some(tree) => self.deliver(job, turn, tree, tried, &mut commit).await,
            None => tried.map(|words| Cause::new("NoChanges", words)),
        };
        if let Some(commit) = &commit {
            changes = self.review(self.checkout.settle_on(commit), console).await;
            if ending.is_err() {
                self.keep_undelivered(turn, commit, console).await?;
            }
        }
        let (commit, check) = (commit.filter(|_| ending.is_ok()), job.order.check.clone());
        let (phase, cause) = ending.map_or_else(|stopped| stopped, |cause| (Ending::Succeeded, cause));
        Ok(Finish { phase, cause, reply, commit, usage, changes, check })
    }

    /// Gives how it went, in words.
    async fn try_until_checked(
        &mut self,
        job: &Job,
        turn: &Turn,
        console: &Console,
        progress: &mut Progress,
    ) -> Result<String, Cause> {
        let before = progress.before.insert(self.checkout.files().await.map_err(broken)?).clone();
        let (mut brief, mut attempt, tries) = (turn.brief.clone(), 0, job.order.tries);
        loop {
            (attempt, progress.tree) = (attempt + 1, None);
            let answer = self
                .agent
                .ask(&brief, console)
                .await
                .map_err(|error| Cause::new("AgentExited", format!("{error:#}")))?;
            progress.usage.get_or_insert_default().add(&answer.usage);
            if answer.is_error {
                return Err(Cause::new("AgentError", truncate(&answer.reply, 1024)));
            }
            let earlier = progress
                .reply
                .take()
                .map(|earlier| format!("{earlier}\n\nAfter the check failed:\n\n"))
                .unwrap_or_default();
            progress.reply =
                Some(truncate(&(earlier + &answer.reply), hangar_domain::companion::MAX_REPLY_BYTES));

            let files = self.checkout.files().await.map_err(broken)?;
            progress.tree = self.checkout.work_between(&before, &files).await.map_err(broken)?;
            let script = match (&progress.tree, &job.order.check) {
                (None, _) => return Ok("the agent changed nothing, so nothing was pushed".into()),
                (_, None) => return Ok("the Repository has no check".into()),
                (_, Some(script)) => script,
            };
            let Some(output) =
                check(job, script, attempt, console).await.map_err(|error| broken(error.into()))?
            else {
                return Ok(format!("the check passed on try {attempt} of {tries}"));
            };
            if attempt >= tries {
                let message = format!(
                    "the check still failed on try {attempt} of {tries}, so nothing was pushed: {}",
                    tail(output.trim(), QUOTED_BYTES)
                );
                return Err(Cause::new("CheckFailed", message));
            }
            // Otherwise the next check could pass on files that are not delivered.
            self.checkout.put_back(&files).await.map_err(broken)?;
            let request = format!(
                "The check failed on try {attempt} of {tries}. Mend the cause, and do not weaken the check.\n\nIt runs:\n{}\n\nIts output ended:\n{output}",
                truncate(script, 4096)
            );
            brief = Brief::from("Hangar", &request)?.text;
        }
    }

    /// Sets `commit` once there is one, whether or not it may be pushed.
    async fn deliver(
        &mut self,
        job: &Job,
        turn: &Turn,
        tree: &str,
        tried: Result<String, Stopped>,
        commit: &mut Option<String>,
    ) -> Result<Cause, Stopped> {
        let is_wanted = tried.is_ok();
        let attempts = async {
            let mut pauses = SAVE_PAUSES.into_iter();
            loop {
                match (self.try_to_deliver(job, turn, tree, is_wanted, commit).await, pauses.next()) {
                    (Ok(()), _) => return Ok(()),
                    (Err(Undelivered::ForGood(cause)), _) => return Err(cause),
                    (Err(Undelivered::ForNow(error)), None) => {
                        return Err(Cause::new("PushFailed", format!("{error:#}")));
                    }
                    (Err(_), Some(pause)) => sleep(Duration::from_secs(pause)).await,
                }
            }
        };
        let delivered = timeout(SAVE_TIMEOUT, attempts)
            .await
            .unwrap_or_else(|_| Err(Cause::new("PushFailed", "git took too long")));
        self.end_all_processes().await;
        let words = tried?;
        match delivered {
            Ok(()) => Ok(Cause::new("Succeeded", format!("{words}; pushed {}", self.checkout.branch))),
            Err(cause) if cause.reason == "Cancelled" => Err((Ending::Cancelled, cause)),
            Err(cause) => Err((
                Ending::Failed,
                Cause::new(&cause.reason, format!("{words}, but the work was not pushed: {cause}")),
            )),
        }
    }

    async fn try_to_deliver(
        &mut self,
        job: &Job,
        turn: &Turn,
        tree: &str,
        is_wanted: bool,
        commit: &mut Option<String>,
    ) -> Result<(), Undelivered> {
        self.checkout.fetch_base().await;
        let head = self.checkout.head().await;
        // Git in the checkout runs whatever the agent has told it to, so this comes last.
        self.end_all_processes().await;
        let courier = Courier::new(&self.checkout, tree).await?;
        let commit = match commit {
            Some(commit) => commit,
            None => {
                let merged = courier
                    .merged_base(head.as_deref())
                    .await
                    .or_else(|error| if is_wanted { Err(error) } else { Ok(None) })?;
                commit.insert(
                    courier.commit(tree, merged, &job.commit_message(turn), turn.asker.as_ref()).await?,
                )
            }
        };
        if is_wanted { courier.push(&self.host.api, turn.id, commit).await } else { Ok(()) }
    }

    async fn end_all_processes(&mut self) {
        self.host.family.kill();
        self.agent.kill().await;
        self.checkout.clear_locks();
    }

    /// For a session that continues the job.
    async fn keep_undelivered(&self, turn: &Turn, commit: &str, console: &Console) -> Result<(), Cause> {
        match timeout(LAST_SAVE_TIMEOUT, self.checkout.bundle_of(vec![commit.into()], ROOM))
            .await
            .map_err(Into::into)
            .flatten()
        {
            Ok(bundle) => {
                let checkpoint =
                    Checkpoint { transcript: None, bundle: bundle.map(|bundle| (turn.id, bundle)) };
                self.host.api.save_checkpoint(checkpoint.encode().into()).await?;
            }
            Err(error) => {
                console
                    .note(format!(
                        "a session that continues this job will not have its work, since {error:#}"
                    ))
                    .await
            }
        }
        Ok(())
    }
}

/// Gives its output if it fails.
async fn check(job: &Job, script: &str, attempt: u8, console: &Console) -> std::io::Result<Option<String>> {
    let (id, log) = (format!("check-{attempt}"), Log::create()?);
    console.show(as_call(&id, "Check", script)).await;
    let status = execute(&job.surroundings, script, &log).await?;
    let output =
        if status.success() { printed(&log) } else { format!("{}\n({status})", printed(&log).trim_end()) };
    console.show(ConsoleEvent::ToolResult { id, output: output.clone(), is_error: !status.success() }).await;
    Ok((!status.success()).then_some(output))
}
