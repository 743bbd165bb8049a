//! A sandbox's life, in the order that keeps it safe.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hangar_domain::companion::{Assignment, CLAIM_WAIT_SECONDS};
use hangar_domain::outcome::Cause;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::api::{Api, sandbox_client};
use crate::checkout::{Checkout, Route};
use crate::claude::Cli;
use crate::family::Family;
use crate::processes::{self, Surroundings};
use crate::session::{Host, Workbench};
use crate::{Config, isolation, memory};

const PLACE: &str = "You are in a sandbox. The only network access is git, through `origin`: package registries \
    and the web cannot be reached. Between turns the sandbox may be replaced, and only commits carry over.";

pub async fn run(
    config: &Config,
    gateway: &Url,
    canary_port: u16,
    stopping: CancellationToken,
) -> anyhow::Result<()> {
    processes::reap_orphans()?;
    let cli =
        Cli { program: std::env::current_exe()?.with_file_name("claude"), setting_sources: "", place: PLACE };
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
        let assignment = await_assignment(&host.api, &cli, gateway, canary_port).await?;
        let surroundings = surroundings(config, gateway, &assignment);
        let route = Route { gateway, token: &config.token.agent_token() };
        let checkout = Checkout::make(&surroundings, &route, &assignment).await;
        Workbench::prepare(&host, cli, surroundings, &assignment, checkout).await
    };
    let cause = host.serve(prepare).await;
    // Why a pod was stopped, the operator knows better.
    if !host.stopping.is_cancelled() {
        host.api.fail(&cause).await;
    }
    Err(cause.into())
}

/// A warm sandbox may wait for days, so it checks its isolation again each time that it asks.
async fn await_assignment(
    api: &Api,
    cli: &Cli,
    gateway: &Url,
    canary_port: u16,
) -> Result<Assignment, Cause> {
    let (_, mut isolated) = tokio::try_join!(check_image(cli), isolation::is_enforced(gateway, canary_port))?;
    loop {
        if let Ok(answer) = timeout(Duration::from_secs(2 * CLAIM_WAIT_SECONDS), api.join(isolated)).await
            && let Some(assignment) = answer?
        {
            tracing::info!(isolated, branch = %assignment.branch, "joined");
            return Ok(assignment);
        }
        isolated = isolation::is_enforced(gateway, canary_port).await?;
    }
}

async fn check_image(cli: &Cli) -> Result<(), Cause> {
    let checked = Surroundings::inherited("/".into())
        .check_programs(&[Path::new("bash"), Path::new("git"), &cli.program])
        .await;
    checked.map_err(|why| {
        Cause::new("ImageUnfit", format!("the sandbox's image needs glibc, bash and git: {why}"))
    })
}

/// The image's own variables, the class's, and the way to the model. Only the lesser token is among them.
fn surroundings(config: &Config, gateway: &Url, assignment: &Assignment) -> Surroundings {
    let workspace = config.workspace.clone().unwrap_or_else(|| PathBuf::from("/workspace"));
    let mut surroundings = Surroundings::inherited(workspace.join(&assignment.repository.name));
    surroundings.env.retain(|name, _| !name.as_encoded_bytes().starts_with(b"KUBERNETES_"));
    surroundings.env.entry("LANG".into()).or_insert("C.UTF-8".into());
    let model_url = format!("{}/model", gateway.as_str().trim_end_matches('/'));
    surroundings
        .with([("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"), ("CLAUDE_CODE_MAX_RETRIES", "3")])
        .with(assignment.settings.env.iter().map(|(name, value)| (&**name, &**value)))
        .with([
            ("ANTHROPIC_BASE_URL", &*model_url),
            ("ANTHROPIC_API_KEY", config.token.agent_token().expose()),
        ])
}
