//! Checks that each Repository's address answers with its credential, and has its default branch. This also lists its
//! branches, which the server suggests to people.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use hangar_domain::branch::BranchName;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::scrub::scrub;
use hangar_store::gateway::ForgeAddress;
use hangar_store::gateway::probes::{BranchList, Probe, ProbeSubject};
use tokio::time::{sleep, timeout};

use super::forge::{Forge, UPLOAD_PACK};
use crate::Gateway;
use crate::refusal::Refusal;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// This is shorter than a probe's lease.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SUGGESTIONS: usize = 3;
const MAX_LISTED_BRANCHES: usize = 10_000;

pub async fn probe_repositories(gateway: Arc<Gateway>) {
    loop {
        let probes = gateway.store.lease_probes().await;
        let probes = probes
            .inspect_err(|error| tracing::warn!("cannot look for repositories to check: {error}"))
            .unwrap_or_default();
        if join_all(probes.iter().map(|probe| run(&gateway, probe))).await.is_empty() {
            sleep(POLL_INTERVAL).await;
        }
    }
}

async fn run(gateway: &Gateway, probe: &Probe) {
    let (found, branches) = survey(gateway, &probe.subject).await;
    if let Err(error) = gateway.store.end_probe_with_branches(probe, &found, branches.as_ref()).await {
        tracing::warn!(repository = probe.repository, "the repository will be checked again: {error}");
    }
}

pub async fn examine(gateway: &Gateway, subject: &ProbeSubject) -> Cause {
    survey(gateway, subject).await.0
}

async fn survey(gateway: &Gateway, subject: &ProbeSubject) -> (Cause, Option<BranchList>) {
    let why = match timeout(PROBE_TIMEOUT, look(gateway, subject)).await {
        Ok(Ok(branches)) => return (branches.describe(&subject.default_branch), Some(branches.list)),
        Ok(Err(refusal)) => scrub(&refusal.to_string()).to_string(),
        Err(_) => format!("{} did not answer within 30 seconds", subject.url),
    };
    (Cause::new(Reason::Unreachable, why), None)
}

async fn look(gateway: &Gateway, subject: &ProbeSubject) -> Result<Branches, Refusal> {
    let address = ForgeAddress { url: subject.url.clone(), credential: subject.credential.clone() };
    let (wanted, mut head, mut branches) = (subject.default_branch.full_ref(), None, Branches::default());
    let visit = |name: &[u8], id| match name.strip_prefix(b"refs/heads/") {
        Some(branch) => {
            branches.has_any = true;
            branches.add_to_list(branch);
            branches.has_default |= name == wanted.as_bytes();
            if head == Some(id) && branches.at_head.len() < MAX_SUGGESTIONS {
                branches.at_head.push(String::from_utf8_lossy(branch).into_owned());
            }
        }
        None => head = head.or((name == b"HEAD").then_some(id)),
    };
    Forge::open(gateway, address, false).await?.visit_advertised_refs(UPLOAD_PACK, visit).await?;
    Ok(branches)
}

#[derive(Default)]
struct Branches {
    has_any: bool,
    has_default: bool,
    /// Branches that point where the forge's HEAD does. One of them is the forge's own default branch.
    at_head: Vec<String>,
    list: BranchList,
}

impl Branches {
    /// Leaves out a name that no session could use.
    fn add_to_list(&mut self, name: &[u8]) {
        if self.list.names.len() == MAX_LISTED_BRANCHES {
            self.list.has_more = true;
        } else if let Some(name) = str::from_utf8(name).ok().and_then(|name| BranchName::exact(name).ok()) {
            self.list.names.push(name.to_string());
        }
    }

    fn describe(&self, default: &BranchName) -> Cause {
        if self.has_default {
            Cause::new(Reason::Reachable, format!("the forge answers, and has the branch {default}"))
        } else if self.has_any {
            let hint = self.at_head.join(" or ");
            let hint = if hint.is_empty() { "one of its branches" } else { &hint };
            Cause::new(
                Reason::DefaultBranchNotFound,
                format!("the repository has no branch {default}; create it, or set defaultBranch to {hint}"),
            )
        } else {
            let message = format!(
                "the repository is empty; sessions start with no files, and a pull request needs the branch {default}"
            );
            Cause::new(Reason::EmptyRepository, message)
        }
    }
}
