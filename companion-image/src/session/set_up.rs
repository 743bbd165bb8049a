//! Gets a checkout ready: runs `setup` or restores what it wrote, and then runs `start`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use hangar_domain::companion::{Agentless, Assignment, ConsoleEvent};
use hangar_domain::outcome::Cause;

use super::state::SessionState;
use crate::cache::{Builder, Cache, Miss};
use crate::environment::run::run_script;
use crate::environment::{Environment, Script};
use crate::process::ProcessEnv;

impl SessionState<'_> {
    /// `uncommitted` has the paths of restored work, and is `None` if they could not be listed. In a builder's sandbox,
    /// this returns what the job needs in order to store the cache.
    pub async fn set_up(
        &mut self,
        assignment: &Assignment,
        environment: &Environment,
        uncommitted: Option<&HashSet<PathBuf>>,
        process_env: &mut ProcessEnv,
    ) -> Result<Option<Builder>, Cause> {
        let cache = Cache::of(&self.checkout, environment, process_env);
        let (agentless, seconds) = (assignment.agentless(), assignment.settings.setup_timeout_seconds);
        if agentless == Some(Agentless::Builder) {
            let mut builder = Builder::begin(cache, &self.checkout, process_env).await?;
            self.run_script(environment.setup.as_ref(), seconds, process_env).await?;
            // The gateway accepts an upload once the job is claimed, and by then only the companion may have its token.
            builder.end_processes(&self.host.processes).await;
            return Ok(Some(builder));
        }
        let restored = match (&cache, uncommitted) {
            // A trial is there to show whether `setup` works.
            (Some(cache), Some(uncommitted)) if agentless.is_none() => {
                self.restore_cache(cache, uncommitted, process_env).await
            }
            _ => Err(Miss::Absent),
        };
        if restored.is_err() {
            self.run_script(environment.setup.as_ref(), seconds, process_env).await?;
        }
        // Asking only now keeps a builder from competing with this sandbox, or from running a `setup` that fails.
        let is_damaged = self.checkout.cached_clone_is_damaged || matches!(restored, Err(Miss::Damaged(_)));
        if let Some(cache) = cache.filter(|_| is_damaged || restored.is_err()) {
            cache.request_build(&self.checkout, is_damaged).await;
        }
        self.run_script(environment.start.as_ref(), seconds, process_env).await?;
        Ok(None)
    }

    async fn restore_cache(
        &mut self,
        cache: &Cache,
        uncommitted: &HashSet<PathBuf>,
        process_env: &mut ProcessEnv,
    ) -> Result<(), Miss> {
        let started = Instant::now();
        let restored = cache.restore(&self.checkout, uncommitted, process_env).await;
        let text = match &restored {
            Ok(()) => format!(
                "restored what setup wrote from the cache, in {:.1} s",
                started.elapsed().as_secs_f32()
            ),
            Err(Miss::Absent) => return restored,
            Err(miss) => format!("the setup cache was not used: {miss}"),
        };
        self.pending_events.push(ConsoleEvent::Notice { text });
        restored
    }

    async fn run_script(
        &mut self,
        script: Option<&Script>,
        seconds: u64,
        process_env: &mut ProcessEnv,
    ) -> Result<(), Cause> {
        if let Some(script) = script {
            self.pending_events.extend(run_script(&self.host.api, process_env, script, seconds).await?);
            self.agent_processes = self.host.processes.excluding_running();
            self.turn_processes = self.agent_processes.clone();
        }
        Ok(())
    }
}
