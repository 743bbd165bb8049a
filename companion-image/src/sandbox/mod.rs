//! The companion in a sandbox pod. The order of its steps matters for security: it rotates its token, checks isolation
//! and joins before it clones or runs anything from the repository.

pub mod answer_gate;
pub mod isolation;
mod loopback;
mod previews;
mod secrets;
mod services;
mod tls;
mod trust;
pub mod user_files;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hangar_domain::agent::AgentKind;
use hangar_domain::companion::{Assignment, CLAIM_WAIT_SECONDS};
use hangar_domain::mask::{self, Mask};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::answer_gate::AnswerGate;
use self::isolation::Gateway;
use crate::agent::{Cli, ModelGateway};
use crate::api::{Api, sandbox_client};
use crate::cache::{self, Miss};
use crate::checkout::{Checkout, DiskLimit, Route};
use crate::claude;
use crate::config::Config;
use crate::process::memory::OomWatch;
use crate::process::set::ProcessSet;
use crate::process::{self, ProcessEnv};
use crate::session::{self, Host, SessionRunner};

pub async fn run(config: &Config, gateway: &Gateway<'_>, stopping: CancellationToken) -> anyhow::Result<()> {
    process::reap_orphans()?;
    let companion = std::env::current_exe()?;
    let route = Route { gateway: tls::url_for_tools(gateway).await?, token: config.token.agent_token() };
    let api = Api::new(sandbox_client(), &config.url, &config.token)?;
    let Some(mut api) = stopping.run_until_cancelled(api.rotate()).await else { return Ok(()) };
    let secrets = secrets::variables();
    api.mask = Mask::new(secrets.values().map(String::as_str));
    let answer_gate = AnswerGate::start(&route.gateway).await?;
    let gated = model_gateway(&Route { gateway: answer_gate.url.clone(), ..route.clone() });
    let host = Host {
        api,
        answer_gate: Some(answer_gate),
        processes: ProcessSet::whole_sandbox(),
        memory: OomWatch::sandbox(),
        is_ephemeral: true,
        stopping,
        stop_cause: Cause::new(Reason::PodDeleted, "the sandbox's pod was deleted or evicted"),
    };
    let (joined, assigned) = oneshot::channel();
    let serve_previews = async {
        match assigned.await {
            Ok(Assignment { has_previews: true, settings, .. }) => {
                previews::serve(&host.api, &settings).await
            }
            _ => std::future::pending().await,
        }
    };
    let prepare = async {
        let assignment = await_assignment(&host.api, &companion, gateway).await?;
        tracing::Span::current().record("session", tracing::field::display(assignment.session));
        joined.send(assignment.clone()).ok();
        let program = program_of(assignment.agent, &companion);
        if !program.exists() && assignment.agentless().is_none() {
            let message = format!(
                "this install's images were built without {}; choose another agent in the SandboxClass, and start a new session",
                assignment.agent.product()
            );
            return Err(Cause::new(Reason::ImageUnfit, message));
        }
        let mut process_env = sandbox_env(config, &route, &gated, &assignment, &secrets);
        if assignment.direct {
            let login = route
                .forge_login()
                .await
                .map_err(|error| Cause::new(Reason::CloneFailed, format!("{error:#}")))?;
            process_env = process_env.with([("FORGE_TOKEN", &*login.password)]);
        }
        let checkout = clone(config, &process_env, &route, &assignment).await.map(|mut checkout| {
            (checkout.disk_limit, checkout.mask) = (disk_limit(config, &companion), host.api.mask.clone());
            checkout
        });
        let mut hosts = Vec::from_iter(assignment.settings.allow_hosts.iter().map(ToString::to_string));
        if checkout.is_ok() {
            match trust::extend(&route, &mut process_env).await {
                Ok(with_credentials) => hosts.extend(with_credentials),
                Err(error) => {
                    let notice = format!(
                        "hosts that have a credential will give certificate errors until the sandbox is restarted: {error:#}"
                    );
                    host.api.notify(&notice).await;
                }
            }
            services::await_ports(&assignment.settings).await?;
        }
        let headers =
            serde_json::json!({"x-api-key": route.token.expose(), mask::HEADER: host.api.mask.to_header()});
        let cli = Cli {
            program,
            gateway: Some(model_gateway(&route)),
            all_project_settings: assignment.all_project_settings,
            location_prompt: location_prompt(&assignment, &hosts.join(", ")),
            forge_tools: assignment.has_forge_tools.then(
                || serde_json::json!({"type": "http", "url": route.url_for("mcp"), "headers": headers}),
            ),
        };
        SessionRunner::prepare(&host, cli, process_env, &assignment, checkout).await
    };
    let span = tracing::info_span!("sandbox", session = tracing::field::Empty);
    let cause = tokio::select! {
        cause = session::serve(&host, prepare).instrument(span) => cause,
        never = serve_previews => match never {},
    };
    // If the pod was told to stop, the operator reports the cause, since it knows why.
    if !host.stopping.is_cancelled() {
        host.api.fail(&cause).await;
    }
    Err(cause.into())
}

/// Waits until the sandbox has a session. A warm sandbox may wait for days, so it repeats the isolation check before
/// each poll.
async fn await_assignment(api: &Api, companion: &Path, gateway: &Gateway<'_>) -> Result<Assignment, Cause> {
    let (_, mut isolated) = tokio::try_join!(check_image(companion), isolation::is_enforced(gateway))?;
    loop {
        if let Ok(answer) = timeout(Duration::from_secs(2 * CLAIM_WAIT_SECONDS), api.join(isolated)).await
            && let Some(assignment) = answer?
        {
            tracing::info!(isolated, branch = %assignment.branch, "joined");
            return Ok(assignment);
        }
        isolated = isolation::is_enforced(gateway).await?;
    }
}

async fn clone(
    config: &Config,
    process_env: &ProcessEnv,
    route: &Route,
    assignment: &Assignment,
) -> anyhow::Result<Checkout> {
    let cached = cache::clone::fetch(route, assignment, &workspace(config)).await;
    if let Err(miss @ (Miss::Unavailable(_) | Miss::Damaged(_))) = &cached {
        tracing::warn!("the cached clone was not used: {miss}");
    }
    let mut checkout =
        Checkout::create(process_env, route, assignment, cached.as_ref().ok().map(TempDir::path)).await?;
    checkout.cached_clone_is_damaged = matches!(cached, Err(Miss::Damaged(_)));
    Ok(checkout)
}

/// The pod's limit covers its writable folders. In a team's own image it also covers the volume with the CLIs.
fn disk_limit(config: &Config, companion: &Path) -> Option<DiskLimit> {
    let tools = companion.parent().filter(|folder| !folder.starts_with("/usr")).map(PathBuf::from);
    let folders =
        [workspace(config), config.home.clone(), std::env::temp_dir()].into_iter().chain(tools).collect();
    Some(DiskLimit { bytes: config.disk_bytes.filter(|bytes| *bytes > 0)?, folders })
}

fn workspace(config: &Config) -> PathBuf {
    config.workspace.clone().unwrap_or_else(|| "/workspace".into())
}

fn program_of(agent: AgentKind, companion: &Path) -> PathBuf {
    let installed = companion.with_file_name(agent.installed_as());
    if installed.is_dir() { installed.join("bin").join(agent.handle()) } else { installed }
}

fn model_gateway(route: &Route) -> ModelGateway {
    ModelGateway { url: route.url_for("model"), token: route.token.expose().into() }
}

async fn check_image(companion: &Path) -> Result<(), Cause> {
    // Codex is a static program, which runs in any image.
    let claude = Some(program_of(AgentKind::ClaudeCode, companion)).filter(|program| program.exists());
    let programs = Vec::from_iter(["bash", "git"].map(Path::new).into_iter().chain(claude.as_deref()));
    let checked = ProcessEnv::inherited("/".into()).check_programs(&programs).await;
    checked.map_err(|why| {
        Cause::new(Reason::ImageUnfit, format!("the sandbox's image needs glibc, bash and git: {why}"))
    })
}

/// The part of the system prompt that tells the agent where it runs and which hosts it can reach.
fn location_prompt(assignment: &Assignment, hosts: &str) -> String {
    let others = if hosts.is_empty() {
        "no other host, so no package registry".into()
    } else {
        format!("by the proxy that is set, only {hosts}")
    };
    let services = assignment.settings.service_ports.iter();
    let services = String::from_iter(
        services.map(|(name, port)| format!(" The service {name} runs at localhost:{port}.")),
    );
    let previews = match assignment.has_previews {
        true => " People can open any web server that you leave running here, from a link in the room.",
        false => "",
    };
    format!(
        "You are in a sandbox. Its network reaches git, through `origin`, and {others}.{services}{previews} Between turns the sandbox may be replaced, and only your work in the checkout carries over, without the ignored files."
    )
}

/// Builds the environment of the sandbox's processes: the image's variables, the SandboxClass's, and those that point
/// tools at the gateway. It holds the agent's token and never the companion's.
fn sandbox_env(
    config: &Config,
    route: &Route,
    model: &ModelGateway,
    assignment: &Assignment,
    secrets: &BTreeMap<String, String>,
) -> ProcessEnv {
    let mut process_env = ProcessEnv::inherited(workspace(config).join(&assignment.repository.name));
    process_env.env.retain(|name, _| !name.as_encoded_bytes().starts_with(b"KUBERNETES_"));
    process_env.env.entry("LANG".into()).or_insert("C.UTF-8".into());
    let provider = assignment.settings.offer(assignment.agent).unwrap_or_default().provider;
    let for_model = claude::provider::variables(provider, model);
    process_env
        .with([("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")])
        .with(assignment.settings.env.iter().chain(secrets).map(|(name, value)| (&**name, &**value)))
        .with(route.proxy_variables().iter().map(|(name, value)| (*name, &**value)))
        .with(for_model.iter().map(|(name, value)| (*name, &**value)))
}
