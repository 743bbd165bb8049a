//! Tests the gateway as an HTTP proxy for a sandbox's outbound traffic, with curl as the client.

use std::sync::Arc;

use axum::Router;
use axum::http::HeaderMap;
use hangar_domain::companion::SandboxSettings;
use hangar_store::operator::RepositoryRow;
use hangar_tests::{ADMIN, MEMBER1, assert_contains};
use reqwest::Method;
use serde_json::json;

use crate::credentials::connect_proxy;
use crate::harness::backend::TOKEN;
use crate::harness::program::{Program, fresh_address};
use crate::harness::{Sandbox, World};

pub async fn sandbox_allowing(world: &World, hosts: &[&str]) -> Sandbox {
    let settings = SandboxSettings {
        allow_hosts: hosts.iter().map(|host| host.parse().unwrap()).collect(),
        ..Default::default()
    };
    let sandbox = world.launch(world.open(MEMBER1, "").await.unwrap().id, &settings).await;
    sandbox.call("join", json!({"isolated": true})).await;
    sandbox
}

/// Runs curl in the sandbox with the gateway as its proxy, and returns the output whether or not curl succeeds.
pub async fn curl(sandbox: &Sandbox, gateway: &Program, arguments: &str) -> String {
    let proxy = format!("http://sandbox:{}@{}:8080", sandbox.token.agent_token().expose(), gateway.address);
    sandbox.shell.run(&format!("curl -sS -x {proxy} {arguments} 2>&1 || true")).await
}

/// Starts a server that echoes a request's headers and body, and returns its address. Its IP address differs from the
/// forge's, so the gateway does not take it for the forge.
async fn echo_server() -> String {
    let listener = tokio::net::TcpListener::bind((fresh_address(), 0)).await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer = async |headers: HeaderMap, body: String| format!("echo {headers:?} {body}");
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    address
}

#[tokio::test]
async fn the_proxy_needs_a_listed_host_in_an_allowed_network_and_refuses_a_listed_forge() {
    let (world, listed, unlisted) = (World::new().await, echo_server().await, echo_server().await);
    let forge = world.backend.url.trim_start_matches("http://");
    let alias = forge.replace("127.0.0.1", "localhost");
    let sandbox = sandbox_allowing(&world, &[&listed, forge, &alias]).await;
    assert_contains(curl(&sandbox, &world.gateway, &listed).await, "gateway.egress.allowNetworks");

    let gateway = world.another_gateway(&[("HANGAR_ALLOW_NETWORKS", "127.0.0.0/8, ::1".into())]).await;
    let plain = curl(&sandbox, &gateway, &format!("-H 'Host: elsewhere' -d sent {listed}")).await;
    assert!(
        plain.contains(&format!("\"host\": \"{listed}\""))
            && plain.ends_with("sent")
            && !plain.contains("proxy-"),
        "{plain}"
    );
    assert_contains(curl(&sandbox, &gateway, &format!("--proxytunnel {listed}")).await, "echo");
    for (host, why) in [
        (&*unlisted, "add it to the SandboxClass's allowHosts"),
        (forge, "is a forge"),
        (&alias, "is a forge"),
    ] {
        assert_contains(curl(&sandbox, &gateway, host).await, why);
        assert_contains(curl(&sandbox, &gateway, &format!("--proxytunnel {host}")).await, "403");
    }
    let admin = world.caller(ADMIN).await;
    assert_eq!(admin.items("/api/audit?action=egress.refused").await.len(), 4);
    assert_contains(
        admin.transcript(&admin.room_of(sandbox.session).await).await.concat(),
        &format!("{unlisted} is not an allowed host"),
    );

    assert_contains(sandbox.shell.run(&format!("curl -si -x {} {listed}", gateway.url(8080))).await, "407");
    admin.delete(&format!("/api/sessions/{}", sandbox.session)).await;
    assert_contains(curl(&sandbox, &gateway, &listed).await, "its sandbox has ended");
}

#[tokio::test]
async fn a_tunnel_goes_through_the_gateways_own_proxy() {
    let (world, asked) = (World::new().await, Arc::default());
    let gateway = world
        .another_gateway(&[("ALL_PROXY", connect_proxy(echo_server().await, Arc::clone(&asked)).await)])
        .await;
    let sandbox = sandbox_allowing(&world, &["*.packages.invalid"]).await;
    assert_contains(curl(&sandbox, &gateway, "--proxytunnel other.invalid").await, "403");
    assert_contains(curl(&sandbox, &gateway, "--proxytunnel A.packages.invalid").await, "echo");
    assert_contains(&asked.lock().unwrap()[0], "CONNECT a.packages.invalid:80");
}

#[tokio::test]
async fn direct_forge_access_needs_both_direct_mode_and_a_credential_marked_direct() {
    let (world, elsewhere) = (World::new().await, echo_server().await);
    let marked = json!({"acme": {"urlPrefix": world.backend.url, "direct": true}}).to_string();
    let marked = world.another_gateway(&[("HANGAR_CREDENTIALS", marked)]).await;
    let sandbox = sandbox_allowing(&world, &[]).await;
    for (direct, gateway, is_open) in
        [(false, &marked, false), (true, &world.gateway, false), (true, &marked, true)]
    {
        world.operator.put_repository(&RepositoryRow { direct, ..world.app.clone() }).await.unwrap();
        let login =
            sandbox.request(Method::GET, format!("{}/direct/login", gateway.url(8080))).send().await.unwrap();
        assert_contains(login.text().await.unwrap(), if is_open { TOKEN } else { "not in direct mode" });
        let refs =
            curl(&sandbox, gateway, &format!("--proxytunnel -u x:{TOKEN} {}/HEAD", world.app.url)).await;
        assert_contains(refs, if is_open { "refs/heads/main" } else { "403" });
        assert_contains(curl(&sandbox, gateway, &elsewhere).await, "not an allowed host");
    }
}
