//! The companion on a developer's own machine, which serves every session that names it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use hangar_domain::companion::Hello;
use hangar_domain::ids::{ProcessId, SessionId};
use hangar_domain::outcome::Cause;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::api::Api;
use crate::checkout::worktree::{self, OwnClone};
use crate::claude::Cli;
use crate::family::{Family, MARK};
use crate::processes::Surroundings;
use crate::session::{Host, Workbench};
use crate::{Config, memory};

const WARNING: &str = "WARNING: Claude Code runs here with its permissions bypassed, and no sandbox protects \
    this machine. Whoever may dispatch to this companion can run any command as you, with your files and credentials.";
const PLACE: &str = "You are on a developer's own machine, in a worktree of their clone, with their credentials. \
    Change nothing outside this folder, and leave the clone's other branches and its stash alone.";

const FETCH_TIMEOUT: Duration = Duration::from_secs(600);
/// As long as a pod gets. The server may be out of reach.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

struct Machine {
    name: String,
    clones: Vec<OwnClone>,
    /// Holds one worktree for each session, named by its id.
    workspace: PathBuf,
    stopping: CancellationToken,
}

pub async fn run(config: Config, stopping: CancellationToken) -> anyhow::Result<()> {
    eprintln!("{WARNING}");
    anyhow::ensure!(
        !rustix::process::geteuid().is_root(),
        "Claude Code does not bypass permissions for root; run this as yourself"
    );
    let programs = ["bash", "git", "claude"].map(Path::new);
    Surroundings::inherited("/".into()).check_programs(&programs).await.map_err(anyhow::Error::msg)?;
    let clones =
        futures::future::try_join_all(config.checkouts.iter().map(|folder| OwnClone::find(folder))).await?;
    if config.url.scheme() != "https" {
        eprintln!(
            "WARNING: {} is not HTTPS, so whoever is on the network in between can do the same.",
            config.url
        );
    }
    let (api, hello) = (
        Api::new(reqwest::Client::builder(), &config.url, &config.token)?,
        Hello { process: ProcessId::random() },
    );
    let welcome = api.hello(hello).await.with_context(|| format!("cannot join Hangar at {}", config.url))?;
    let people = [vec![welcome.owner], welcome.allowed].concat().join(", ");
    eprintln!("The companion {} is waiting for work from {people}. Ctrl-C stops it.", welcome.name);

    let workspace =
        config.workspace.unwrap_or(config.home.join(".local/state/hangar")).join(welcome.id.to_string());
    std::fs::create_dir_all(&workspace).with_context(|| format!("cannot make {}", workspace.display()))?;
    let machine =
        Rc::new(Machine { name: welcome.name, clones, workspace: workspace.canonicalize()?, stopping });
    let mut tasks = HashMap::new();
    let refusal = machine.stopping.run_until_cancelled(follow(&machine, &api, hello, &mut tasks)).await;
    machine.stopping.cancel();
    tracing::info!("stopping, and saving the work in hand");
    let stopped = timeout(STOP_TIMEOUT, futures::future::join_all(tasks.into_values())).await;
    stopped.context("the server did not answer; the work in hand stays in its worktree")?;
    refusal.map_or(Ok(()), |cause| Err(cause.into()))
}

/// Ends only if the server turns this companion away.
async fn follow(
    machine: &Rc<Machine>,
    api: &Api,
    hello: Hello,
    tasks: &mut HashMap<SessionId, JoinHandle<()>>,
) -> Cause {
    let mut tidied = HashSet::new();
    loop {
        let sessions = match api.sessions(hello).await {
            Ok(sessions) => sessions,
            Err(cause) => return cause,
        };
        for session in sessions.wanted {
            let Ok(api) = api.attach(session).await else { continue };
            let (machine, earlier) = (machine.clone(), tasks.remove(&session));
            let serve = async move {
                // It may still be saving, in the same worktree.
                futures::future::OptionFuture::from(earlier).await;
                machine.serve(api, session).await;
            };
            tasks.insert(
                session,
                spawn_local(serve.instrument(tracing::info_span!("session", id = %session.short()))),
            );
        }
        tasks.retain(|_, task| !task.is_finished());
        for (session, folder) in machine.worktrees() {
            if !sessions.open.contains(&session)
                && !tasks.contains_key(&session)
                && tidied.insert(session)
                && let Err(error) = worktree::remove(&folder).await
            {
                tracing::warn!("kept {}, whose session is closed: {error}", folder.display());
            }
        }
    }
}

impl Machine {
    fn worktrees(&self) -> impl Iterator<Item = (SessionId, PathBuf)> {
        let entries = std::fs::read_dir(&self.workspace).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((SessionId(entry.file_name().to_str()?.parse().ok()?), entry.path())))
    }

    async fn serve(&self, api: Api, session: SessionId) {
        let host = Host {
            api,
            family: Family::marked(session),
            memory: memory::Watch::NONE,
            is_passing: false,
            stopping: self.stopping.clone(),
            stopped: Cause::new("CompanionStopped", format!("the companion {} was stopped", self.name)),
        };
        let Some(_lock) = self.stopping.run_until_cancelled(self.lock(session)).await else { return };
        // A companion that was killed leaves its agent running.
        host.family.kill();
        let cause = host.serve(self.prepare(&host, session)).await;
        tracing::info!("put down: {cause}");
        host.api.fail(&cause).await;
    }

    /// A process that has been replaced may still be saving, in the same worktree.
    async fn lock(&self, session: SessionId) -> std::io::Result<std::fs::File> {
        let file = std::fs::File::create(self.workspace.join(format!("{session}.lock")))?;
        while let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(file)
    }

    async fn prepare<'a>(&self, host: &'a Host, session: SessionId) -> Result<Workbench<'a>, Cause> {
        let assignment = host.api.join(false).await?.ok_or_else(|| host.stopped.clone())?;
        let url = &assignment.repository.url;
        let clone = self.clones.iter().find(|clone| clone.is_of(url)).ok_or_else(|| {
            Cause::new(
                "WrongCheckout",
                format!("the companion {} was not started in a clone of {url}", self.name),
            )
        })?;
        let id = session.to_string();
        let surroundings = Surroundings::inherited(self.workspace.join(&id)).with([(MARK, &*id)]);
        tracing::info!(
            "{} of {} is in {}",
            assignment.branch,
            clone.folder.display(),
            surroundings.folder.display()
        );
        let checkout = timeout(FETCH_TIMEOUT, clone.borrow(&surroundings, &assignment))
            .await
            .context("git took too long")
            .flatten();
        let cli = Cli { program: "claude".into(), setting_sources: "user", place: PLACE.into() };
        Workbench::prepare(host, cli, surroundings, &assignment, checkout).await
    }
}
