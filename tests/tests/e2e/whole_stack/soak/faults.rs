//! The faults that the soak test injects, and the seeded random numbers that choose among them.

use std::time::Duration;

use hangar_tests::scene::Scene;
use tokio::time::sleep;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Kills one container of this component.
    Kill(&'static str),
    /// Drops all packets from the first component to the second for some seconds.
    Cut(&'static str, &'static str),
    /// Replaces the pods of all three services, as an upgrade does.
    RollingRestart,
}

pub const ALL: [Fault; 11] = [
    Fault::RollingRestart,
    Fault::Kill("operator"),
    Fault::Kill("server"),
    Fault::Kill("gateway"),
    Fault::Kill("postgres"),
    Fault::Kill("sandbox"),
    Fault::Cut("gateway", "postgres"),
    Fault::Cut("server", "postgres"),
    Fault::Cut("operator", "postgres"),
    Fault::Cut("sandbox", "server"),
    Fault::Cut("sandbox", "gateway"),
];

/// A linear congruential random number generator. The same seed gives the same order of faults.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }
}

/// Reads one JSONPath field from each running pod of a component.
async fn pods(scene: &Scene, part: &str, field: &str) -> Vec<String> {
    let selector = match part {
        "sandbox" => "-l app.kubernetes.io/name=hangar-sandbox".into(),
        service => format!("-n hangar -l app.kubernetes.io/component={service}"),
    };
    let list = format!(
        "kubectl get pods {selector} --field-selector status.phase=Running -o jsonpath='{{.items[*].{field}}}'"
    );
    scene.shell.run(&list).await.split_whitespace().map(Into::into).collect()
}

/// Injects a fault. Returns false if it found no running target.
pub async fn strike(scene: &Scene, fault: Fault, dice: &mut Dice) -> bool {
    // A cut lasts 2 to 14 seconds, so that some cuts are longer than a push's 10-second lease.
    let (choice, seconds) = (dice.below(1000), 2 + dice.below(13) as u64);
    match fault {
        Fault::RollingRestart => {
            scene.shell.attempt("kubectl -n hangar rollout restart deployment").await.is_ok()
        }
        Fault::Kill(part) => {
            let containers = pods(scene, part, "status.containerStatuses[0].containerID").await;
            let Some(container) = containers.get(choice % containers.len().max(1)) else { return false };
            let killed = scene
                .shell
                .attempt(&format!(
                    "ctr -n k8s.io tasks kill --signal KILL {}",
                    container.replace("containerd://", "")
                ))
                .await;
            if part != "sandbox" {
                // Replace the pod, since the kubelet's restart back-off would grow with each kill, up to five minutes.
                scene.shell.run(&format!("kubectl -n hangar delete pod --wait=false --grace-period=1 -l app.kubernetes.io/component={part}")).await;
            }
            killed.is_ok()
        }
        Fault::Cut(from, to) => {
            let [from, to] = [
                pods(scene, from, "status.podIP").await.join(","),
                pods(scene, to, "status.podIP").await.join(","),
            ];
            if from.is_empty() || to.is_empty() {
                return false;
            }
            let rule = format!(
                "type filter hook forward priority -1; ip saddr {{ {from} }} ip daddr {{ {to} }} drop;"
            );
            scene.shell.run(&format!("nft 'table ip soak {{ chain cut {{ {rule} }}; }}'")).await;
            sleep(Duration::from_secs(seconds)).await;
            scene.shell.run("nft delete table ip soak").await;
            true
        }
    }
}
