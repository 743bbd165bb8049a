//! A sandbox's life, in the order that keeps it safe.

use hangar_domain::companion::Assignment;
use hangar_domain::outcome::Cause;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::api::Api;
use crate::checkout::{Checkout, Route};
use crate::claude::Agent;
use crate::processes::{self, Log, Surroundings};
use crate::turn::Workbench;
use crate::{Config, isolation};

const SAVE_AGAIN_AFTER: std::time::Duration = std::time::Duration::from_secs(30);

pub async fn run(config: &Config) -> anyhow::Result<()> {
    let stopping = CancellationToken::new();
    let (mut terminate, stop) = (signal(SignalKind::terminate())?, stopping.clone());
    tokio::spawn(async move {
        terminate.recv().await;
        stop.cancel();
    });
    let api = Api::new(&config.url, &config.token)?;
    let Err(cause) = serve(config, &api, &stopping).await;
    processes::kill_all();
    // The server refuses this if it ended the sandbox itself, and then it knows why already.
    api.fail(&cause).await.ok();
    Err(cause.into())
}

pub fn pod_stopped() -> Cause {
    Cause::new("PodDeleted", "the sandbox's pod was told to stop")
}

async fn serve(
    config: &Config,
    api: &Api,
    stopping: &CancellationToken,
) -> Result<std::convert::Infallible, Cause> {
    let mut bench = stopping.run_until_cancelled(prepare(config, api)).await.ok_or_else(pod_stopped)??;
    tracing::info!("ready");
    loop {
        // A claim that is dropped halfway is given again.
        tokio::select! {
            biased;
            () = stopping.cancelled() => {
                bench.save_again().await;
                return Err(pod_stopped());
            }
            turn = api.next_turn() => bench.run(api, &turn?, stopping).await?,
            () = tokio::time::sleep(SAVE_AGAIN_AFTER), if bench.unsaved.is_some() => bench.save_again().await,
        }
        if !bench.checkout.has("HEAD") {
            return Err(Cause::new(
                "CheckoutLost",
                "the checkout was removed; the next dispatch gets a new sandbox",
            ));
        }
    }
}

async fn prepare(config: &Config, api: &Api) -> Result<Workbench, Cause> {
    let isolated = isolation::is_enforced(&config.gateway_url, config.canary_port).await?;
    let assignment = api.join(isolated).await?;
    tracing::info!(isolated, branch = %assignment.branch, "joined");

    let surroundings = surroundings(config, &assignment);
    let route = Route { gateway: &config.gateway_url, token: &config.token.agent_token() };
    let checkout = Checkout::make(&surroundings, &route, &assignment).await;
    let checkout = checkout.map_err(|error| Cause::new("CloneFailed", format!("{error:#}")))?;
    if checkout.began_at_base {
        api.check_base().await?;
    }
    if let Some(script) = &assignment.setup {
        setup(&surroundings, script)
            .await
            .map_err(|error| Cause::new("SetupFailed", format!("{error:#}")))?;
    }
    let agent = Agent::new(surroundings, config.home.clone(), &assignment);
    Ok(Workbench {
        checkout,
        agent,
        timeout_seconds: assignment.settings.dispatch_timeout_seconds,
        unsaved: None,
    })
}

/// The image's own variables, the class's, and the way to the model. Only the lesser token is among them.
fn surroundings(config: &Config, assignment: &Assignment) -> Surroundings {
    let inherited = std::env::vars_os().filter(|(name, _)| {
        !["HANGAR_", "KUBERNETES_"]
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    });
    let defaults = [
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
        ("CLAUDE_CODE_MAX_RETRIES", "3"),
        ("GIT_TERMINAL_PROMPT", "0"),
    ];
    let model_url = format!("{}/model", config.gateway_url.as_str().trim_end_matches('/'));
    let token = config.token.agent_token();
    let ours = defaults
        .into_iter()
        .chain(assignment.settings.env.iter().map(|(name, value)| (&**name, &**value)))
        .chain([("ANTHROPIC_BASE_URL", &*model_url), ("ANTHROPIC_API_KEY", token.expose())]);
    Surroundings {
        folder: config.workspace.join(&assignment.repository.name),
        env: inherited.chain(ours.map(|(name, value)| (name.into(), value.into()))).collect(),
    }
}

async fn setup(surroundings: &Surroundings, script: &str) -> anyhow::Result<()> {
    let log = Log::create("hangar-setup.log")?;
    let mut command = surroundings.command("bash");
    command.args(["-e", "-o", "pipefail", "-c", script]).stdout(log.sink()?).stderr(log.sink()?);
    let (mut child, _owned) = processes::spawn(&mut command)?;
    let status = child.wait().await?;
    anyhow::ensure!(status.success(), "the Repository's setup failed ({status}): {}", log.tail()?);
    Ok(())
}
