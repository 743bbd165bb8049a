//! Decides which resources to reconcile when a Kubernetes object or a database row changes.

use std::sync::Arc;
use std::time::Duration;

use hangar_crds::{Dispatch, Mode, Repository, SandboxClass, Schedule, Session};
use hangar_domain::outcome::{DispatchPhase, SessionPhase};
use hangar_store::hints::Hint;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::Operator;
use super::cache::{Cache, Watched};
use crate::plan::conditions::{READY, find};
use crate::plan::dispatch::is_finished;
use crate::plan::self_service::{have_same_url, is_from_web};

/// A turn in a ready session needs nothing from the operator. It is queued and claimed within this time, so one write of
/// the Session's status reports both.
const READY_SESSION_DELAY: Duration = Duration::from_millis(100);

fn is_ready(session: &Session) -> bool {
    session.status.as_ref().is_some_and(|status| status.phase == SessionPhase::Ready)
}

fn is_pending(session: &Session) -> bool {
    session.status.as_ref().is_none_or(|status| status.phase == SessionPhase::Pending)
}

fn is_waiting_job(dispatch: &Dispatch) -> bool {
    dispatch.spec.repository.is_some()
        && dispatch.status.as_ref().is_none_or(|status| status.phase == DispatchPhase::Queued)
}

/// The index keys of a Dispatch: the name of its Session, for as long as the Dispatch is unfinished.
pub fn session_index_keys(dispatch: &Dispatch) -> Vec<String> {
    Vec::from_iter(dispatch.spec.session.clone().filter(|_| !is_finished(dispatch)))
}

impl Operator {
    pub fn repository_changed(&self, repository: &Repository) {
        self.reconcile_or_sweep(&self.repositories, repository);
        self.repositories.enqueue_matching(|other| is_from_web(other) && have_same_url(other, repository));
        self.self_service_due.notify_one();
        self.schedules.enqueue_matching(|schedule| schedule.spec.repository == repository.name_any());
        self.dispatches.enqueue_matching(is_waiting_job);
        // A Session's status repeats its Repository's mode.
        let is_direct = repository.spec.mode == Mode::Direct;
        self.sessions.enqueue_matching(|session| {
            let shows_direct = session.status.as_ref().is_some_and(|status| status.mode.is_some());
            (is_pending(session) || shows_direct != is_direct)
                && session.spec.repository == repository.name_any()
        });
    }

    pub fn class_changed(&self, class: &SandboxClass) {
        self.reconcile_or_sweep(&self.classes, class);
        // A change of the class's status alone, as when its pool fills, says nothing new about its agents.
        let seen =
            class.status.as_ref().and_then(|status| find(&status.conditions, READY)?.observed_generation);
        let is_new_spec = seen != class.metadata.generation || self.classes.get(&class.name_any()).is_none();
        self.repositories.enqueue_matching(|repository| {
            (is_new_spec || is_from_web(repository)) && repository.spec.sandbox_class == class.name_any()
        });
        self.self_service_due.notify_one();
        self.dispatches.enqueue_matching(is_waiting_job);
        self.sessions.enqueue_matching(is_pending);
    }

    pub fn session_changed(&self, session: &Session) {
        self.reconcile_or_sweep(&self.sessions, session);
        self.enqueue_turns(Some(&session.name_any()));
    }

    pub fn dispatch_changed(&self, dispatch: &Dispatch) {
        self.reconcile_or_sweep(&self.dispatches, dispatch);
        // A later turn of the same Session may have been waiting for this one to be registered.
        self.enqueue_turns(dispatch.spec.session.as_deref());
    }

    pub fn schedule_changed(&self, schedule: &Schedule) {
        self.schedules.enqueue(&schedule.name_any());
        self.schedules_due.notify_one();
    }

    pub fn pod_changed(&self, pod: &Pod) {
        for owner in pod.owner_references() {
            match &*owner.kind {
                "SandboxClass" => self.classes.enqueue(&owner.name),
                "Dispatch" => self.dispatches.enqueue(&owner.name),
                _ => self.sessions.enqueue(&owner.name),
            }
        }
    }

    pub fn row_changed(&self, hint: Hint<'_>) {
        self.mirror_due.notify_one();
        match hint {
            Hint::Session(name) if self.sessions.get(name).is_some_and(|session| is_ready(&session)) => {
                self.sessions.enqueue_after(READY_SESSION_DELAY, name);
            }
            Hint::Session(name) => self.sessions.enqueue(name),
            Hint::Dispatch(name) => self.dispatches.enqueue(name),
            Hint::Pools => self.classes.enqueue_matching(|_| true),
            Hint::Repositories => self.self_service_due.notify_one(),
            Hint::Schedule(name) => {
                self.schedules.enqueue(name);
                self.schedules_due.notify_one();
            }
            Hint::Work(_) | Hint::Stream(_) | Hint::Interrupted => {}
            Hint::Anything => {
                self.repositories.enqueue_matching(|_| true);
                self.classes.enqueue_matching(|_| true);
                self.sessions.enqueue_matching(|_| true);
                self.dispatches.enqueue_matching(|dispatch| !is_finished(dispatch));
                self.schedules.enqueue_matching(|_| true);
                self.sweep.add_everything();
            }
        }
    }

    pub fn unfinished_turns(&self, session: Option<&str>) -> Vec<Arc<Dispatch>> {
        self.dispatches.with_key(session)
    }

    fn enqueue_turns(&self, session: Option<&str>) {
        self.unfinished_turns(session).iter().for_each(|turn| self.dispatches.enqueue(&turn.name_any()));
    }

    fn reconcile_or_sweep<K: Watched>(&self, cache: &Cache<K>, object: &K) {
        cache.enqueue(&object.name_any());
        super::sweep::if_deleted(self, cache, object);
    }
}
