//! The gateway's part of `hangar-operator doctor`: each upstream, each credential and each Repository.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use hangar_domain::checkup::{Finding, POLL_INTERVAL};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_store::checkups::CheckedRepository;
use hangar_store::gateway::probes::ProbeSubject;
use tokio::time::{sleep, timeout};

use crate::credentials::forge_secret;
use crate::forge_api::permissions::Permission;
use crate::refusal::Refusal;
use crate::{Gateway, model};

const TIMEOUT: Duration = Duration::from_secs(20);
const REPOSITORIES_AT_ONCE: usize = 8;
const MAX_NAMED_REPOSITORIES: usize = 5;

/// What was found on one Repository. Its permissions are tried only if it can be reached.
struct Examined<'a> {
    repository: &'a CheckedRepository,
    reachability: Cause,
    permissions: Vec<(Permission, Result<(), String>)>,
}

pub async fn answer_checkups(gateway: Arc<Gateway>) {
    loop {
        sleep(POLL_INTERVAL).await;
        if let Ok(Some(checkup)) = gateway.store.take_checkup().await
            && let Err(error) =
                gateway.store.end_checkup(checkup.id, &findings(&gateway, &checkup.repositories).await).await
        {
            tracing::warn!("the doctor gets no answer: {error}");
        }
    }
}

async fn findings(gateway: &Gateway, repositories: &[CheckedRepository]) -> Vec<Finding> {
    let examine_all = async {
        let mut examined = Vec::new();
        for batch in repositories.chunks(REPOSITORIES_AT_ONCE) {
            examined.extend(join_all(batch.iter().map(|repository| examine(gateway, repository))).await);
        }
        examined
    };
    let upstreams = gateway.upstreams.values().map(|upstream| model::checkup::examine(gateway, upstream));
    let (mut findings, examined) = tokio::join!(join_all(upstreams), examine_all);
    for name in gateway.config.credentials.names() {
        let users =
            Vec::from_iter(examined.iter().filter(|one| one.repository.on_forge.address.credential == name));
        findings.extend(credential(gateway, name, forge_secret(gateway, name).await.map(drop), &users));
    }
    findings.extend(examined.iter().map(repository));
    findings
}

async fn examine<'a>(gateway: &Gateway, repository: &'a CheckedRepository) -> Examined<'a> {
    let address = repository.on_forge.address.clone();
    let default_branch = repository.default_branch.clone();
    let subject = ProbeSubject { url: address.url, credential: address.credential, default_branch };
    let reachability = crate::git::examine(gateway, &subject).await;
    let mut permissions = Vec::new();
    if reachability.reason() != Reason::Unreachable {
        // Gitea hides the pull requests of an empty repository.
        let is_testable = |permission: &Permission| {
            *permission != Permission::PullRequests || reachability.reason() != Reason::EmptyRepository
        };
        for permission in Permission::needed_for(repository).into_iter().filter(is_testable) {
            let answer = timeout(TIMEOUT, permission.check(gateway, repository)).await;
            permissions.push((permission, answer.unwrap_or_else(|_| Err("the forge took too long".into()))));
        }
    }
    Examined { repository, reachability, permissions }
}

fn repository(Examined { repository, reachability, .. }: &Examined<'_>) -> Finding {
    let subject = &format!("repository {}", repository.name);
    match reachability.reason() {
        Reason::Reachable => Finding::passed(subject, reachability),
        Reason::EmptyRepository => {
            Finding::warning(subject, reachability, "push a first commit to that branch")
        }
        Reason::DefaultBranchNotFound => Finding::failed(subject, reachability, "edit the Repository"),
        _ => Finding::failed(
            subject,
            reachability,
            "check its url, its credential, gateway.proxy and gateway.caConfigMap",
        ),
    }
}

/// Gives one finding for each permission that the credential lacks, or else one for all that it has.
fn credential(
    gateway: &Gateway,
    name: &str,
    secret: Result<(), Refusal>,
    users: &[&Examined<'_>],
) -> Vec<Finding> {
    let subject = &format!("credential {name}");
    if let Err(refusal) = secret {
        return vec![Finding::failed(subject, refusal, &format!("create the Secret of credentials.{name}"))];
    }
    let (mut findings, mut allowed) = (Vec::new(), Vec::new());
    for wanted in [Permission::Push, Permission::PullRequests, Permission::Issues, Permission::UsersRights] {
        let answers = Vec::from_iter(users.iter().filter_map(|one| {
            one.permissions
                .iter()
                .find(|(tried, _)| *tried == wanted)
                .map(|(_, answer)| (one.repository, answer))
        }));
        let refused =
            Vec::from_iter(answers.iter().filter_map(|(on, answer)| Some((*on, answer.as_ref().err()?))));
        let Some((first, why)) = refused.first() else {
            allowed.extend((!answers.is_empty()).then(|| wanted.action()));
            continue;
        };
        let names =
            Vec::from_iter(refused.iter().take(MAX_NAMED_REPOSITORIES).map(|(on, _)| on.name.as_str()));
        let others = refused.len() - names.len();
        let others = if others > 0 { format!(" and {others} more") } else { String::new() };
        let found = format!("it may not {} on {}{others}: {why}", wanted.action(), names.join(", "));
        let remedy = format!("give it {}", wanted.name_on(gateway, first));
        // A Repository that others read may be meant for nothing else.
        findings.push(if refused.iter().all(|(on, _)| on.is_read_by_others) {
            Finding::warning(subject, found, &format!("{remedy}, unless they are only for alsoRead"))
        } else {
            Finding::failed(subject, found, &remedy)
        });
    }
    if findings.is_empty() {
        findings.push(match (allowed.is_empty(), users.is_empty()) {
            (false, _) => {
                Finding::passed(subject, format!("on its Repositories it may {}", allowed.join(", ")))
            }
            (true, true) => {
                Finding::warning(subject, "it is untested, since no Repository names it", "apply one")
            }
            (true, false) => {
                Finding::failed(subject, "it reaches none of its Repositories", "see their lines below")
            }
        });
    }
    findings
}
