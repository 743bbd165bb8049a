//! Makes Repository resources of what admins add on the web, and keeps those within what is marked `selfService`.

use std::sync::Arc;

use hangar_crds::{Forge, Mode, Repository, SandboxClass};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::repository::RepositoryUrl;
use hangar_domain::self_service::Offer;
use hangar_store::operator::WebRepository;
use kube::ResourceExt;
use serde_json::json;

use crate::config::Install;

/// Marks a Repository whose spec follows the web. Removing the label takes the resource over for kubectl.
pub const LABEL: &str = "hangar.dev/self-service";
const REVISION: &str = "hangar.dev/revision";

#[derive(Debug, PartialEq)]
pub enum Step {
    Create,
    Update,
    Delete,
    /// Removes the label, so that the resource no longer follows the web.
    HandOver,
    /// Drops the row, and leaves any resource as it is.
    Forget,
    Refuse(Cause),
}

pub fn is_from_web(repository: &Repository) -> bool {
    repository.labels().contains_key(LABEL)
}

/// The revision of the row that a resource was made of.
pub fn revision(repository: &Repository) -> Option<i32> {
    repository.annotations().get(REVISION).filter(|_| is_from_web(repository))?.parse().ok()
}

pub fn offer(install: &Install, classes: &[Arc<SandboxClass>]) -> Offer {
    let marked = classes.iter().filter(|class| class.spec.self_service).map(|class| class.name_any());
    let has_default = classes.iter().any(|class| class.name_any() == SandboxClass::DEFAULT);
    let from_chart = (install.defaults.self_service && !has_default).then(|| SandboxClass::DEFAULT.into());
    let mut classes = Vec::from_iter(marked.chain(from_chart));
    classes.sort();
    Offer { credentials: install.credentials.for_self_service(), classes }
}

pub fn resource(row: &WebRepository) -> serde_json::Result<Repository> {
    let settings = &row.settings;
    let is_restricted = !settings.people.is_empty() || !settings.groups.is_empty();
    let follow_ups = json!({"followReviews": settings.follow_reviews, "fixChecks": settings.fix_checks});
    serde_json::from_value(json!({
        "metadata": {
            "name": row.name,
            "labels": {LABEL: "true"},
            "annotations": {REVISION: row.revision.to_string()},
        },
        "spec": {
            "url": row.url,
            "credential": row.credential,
            "defaultBranch": row.default_branch,
            "forge": row.forge,
            "sandboxClass": settings.sandbox_class,
            "setup": settings.setup,
            "start": settings.start,
            "check": settings.check,
            "cache": settings.cache.then(|| json!({})),
            "access": is_restricted.then(|| json!({"people": settings.people, "groups": settings.groups})),
            "protectedBranches": settings.protected_branches,
            "protectedPaths": settings.protected_paths,
            "pullRequests": (row.forge != Forge::Plain).then_some(follow_ups),
        },
    }))
}

/// `wanted` is the row's [`resource`], and `existing` is the resource that has its name now.
pub fn plan(row: &WebRepository, wanted: &Repository, existing: Option<&Repository>) -> Option<Step> {
    let own = existing.filter(|found| is_from_web(found) && found.spec.url == row.url);
    match (own, existing) {
        (Some(own), _) if was_changed_by_others(own) => Some(Step::HandOver),
        (Some(_), _) if row.is_removed => Some(Step::Delete),
        (Some(own), _) => {
            (own.spec != wanted.spec || revision(own) != Some(row.revision)).then_some(Step::Update)
        }
        (None, _) if row.is_removed => Some(Step::Forget),
        (None, None) => Some(Step::Create),
        (None, Some(other)) if other.uid() == row.resource_uid || have_same_url(other, wanted) => {
            Some(Step::Forget)
        }
        (None, Some(_)) => {
            let message =
                format!("a Repository called {} was applied with kubectl; remove this one", row.name);
            Some(Step::Refuse(Cause::new(Reason::NameTaken, message)))
        }
    }
}

/// True if someone other than the operator has set a field of the spec. Undoing that could remove an access list.
fn was_changed_by_others(repository: &Repository) -> bool {
    let owned = repository.managed_fields().iter().filter_map(|manager| manager.fields_v1.as_ref());
    owned.map(|fields| &fields.0).any(|fields| {
        fields.get("f:spec").is_some()
            && fields["f:metadata"]["f:annotations"].get(format!("f:{REVISION}")).is_none()
    })
}

pub fn have_same_url(one: &Repository, other: &Repository) -> bool {
    let identity = |of: &Repository| of.spec.url.parse().ok().map(|url: RepositoryUrl| url.identity());
    identity(one) == identity(other)
}

/// Refuses a Repository from the web that reaches further than the offer. What is on offer can change, so this is
/// checked at each pass.
pub fn check(repository: &Repository, offer: &Offer, all: &[Arc<Repository>]) -> Result<(), Cause> {
    let spec = &repository.spec;
    let is_rival = |other: &&Arc<Repository>| {
        other.metadata.name != repository.metadata.name && have_same_url(other, repository)
    };
    let why = if !offer.credentials.contains_key(&spec.credential) {
        format!("the credential {} is not marked selfService in the chart's values", spec.credential)
    } else if !offer.classes.contains(&spec.sandbox_class) {
        format!("there is no SandboxClass {} that is marked selfService", spec.sandbox_class)
    } else if spec.mode == Mode::Direct || !spec.also_read.is_empty() {
        "a repository that was added on the web has neither direct mode nor alsoRead".into()
    } else if let Some(rival) = all.iter().find(is_rival) {
        // Otherwise this one would be a way around the other's access list.
        let message = format!("the Repository {} has the same URL", rival.name_any());
        return Err(Cause::new(Reason::UrlTaken, message));
    } else {
        return Ok(());
    };
    Err(Cause::new(Reason::NotSelfService, why))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;
    use crate::plan::fixtures::{install, merged, repository};

    fn row(changes: Value) -> WebRepository {
        let usual = json!({"name": "app", "url": "https://git.example.com/acme/app", "credential": "acme",
            "default_branch": "trunk", "forge": "Plain", "settings": {"sandbox_class": "default", "fix_checks": 1},
            "revision": 1, "resource_uid": "uid", "is_removed": false});
        from_value(merged(usual, changes)).unwrap()
    }

    #[test]
    fn a_resource_follows_its_row_until_kubectl_takes_it_over() {
        let step = |changes: Value, existing: Option<&Repository>| {
            let row = row(changes);
            plan(&row, &resource(&row).unwrap(), existing)
        };
        let made = resource(&row(json!({}))).unwrap();
        assert!(crate::plan::repository::validate(&made, &install().credentials).unwrap().self_service);
        let edited = Repository { spec: repository(json!({"url": made.spec.url})).spec, ..made.clone() };
        let removed = json!({"is_removed": true});
        assert_eq!(step(json!({}), None), Some(Step::Create));
        assert_eq!(step(json!({}), Some(&made)), None);
        assert_eq!(step(json!({"revision": 2}), Some(&made)), Some(Step::Update));
        assert_eq!(step(json!({}), Some(&edited)), Some(Step::Update));
        let managed_by = |managers: Value| {
            let mut resource = edited.clone();
            resource.metadata.managed_fields = from_value(managers).unwrap();
            step(json!({}), Some(&resource))
        };
        let own = json!({"fieldsV1": {"f:spec": {}, "f:metadata": {"f:annotations": {"f:hangar.dev/revision": {}}}}});
        assert_eq!(managed_by(json!([own, {"fieldsV1": {"f:status": {}}}])), Some(Step::Update));
        assert_eq!(managed_by(json!([own, {"fieldsV1": {"f:spec": {}}}])), Some(Step::HandOver));
        assert_eq!(step(removed.clone(), Some(&made)), Some(Step::Delete));
        assert_eq!(step(removed.clone(), None), Some(Step::Forget));

        let other = repository(json!({"url": "https://git.example.com/acme/other"}));
        assert_eq!(step(json!({}), Some(&repository(json!({})))), Some(Step::Forget));
        assert_eq!(step(removed, Some(&other)), Some(Step::Forget));
        assert!(
            matches!(step(json!({}), Some(&other)), Some(Step::Refuse(cause)) if cause.reason == "NameTaken")
        );
    }

    #[test]
    fn a_repository_from_the_web_stays_within_the_offer() {
        let mut install = install();
        install.defaults.self_service = true;
        install.credentials = r#"{"acme": {"urlPrefix": "https://git.example.com", "selfService": true},
            "handed-out": {"urlPrefix": "https://git.example.com", "selfService": true, "direct": true}}"#
            .parse()
            .unwrap();
        let class = |name: &str| Arc::new(SandboxClass::new(name, Default::default()));
        assert!(offer(&install, &[class("default")]).classes.is_empty());
        let offer = offer(&install, &[class("large")]);
        let reason = |spec: Value, all: &[Arc<Repository>]| {
            check(&repository(spec), &offer, all).err().map(|cause| cause.reason)
        };
        assert_eq!(reason(json!({}), &[repository(json!({})).into()]), None);
        for spec in [
            json!({"credential": "handed-out"}),
            json!({"sandboxClass": "large"}),
            json!({"alsoRead": ["other"]}),
            json!({"mode": "Direct"}),
        ] {
            assert_eq!(reason(spec, &[]).unwrap(), "NotSelfService");
        }
        let rival =
            Repository::new("rival", repository(json!({"url": "https://git.example.com/ACME/app/"})).spec);
        assert_eq!(reason(json!({}), &[rival.into()]).unwrap(), "UrlTaken");
    }
}
