//! A sandbox's life, in the order that keeps it safe.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hangar_domain::companion::{Assignment, CLAIM_WAIT_SECONDS};
use hangar_domain::outcome::Cause;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::api::{Api, sandbox_client};
use crate::checkout::{Checkout, Route};
use crate::claude::Cli;
use crate::family::Family;
use crate::isolation::Gateway;
use crate::processes::{self, Surroundings};
use crate::session::{Host, Workbench};
use crate::{Config, direct, isolation, memory};

pub async fn run(config: &Config, gateway: &Gateway<'_>, stopping: CancellationToken) -> anyhow::Result<()> {
    processes::reap_orphans()?;
    let program = std::env::current_exe()?.with_file_name("claude");
    let route = Route { gateway: crate::tls::way_to(gateway).await?, token: config.token.agent_token() };
    let api = Api::new(sandbox_client(), &config.url, &config.token)?;
    let Some(api) = stopping.run_until_cancelled(api.rotate()).await else { return Ok(()) };
    let host = Host {
        api,
        family: Family::whole_sandbox(),
        memory: memory::Watch::sandbox(),
        is_passing: true,
        stopping,
        stopped: Cause::new("PodDeleted", "the sandbox's pod was deleted or evicted"),
    };
    let prepare = async {
        let assignment = await_assignment(&host.api, &program, gateway).await?;
        tracing::Span::current().record("session", tracing::field::display(assignment.session));
        let mut surroundings = surroundings(config, &route, &assignment);
        if assignment.direct {
            let login = direct::login(&route)
                .await
                .map_err(|error| Cause::new("CloneFailed", format!("{error:#}")))?;
            surroundings = surroundings.with([("FORGE_TOKEN", &*login.password)]);
        }
        let checkout = Checkout::make(&surroundings, &route, &assignment).await;
        let cli = Cli { program, setting_sources: "", place: place(&assignment) };
        Workbench::prepare(&host, cli, surroundings, &assignment, checkout).await
    };
    let cause =
        host.serve(prepare).instrument(tracing::info_span!("sandbox", session = tracing::field::Empty)).await;
    // Why a pod was stopped, the operator knows better.
    if !host.stopping.is_cancelled() {
        host.api.fail(&cause).await;
    }
    Err(cause.into())
}

/// A warm sandbox may wait for days, so it checks its isolation again each time that it asks.
async fn await_assignment(api: &Api, cli: &Path, gateway: &Gateway<'_>) -> Result<Assignment, Cause> {
    let (_, mut isolated) = tokio::try_join!(check_image(cli), isolation::is_enforced(gateway))?;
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

async fn check_image(cli: &Path) -> Result<(), Cause> {
    let checked =
        Surroundings::inherited("/".into()).check_programs(&[Path::new("bash"), Path::new("git"), cli]).await;
    checked.map_err(|why| {
        Cause::new("ImageUnfit", format!("the sandbox's image needs glibc, bash and git: {why}"))
    })
}

fn place(assignment: &Assignment) -> String {
    let hosts =
        assignment.settings.allow_hosts.iter().map(|host| host.as_str()).collect::<Vec<_>>().join(", ");
    let others = if hosts.is_empty() {
        "no other host, so no package registry".into()
    } else {
        format!("by the proxy that is set, only {hosts}")
    };
    format!(
        "You are in a sandbox. Its network reaches git, through `origin`, and {others}. Between turns the sandbox may be replaced, and only commits carry over."
    )
}

/// The image's own variables, the class's, and the ways out. Only the lesser token is among them.
fn surroundings(config: &Config, route: &Route, assignment: &Assignment) -> Surroundings {
    let workspace = config.workspace.clone().unwrap_or_else(|| PathBuf::from("/workspace"));
    let mut surroundings = Surroundings::inherited(workspace.join(&assignment.repository.name));
    surroundings.env.retain(|name, _| !name.as_encoded_bytes().starts_with(b"KUBERNETES_"));
    surroundings.env.entry("LANG".into()).or_insert("C.UTF-8".into());
    surroundings
        .with([("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"), ("CLAUDE_CODE_MAX_RETRIES", "3")])
        .with(assignment.settings.env.iter().map(|(name, value)| (&**name, &**value)))
        .with(route.proxy_variables().iter().map(|(name, value)| (*name, &**value)))
        .with([("ANTHROPIC_BASE_URL", &*route.at("model")), ("ANTHROPIC_API_KEY", route.token.expose())])
}
