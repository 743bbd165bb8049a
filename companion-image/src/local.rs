//! The local companion, which runs on a developer's own machine and serves every session that names it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use hangar_domain::agent::AgentKind;
use hangar_domain::companion::Hello;
use hangar_domain::ids::{ProcessId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::agent::Cli;
use crate::api::Api;
use crate::checkout::worktree::{self, UserClone};
use crate::config::{Config, ProjectSettings};
use crate::process::ProcessEnv;
use crate::process::memory::OomWatch;
use crate::process::set::{ProcessSet, SESSION_VARIABLE};
use crate::session::{self, Host, SessionRunner};

const WARNING: &str = "WARNING: the agent runs here with its permissions bypassed, and no sandbox protects \
    this machine. Whoever may dispatch to this companion can run any command as you, with your files and credentials.";
const LOCATION_PROMPT: &str = "You are on a developer's own machine, in a worktree of their clone, with their \
    credentials. Change nothing outside this folder, and leave the clone's other branches and its stash alone.";

const FETCH_TIMEOUT: Duration = Duration::from_secs(600);
/// How long sessions get to save their work on shutdown, the same as a pod's grace period. A limit is needed because
/// the server may be unreachable.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

struct Machine {
    name: String,
    clones: Vec<UserClone>,
    /// Holds one worktree for each session, named by its id.
    workspace: PathBuf,
    /// The owner's choice. A Repository's `projectSettings` has no say on their machine.
    all_project_settings: bool,
    stopping: CancellationToken,
}

pub async fn run(config: Config, stopping: CancellationToken) -> anyhow::Result<()> {
    eprintln!("{WARNING}");
    anyhow::ensure!(
        !rustix::process::geteuid().is_root(),
        "an agent must not bypass its permissions as root; run this as yourself"
    );
    let programs = ["bash", "git"].map(Path::new);
    ProcessEnv::inherited("/".into()).check_programs(&programs).await.map_err(anyhow::Error::msg)?;
    let agents = futures::future::join_all(AgentKind::ALL.iter().copied().map(check_agent)).await;
    if agents.iter().all(Result::is_err) {
        anyhow::bail!(
            "it needs one of the agents: {}",
            Vec::from_iter(agents.into_iter().filter_map(Result::err)).join("; ")
        );
    }
    let clones =
        futures::future::try_join_all(config.checkouts.iter().map(|folder| UserClone::find(folder))).await?;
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
    let machine = Rc::new(Machine {
        name: welcome.name,
        clones,
        workspace: workspace.canonicalize()?,
        all_project_settings: config.project_settings == ProjectSettings::All,
        stopping,
    });
    let mut tasks = HashMap::new();
    let refusal =
        machine.stopping.run_until_cancelled(poll_sessions(&machine, &api, hello, &mut tasks)).await;
    machine.stopping.cancel();
    tracing::info!("stopping, and saving the work in hand");
    let stopped = timeout(STOP_TIMEOUT, futures::future::join_all(tasks.into_values())).await;
    stopped.context("the server did not answer; the work in hand stays in its worktree")?;
    refusal.map_or(Ok(()), |cause| Err(cause.into()))
}

async fn check_agent(agent: AgentKind) -> Result<(), String> {
    ProcessEnv::inherited("/".into()).check_programs(&[Path::new(agent.handle())]).await
}

/// Polls the server, starts a task for each session that has work, and removes the worktrees of closed sessions.
/// Returns only if the server refuses this companion.
async fn poll_sessions(
    machine: &Rc<Machine>,
    api: &Api,
    hello: Hello,
    tasks: &mut HashMap<SessionId, JoinHandle<()>>,
) -> Cause {
    let mut cleaned_up = HashSet::new();
    loop {
        let sessions = match api.sessions(hello).await {
            Ok(sessions) => sessions,
            // Nothing would start this process again, so it outlasts a bug in the server.
            Err(cause) if cause.reason() == Reason::InternalError => {
                tracing::warn!("will ask for its sessions again: {cause}");
                sleep(Duration::from_secs(30)).await;
                continue;
            }
            Err(cause) => return cause,
        };
        for session in sessions.wanted {
            let Ok(api) = api.attach(session).await else { continue };
            let (machine, earlier) = (machine.clone(), tasks.remove(&session));
            let serve = async move {
                // The session's earlier task may still be saving work in the same worktree.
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
                && cleaned_up.insert(session)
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
            answer_gate: None,
            processes: ProcessSet::of_session(session),
            memory: OomWatch::NONE,
            is_ephemeral: false,
            stopping: self.stopping.clone(),
            stop_cause: Cause::new(
                Reason::CompanionStopped,
                format!("the companion {} was stopped", self.name),
            ),
        };
        let Some(_lock) = self.stopping.run_until_cancelled(self.lock(session)).await else { return };
        // Kill any agent that an earlier companion process left running when it was killed.
        host.processes.kill();
        let cause = session::serve(&host, self.prepare(&host, session)).await;
        tracing::info!("stopped serving the session: {cause}");
        host.api.fail(&cause).await;
    }

    /// Locks the session's worktree, since a companion process that this one replaced may still be saving work in it.
    async fn lock(&self, session: SessionId) -> std::io::Result<std::fs::File> {
        let file = std::fs::File::create(self.workspace.join(format!("{session}.lock")))?;
        while let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(file)
    }

    async fn prepare<'a>(&self, host: &'a Host, session: SessionId) -> Result<SessionRunner<'a>, Cause> {
        let assignment = host.api.join(false).await?.ok_or_else(|| host.stop_cause.clone())?;
        let url = &assignment.repository.url;
        let clone = self.clones.iter().find(|clone| clone.is_clone_of(url)).ok_or_else(|| {
            Cause::new(
                Reason::WrongCheckout,
                format!("the companion {} was not started in a clone of {url}", self.name),
            )
        })?;
        check_agent(assignment.agent).await.map_err(|why| {
            let product = assignment.agent.product();
            Cause::new(Reason::AgentExited, format!("the companion {} has no {product}: {why}", self.name))
        })?;
        let id = session.to_string();
        let process_env = ProcessEnv::inherited(self.workspace.join(&id)).with([(SESSION_VARIABLE, &*id)]);
        tracing::info!(
            "{} of {} is in {}",
            assignment.branch,
            clone.folder.display(),
            process_env.folder.display()
        );
        let checkout = timeout(FETCH_TIMEOUT, clone.open_worktree(&process_env, &assignment))
            .await
            .context("git took too long")
            .flatten();
        let cli = Cli {
            program: assignment.agent.handle().into(),
            gateway: None,
            all_project_settings: self.all_project_settings,
            location_prompt: LOCATION_PROMPT.into(),
            forge_tools: None,
        };
        SessionRunner::prepare(host, cli, process_env, &assignment, checkout).await
    }
}
