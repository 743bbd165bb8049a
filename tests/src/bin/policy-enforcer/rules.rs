//! Translates NetworkPolicy objects into an nftables ruleset. A policy that uses an unimplemented feature is an error.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};

type Labels = BTreeMap<String, String>;

/// A pod, with what a NetworkPolicy can select it by.
pub struct Endpoint {
    pub address: Ipv4Addr,
    /// `None` once the Pod object is deleted. Its processes may still be running, so all their new connections are
    /// dropped.
    pub namespace: Option<String>,
    pub labels: Labels,
    pub namespace_labels: Labels,
}

#[derive(Clone, Copy, Debug)]
enum Direction {
    Ingress,
    Egress,
}

/// Builds the script that replaces the nftables table. As on any cluster, the node itself may always reach a pod.
pub fn ruleset(policies: &[NetworkPolicy], endpoints: &[Endpoint]) -> anyhow::Result<String> {
    let egress = chain(Direction::Egress, policies, endpoints)?;
    let ingress = chain(Direction::Ingress, policies, endpoints)?;
    Ok(format!(
        "table ip network-policy
        delete table ip network-policy
        table ip network-policy {{
          chain leaving {{\n{egress}}}
          chain arriving {{\n{ingress}}}
          chain forward {{ type filter hook forward priority 0; ct state established,related accept; jump leaving; jump arriving; }}
          chain input {{ type filter hook input priority 0; ct state established,related accept; jump leaving; }}
        }}\n"
    ))
}

fn chain(direction: Direction, policies: &[NetworkPolicy], endpoints: &[Endpoint]) -> anyhow::Result<String> {
    let (own_side, far_side) = match direction {
        Direction::Egress => ("saddr", "daddr"),
        Direction::Ingress => ("daddr", "saddr"),
    };
    let mut lines = String::new();
    for endpoint in endpoints {
        let mut isolated = endpoint.namespace.is_none();
        for policy in policies.iter().filter(|policy| policy.metadata.namespace == endpoint.namespace) {
            let spec = policy.spec.clone().unwrap_or_default();
            let covers = spec.policy_types.unwrap_or_default().contains(&format!("{direction:?}"));
            if !covers || !selects(&spec.pod_selector, &endpoint.labels)? {
                continue;
            }
            isolated = true;
            let rules: Vec<_> = match direction {
                Direction::Egress => {
                    spec.egress.into_iter().flatten().map(|rule| (rule.to, rule.ports)).collect()
                }
                Direction::Ingress => {
                    spec.ingress.into_iter().flatten().map(|rule| (rule.from, rule.ports)).collect()
                }
            };
            for (peers, ports) in rules {
                let ports = port_matches(&ports.unwrap_or_default())?;
                for peer in peer_matches(far_side, &peers.unwrap_or_default(), endpoint, endpoints)? {
                    lines.extend(
                        ports
                            .iter()
                            .map(|port| format!("ip {own_side} {} {peer} {port} return\n", endpoint.address)),
                    );
                }
            }
        }
        if isolated {
            lines += &format!("ip {own_side} {} drop\n", endpoint.address);
        }
    }
    Ok(lines)
}

fn selects(selector: &Option<LabelSelector>, labels: &Labels) -> anyhow::Result<bool> {
    Ok(Selector::try_from(selector.clone().unwrap_or_default())?.matches(labels))
}

fn peer_matches(
    side: &str,
    peers: &[NetworkPolicyPeer],
    own: &Endpoint,
    all: &[Endpoint],
) -> anyhow::Result<Vec<String>> {
    let mut matches = Vec::from_iter(peers.is_empty().then(String::new));
    for peer in peers {
        ensure!(peer.ip_block.is_none(), "ipBlock is not implemented");
        for other in all {
            let in_namespace = match peer.namespace_selector {
                Some(_) => selects(&peer.namespace_selector, &other.namespace_labels)?,
                None => other.namespace == own.namespace,
            };
            if in_namespace && selects(&peer.pod_selector, &other.labels)? {
                matches.push(format!("ip {side} {}", other.address));
            }
        }
    }
    Ok(matches)
}

fn port_matches(ports: &[NetworkPolicyPort]) -> anyhow::Result<Vec<String>> {
    let one = |port: &NetworkPolicyPort| {
        let protocol = port.protocol.as_deref().context("a port has no protocol")?.to_lowercase();
        match &port.port {
            None => Ok(format!("ip protocol {protocol}")),
            Some(IntOrString::Int(number)) if port.end_port.is_none() => {
                Ok(format!("{protocol} dport {number}"))
            }
            Some(_) => bail!("named ports and port ranges are not implemented"),
        }
    };
    if ports.is_empty() { Ok(vec![String::new()]) } else { ports.iter().map(one).collect() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn egress(rule: Value) -> anyhow::Result<String> {
        let endpoint = |last, app: &str| Endpoint {
            address: Ipv4Addr::new(10, 0, 0, last),
            namespace: Some("n".into()),
            labels: [("app".into(), app.into())].into(),
            namespace_labels: Labels::new(),
        };
        let spec = json!({"podSelector": {"matchLabels": {"app": "a"}}, "policyTypes": ["Egress"], "egress": [rule]});
        let policy = serde_json::from_value(json!({"metadata": {"namespace": "n"}, "spec": spec}))?;
        chain(Direction::Egress, &[policy], &[endpoint(1, "a"), endpoint(2, "b")])
    }

    #[test]
    fn a_selected_pod_reaches_only_what_is_listed() {
        let rule = json!({"to": [{"podSelector": {"matchLabels": {"app": "b"}}}], "ports": [{"protocol": "TCP", "port": 80}]});
        assert_eq!(
            egress(rule).unwrap(),
            "ip saddr 10.0.0.1 ip daddr 10.0.0.2 tcp dport 80 return\nip saddr 10.0.0.1 drop\n"
        );
    }

    #[test]
    fn what_is_not_implemented_is_an_error() {
        for rule in [
            json!({"to": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}),
            json!({"ports": [{"protocol": "TCP", "port": "web"}]}),
        ] {
            assert!(egress(rule).unwrap_err().to_string().contains("not implemented"));
        }
    }
}
