//! A stand-in for a network plugin that enforces NetworkPolicy. It knows nothing about Hangar.
//!
//! The container runtime calls it as a chained CNI plugin, so a pod's rules are in place before its first packet.
//! `policy-enforcer watch` follows changes to policies and labels. `policy-enforcer off` and `policy-enforcer on` turn
//! enforcement off and on.
#![allow(clippy::disallowed_types, reason = "it runs nft")]

mod rules;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use rules::Endpoint;
use serde_json::{Value, json};

/// The state folder. It holds a lock file, the on/off switch, and a file for each pod with its UID and IP address.
/// The fleet benchmark makes thousands of pods that are on no node.
const ON_THE_NODE: &str = "spec.nodeName=node";
const STATE: &str = "/run/policy-enforcer";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Report the error in CNI's format. A failed CNI call also keeps the pod from starting.
            println!("{}", json!({"cniVersion": "1.0.0", "code": 100, "msg": format!("{error:#}")}));
            ExitCode::FAILURE
        }
    }
}

async fn run() -> anyhow::Result<()> {
    let state = Path::new(STATE);
    fs::create_dir_all(state.join("pods"))?;
    match std::env::var("CNI_COMMAND").ok().or(std::env::args().nth(1)).as_deref() {
        Some("VERSION") => println!("{}", json!({"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]})),
        Some("ADD") => {
            let config: Value = serde_json::from_reader(std::io::stdin())?;
            let address =
                config["prevResult"]["ips"][0]["address"].as_str().and_then(|cidr| cidr.split('/').next());
            let arguments = std::env::var("CNI_ARGS")?;
            let uid = arguments.split(';').find_map(|pair| pair.strip_prefix("K8S_POD_UID="));
            let (uid, address) = uid.zip(address).context("the pod has no UID or no address")?;
            fs::write(
                state.join("pods").join(std::env::var("CNI_CONTAINERID")?),
                format!("{uid} {address}"),
            )?;
            sync(&Client::try_default().await?).await?;
            println!("{}", config["prevResult"]);
        }
        Some("DEL") => drop(fs::remove_file(state.join("pods").join(std::env::var("CNI_CONTAINERID")?))),
        Some("CHECK") => {}
        Some("watch") => watch(&Client::try_default().await?).await,
        Some(switch @ ("on" | "off")) => {
            fs::write(state.join("switch"), switch)?;
            sync(&Client::try_default().await?).await?;
        }
        _ => anyhow::bail!("usage: policy-enforcer watch | on | off"),
    }
    Ok(())
}

async fn watch(client: &Client) {
    let config = watcher::Config::default;
    let policies = watcher(Api::<NetworkPolicy>::all(client.clone()), config()).default_backoff().map(drop);
    let namespaces = watcher(Api::<Namespace>::all(client.clone()), config()).default_backoff().map(drop);
    let pods =
        watcher(Api::<Pod>::all(client.clone()), config().fields(ON_THE_NODE)).default_backoff().map(drop);
    let mut changes =
        futures::stream::select_all([policies.boxed(), namespaces.boxed(), pods.boxed()]).ready_chunks(1024);
    while changes.next().await.is_some() {
        if let Err(error) = sync(client).await {
            eprintln!("{error:#}");
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

/// Rebuilds the whole nftables ruleset from the cluster's current policies and pods.
async fn sync(client: &Client) -> anyhow::Result<()> {
    let state = Path::new(STATE);
    let lock = File::create(state.join("lock"))?;
    lock.lock()?;
    let all = kube::api::ListParams::default();
    let mut policies = Api::<NetworkPolicy>::all(client.clone()).list(&all).await?.items;
    if fs::read_to_string(state.join("switch")).is_ok_and(|switch| switch == "off") {
        policies.clear();
    }
    let namespaces = Api::<Namespace>::all(client.clone()).list_metadata(&all).await?;
    let pods = Api::<Pod>::all(client.clone()).list_metadata(&all.fields(ON_THE_NODE)).await?;
    let endpoint = |entry: fs::DirEntry| {
        let record = fs::read_to_string(entry.path()).ok()?;
        let (uid, address) = record.split_once(' ')?;
        let pod = pods.iter().find(|pod| pod.uid().as_deref() == Some(uid));
        let namespace = namespaces
            .iter()
            .find(|namespace| Some(namespace.name_any()) == pod.and_then(|pod| pod.namespace()));
        Some(Endpoint {
            address: address.parse().ok()?,
            namespace: pod.and_then(|pod| pod.namespace()),
            labels: pod.map(|pod| pod.labels().clone()).unwrap_or_default(),
            namespace_labels: namespace.map(|namespace| namespace.labels().clone()).unwrap_or_default(),
        })
    };
    let endpoints: Vec<_> = fs::read_dir(state.join("pods"))?.flatten().filter_map(endpoint).collect();

    let ruleset = rules::ruleset(&policies, &endpoints)?;
    let mut nft = Command::new("nft").args(["-f", "-"]).stdin(Stdio::piped()).spawn()?;
    nft.stdin.take().context("nft has no input")?.write_all(ruleset.as_bytes())?;
    anyhow::ensure!(nft.wait()?.success(), "nft refused:\n{ruleset}");
    Ok(())
}
