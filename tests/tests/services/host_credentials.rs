//! Tests which requests the gateway adds a host's credential to, with curl as the client.

use axum::Router;
use axum::extract::Request;
use axum::response::Redirect;
use axum::routing::get;
use hangar_tests::{ADMIN, assert_contains};
use reqwest::Method;
use serde_json::{Value, json};

use crate::egress::{curl, sandbox_allowing};
use crate::harness::World;
use crate::harness::program::fresh_address;
use crate::harness::tls::TlsProxy;

/// Starts a host that echoes each request's line and headers.
async fn echoing_host() -> TlsProxy {
    let listener = tokio::net::TcpListener::bind((fresh_address(), 0)).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let echo = async |request: Request| {
        (
            [("set-cookie", "login=1")],
            format!("echo {} {} {:?}", request.method(), request.uri(), request.headers()),
        )
    };
    let routes = Router::new().route("/npm/moved", get(Redirect::temporary("/admin"))).fallback(echo);
    tokio::spawn(axum::serve(listener, routes).into_future());
    TlsProxy::start(&url).await
}

#[tokio::test]
async fn only_the_named_repository_methods_and_paths_get_the_credential_at_every_replica() {
    let (world, upstream) = tokio::join!(World::new(), echoing_host());
    let host = &upstream.address;
    world.set_secret("host-secret\n");
    let gateway_for = async |repository: &str| {
        let entry = json!({"acme": {"host": host, "repositories": [repository], "pathPrefixes": ["/npm/"]}});
        let settings = [
            ("HANGAR_HOST_CREDENTIALS", entry.to_string()),
            ("HANGAR_HOST_CREDENTIALS_DIR", world.secrets.path().display().to_string()),
            ("HANGAR_CA_FILE", upstream.authority.clone()),
            ("HANGAR_ALLOW_NETWORKS", "127.0.0.0/8".into()),
        ];
        world.another_gateway(&settings).await
    };
    let (first, gateway, for_another) =
        tokio::join!(gateway_for("app"), gateway_for("App"), gateway_for("other"));
    let (sandbox, allowed) = (sandbox_allowing(&world, &[]).await, sandbox_allowing(&world, &[host]).await);
    let describe = async |url: String| -> Value {
        sandbox
            .request(Method::GET, format!("{url}/host-credentials"))
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    };
    assert_eq!(describe(for_another.url(8080)).await, Value::Null);
    let authority = world.secrets.path().join("authority.pem");
    std::fs::write(&authority, describe(first.url(8080)).await["authority"].as_str().unwrap()).unwrap();
    let request = |options: &str, path: &str| {
        format!("-i --path-as-is --cacert {} {options} https://{host}{path}", authority.display())
    };

    let spoofing = "-H 'Authorization: mine' -H 'X-HTTP-Method-Override: PUT'";
    let answer = curl(&sandbox, &gateway, &request(spoofing, "/x/../npm/@acme%2fui?v=1")).await;
    assert!(
        answer.contains("echo GET /npm/@acme%2fui?v=1") && answer.contains("\"Bearer host-secret\""),
        "{answer}"
    );
    assert!(!["mine", "PUT", "login=1"].iter().any(|word| answer.contains(word)), "{answer}");
    let moved = curl(&sandbox, &gateway, &request("", "/npm/moved")).await;
    assert!(moved.contains("307") && !moved.contains("echo"), "{moved}");
    assert_contains(
        curl(&sandbox, &gateway, &request("-H 'Host: elsewhere'", "/npm/a")).await,
        "only for the Host",
    );
    for (options, path) in
        [("-X PUT", "/npm/a"), ("", "/npm/../admin"), ("", "/npm/..%2fadmin"), ("", "/npmx")]
    {
        assert_contains(
            curl(&sandbox, &gateway, &request(options, path)).await,
            "not for this method or path",
        );
        let plain = curl(&allowed, &gateway, &request(options, path)).await;
        assert!(plain.contains("echo") && !plain.contains("host-secret"), "{plain}");
    }

    assert_contains(curl(&sandbox, &for_another, &request("", "/npm/a")).await, "403");
    let untouched = format!("--cacert {} https://{host}/npm/a", upstream.authority);
    let untouched = curl(&allowed, &for_another, &untouched).await;
    assert!(untouched.contains("echo") && !untouched.contains("host-secret"), "{untouched}");
    assert_eq!(world.caller(ADMIN).await.items("/api/audit?action=egress.refused").await.len(), 2);
}
