//! `hangar-operator doctor`, which `helm test` also runs. It checks an install against the real services around it.
//! The operator holds no credential for those, so it asks the server and the gateway, through the database.

pub mod isolation;

use std::time::Duration;

use hangar_crds::Repository;
use hangar_domain::checkup::{Finding, Verdict};
use hangar_domain::ids::CheckupId;
use hangar_store::operator::OperatorStore;
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep};

use crate::plan::repository;

/// A service that has not begun its checks by now is not running.
const START_TIMEOUT: Duration = Duration::from_secs(20);
/// `helm test` waits for five minutes.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(240);
const PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Doctor {
    /// The Postgres URL for the role hangar_operator.
    #[arg(long, env = "HANGAR_DATABASE_URL", hide_env_values = true)]
    database_url: String,
    #[command(flatten)]
    isolation: isolation::Check,
}

impl Doctor {
    pub async fn run(self) -> anyhow::Result<()> {
        let (mut findings, isolation, resources) =
            tokio::join!(self.through_database(), self.isolation(), self.unready_repositories());
        findings.insert(1, isolation);
        findings.extend(resources);
        for finding in &findings {
            println!("{finding}");
        }
        let failed = findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count();
        anyhow::ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
        Ok(())
    }

    async fn isolation(&self) -> Finding {
        match self.isolation.prove().await {
            Ok(()) => Finding::passed("isolation", isolation::ISOLATED),
            Err(error) if format!("{error:#}").contains("answered") => Finding::failed(
                "isolation",
                error,
                "turn on NetworkPolicy enforcement in the cluster's network plugin",
            ),
            Err(error) => {
                Finding::failed("isolation", error, "check image, sandbox.defaults and the gateway's pods")
            }
        }
    }

    /// The database's own finding comes first.
    async fn through_database(&self) -> Vec<Finding> {
        let checkup = CheckupId::random();
        let begin = async {
            let store = OperatorStore::connect_now(&self.database_url).await?;
            store.ask_for_checkup(checkup).await?;
            hangar_store::Result::Ok((store.are_notifications_delivered().await?, store))
        };
        let (has_notifications, store) = match begin.await {
            Ok(begun) => begun,
            Err(error) => {
                let remedy = "check the values under database and the log of the migrate Job, and put any pooler in \
                              session mode; until then, sign-in, the model key and the credentials go unchecked";
                return vec![Finding::failed("database", error, remedy)];
            }
        };
        let database = if has_notifications {
            Finding::passed("database", "it has this release's schema, and delivers notifications")
        } else {
            Finding::failed(
                "database",
                "notifications do not arrive",
                "put the connection pooler in session mode",
            )
        };
        let (server, gateway) =
            tokio::join!(answer(&store, checkup, "server"), answer(&store, checkup, "gateway"));
        [vec![database], server, gateway].concat()
    }

    /// The gateway knows only the Repositories that are ready.
    async fn unready_repositories(&self) -> Vec<Finding> {
        let list = async {
            let api = Api::<Repository>::namespaced(Client::try_default().await?, &self.isolation.namespace);
            api.list(&Default::default()).await
        };
        let repositories = match list.await {
            Ok(repositories) => repositories,
            Err(error) => {
                return vec![Finding::failed(
                    "repositories",
                    error,
                    "check that the chart's CRDs are installed",
                )];
            }
        };
        let unready = |found: &Repository| {
            let cause = repository::usable(&found.name_any(), Some(found)).err()?;
            let remedy = "correct the Repository, and check that the operator is running";
            Some(Finding::failed(&format!("repository {}", found.name_any()), cause, remedy))
        };
        repositories.iter().filter_map(unready).collect()
    }
}

async fn answer(store: &OperatorStore, checkup: CheckupId, service: &str) -> Vec<Finding> {
    let (asked, mut limit) = (Instant::now(), START_TIMEOUT);
    while asked.elapsed() < limit {
        sleep(PAUSE).await;
        let Ok(progress) = store.checkup(checkup, service).await else { continue };
        match progress.findings {
            Some(findings) => return findings,
            None if progress.is_taken => limit = ANSWER_TIMEOUT,
            None => {}
        }
    }
    let found = format!("it did not run its checks within {} seconds", limit.as_secs());
    vec![Finding::failed(service, found, "check that its pods are ready, and read their logs")]
}
