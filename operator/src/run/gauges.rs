//! Exports install-wide gauges for dispatches, sandboxes and waiting times. Only the leader exports them.

use hangar_service::{Gauges, Metrics};

use super::{Error, Operator};

pub struct InstallGauges {
    unfinished: Gauges,
    ended: Gauges,
    sandboxes: Gauges,
    oldest: Gauges,
}

impl InstallGauges {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            unfinished: metrics.gauges("dispatches", "Dispatches that have not ended"),
            ended: metrics.gauges("recent_dispatches", "Dispatches that ended in the last 15 minutes"),
            sandboxes: metrics.gauges("sandboxes", "Sandbox pods, and the limit on them"),
            oldest: metrics.gauges(
                "oldest_seconds",
                "The longest wait for a sandbox, and the age of the oldest unsettled push",
            ),
        }
    }

    pub async fn refresh(&self, operator: &Operator) -> Result<(), Error> {
        let now = operator.store.gauges().await?;
        for (gauges, label, value) in [
            (&self.unfinished, ("phase", "Queued"), now.queued),
            (&self.unfinished, ("phase", "Running"), now.running),
            (&self.ended, ("phase", "Succeeded"), now.succeeded),
            (&self.ended, ("phase", "Failed"), now.failed),
            (&self.sandboxes, ("state", "used"), now.occupied),
            (&self.sandboxes, ("state", "warm"), now.warm),
            (&self.sandboxes, ("state", "limit"), operator.install.capacity.per_install.into()),
            (&self.oldest, ("kind", "wait"), now.longest_wait_seconds),
            (&self.oldest, ("kind", "push"), now.oldest_push_seconds),
        ] {
            gauges.set(&[label], value);
        }
        Ok(())
    }
}
