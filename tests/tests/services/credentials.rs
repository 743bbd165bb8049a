//! Tests how the gateway connects and authenticates to a forge, and where it may send a credential.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use hangar_store::operator::RepositoryRow;
use hangar_tests::{MEMBER1, assert_contains, eventually, unique};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::backend::{TOKEN, serve};
use crate::harness::program::fresh_address;
use crate::harness::{Forge, World};

async fn put_library(world: &World, url: &str) {
    let library = RepositoryRow { name: "library".into(), url: url.parse().unwrap(), ..world.app.clone() };
    world.operator.put_repository(&library).await.unwrap();
}

#[tokio::test]
async fn a_token_rotates_without_a_restart_and_the_forges_errors_are_explained() {
    let world = World::new().await;
    let agent = world.sandbox(MEMBER1, "topic").await.shell;
    *world.backend.passwords.lock().unwrap() = [("rotated".into(), ("/".into(), true))].into();
    assert_contains(agent.fail("git fetch").await, "the forge refused the credential \"acme\"");
    world.set_secret("rotated\r\n");
    agent.run("git fetch").await;

    let fetch = format!("git fetch {}", world.gateway.git("library"));
    for (path, explanation) in [
        ("acme/renamed.git", "redirects"),
        ("acme/absent.git", "the forge has no"),
        ("acme-two/app.git", "may only be sent to"),
    ] {
        put_library(&world, &format!("{}/{path}", world.backend.url)).await;
        assert_contains(agent.fail(&fetch).await, explanation);
    }
    assert!(!world.gateway.log().contains("rotated") && !world.gateway.log().contains(TOKEN));
}

/// Starts an HTTP proxy that tunnels every CONNECT to `target`, and records each request's head in `asked`. Returns the
/// proxy's URL.
pub async fn connect_proxy(target: String, asked: Arc<Mutex<Vec<String>>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let mut client = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(client.read_line(&mut head).await.unwrap(), 0);
            }
            asked.lock().unwrap().push(head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut forge = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut forge).await });
        }
    });
    url
}

#[tokio::test]
async fn slow_https_with_a_private_authority_directly_and_through_a_proxy() {
    for forge in [Forge::HttpBackend, Forge::Gitea] {
        over_https(World::on(forge).await).await;
    }
}

async fn over_https(world: World) {
    let (forge, path) = world.app.url.as_str().trim_start_matches("http://").split_once('/').unwrap();
    let (address, folder) = (fresh_address(), world.laptop.folder());
    let new = "openssl req -x509 -newkey rsa:2048 -nodes -days 1";
    let leaf =
        format!("-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{address},DNS:forge.invalid");
    let make = format!(
        "{new} -subj /CN=ca -keyout ca.key -out ca.crt; {new} -subj /CN=forge -CA ca.crt -CAkey ca.key {leaf} -keyout forge.key -out forge.crt"
    );
    world.laptop.run(&make).await;
    let listen =
        format!("OPENSSL-LISTEN:8443,bind={address},reuseaddr,fork,verify=0,cert=forge.crt,key=forge.key");
    let mut tls = tokio::process::Command::new("socat");
    let tls = tls.args([listen, format!("TCP:{forge}")]).current_dir(&folder);
    let _tls = tls.stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually(async || TcpStream::connect((address, 8443)).await.map_err(|error| error.to_string())).await;

    let asked = Arc::default();
    let proxy = connect_proxy(format!("{address}:8443"), Arc::clone(&asked)).await;
    let authority = ("HANGAR_CA_FILE", folder.join("ca.crt").display().to_string());
    for (host, env, trusted) in [
        (format!("{address}:8443"), vec![], false),
        (format!("{address}:8443"), vec![authority.clone()], true),
        ("forge.invalid".into(), vec![authority, ("ALL_PROXY", proxy)], true),
    ] {
        let url = format!("https://{host}/{path}");
        world
            .operator
            .put_repository(&RepositoryRow { url: url.parse().unwrap(), ..world.app.clone() })
            .await
            .unwrap();
        let credentials = ("HANGAR_CREDENTIALS", json!({"acme": {"urlPrefix": url}}).to_string());
        let (gateway, branch) =
            (world.another_gateway(&[env, vec![credentials]].concat()).await, unique("topic"));
        let work = format!(
            "git clone -q {} .; head -c 2M /dev/urandom >large; commit a; git push -q origin HEAD:{branch}",
            gateway.git("app")
        );
        match world.joined(MEMBER1, &branch).await.shell.attempt(&work).await {
            Ok(_) => assert!(trusted),
            Err(output) => assert!(!trusted && output.contains("UnknownIssuer"), "{output}"),
        }
        assert_eq!(world.tip(&branch).await.is_some(), trusted);
    }
    assert_contains(&asked.lock().unwrap()[0], "CONNECT forge.invalid:443");
}

/// Starts a double of the two GitHub REST calls that mint an installation token, and returns its URL. New tokens last
/// for `minutes`, and each request for a token is recorded in `minted`.
async fn start_github_app_api(
    world: &World,
    public_key: &str,
    minutes: Arc<AtomicI64>,
    minted: Arc<Mutex<Vec<Value>>>,
) -> String {
    let (key, passwords) =
        (DecodingKey::from_rsa_pem(public_key.as_bytes()).unwrap(), world.backend.passwords.clone());
    let is_app = move |headers: &HeaderMap| {
        let jwt = headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap();
        let (now, token) = (
            Timestamp::now().as_second(),
            jsonwebtoken::decode::<Value>(jwt, &key, &Validation::new(Algorithm::RS256)),
        );
        let claims = token.map(|token| token.claims).unwrap_or_default();
        let fits = claims["iss"] == "123456"
            && claims["iat"].as_i64() <= Some(now)
            && claims["exp"].as_i64() <= Some(now + 600);
        fits.then_some(()).ok_or((
            StatusCode::UNAUTHORIZED,
            Json(json!({"message": "A JSON web token could not be decoded"})),
        ))
    };
    let is_app_too = is_app.clone();
    let installation =
        move |headers: HeaderMap| async move { is_app_too(&headers).map(|()| Json(json!({"id": 7}))) };
    let mint = move |Path(id): Path<u32>, headers: HeaderMap, Json(wanted): Json<Value>| async move {
        assert_eq!(id, 7);
        is_app(&headers).map(|()| {
            let (token, prefix) =
                (unique("ghs"), format!("/acme/{}.git/", wanted["repositories"][0].as_str().unwrap()));
            passwords
                .lock()
                .unwrap()
                .insert(token.clone(), (prefix, wanted["permissions"]["contents"] == "write"));
            minted.lock().unwrap().push(wanted);
            let expires_at = Timestamp::now() + SignedDuration::from_mins(minutes.load(Ordering::Relaxed));
            (StatusCode::CREATED, Json(json!({"token": token, "expires_at": expires_at})))
        })
    };
    let routes = Router::new().route("/repos/acme/{name}/installation", get(installation));
    let routes = routes.route("/app/installations/{id}/access_tokens", post(mint));
    serve(routes.layer(axum::middleware::from_fn(crate::harness::openapi::enforce))).await
}

#[tokio::test]
async fn a_github_apps_tokens_are_scoped_reused_and_refreshed() {
    let mut world = World::new().await;
    let new_key = async || world.laptop.run("openssl genrsa -traditional 2048 | tee key.pem").await;
    let (wrong_key, key) = (new_key().await, new_key().await);
    let (minutes, minted) = (Arc::new(AtomicI64::new(60)), Arc::<Mutex<Vec<Value>>>::default());
    let api = start_github_app_api(
        &world,
        &world.laptop.run("openssl rsa -in key.pem -pubout").await,
        minutes.clone(),
        minted.clone(),
    )
    .await;
    put_library(&world, &world.backend.create_repository("library", "sha1").await).await;
    let app =
        json!({"acme": {"urlPrefix": world.backend.url, "githubApp": {"appId": 123456, "apiUrl": api}}});
    let gateway = world.another_gateway(&[("HANGAR_CREDENTIALS", app.to_string())]).await;
    let agent = world.joined(MEMBER1, "topic").await.shell;
    let clone = format!("git clone -q {} .", gateway.git("app"));

    assert_contains(agent.fail(&clone).await, "not an RSA key");
    world.set_secret(&wrong_key);
    assert_contains(agent.fail(&clone).await, "could not be decoded");
    world.set_secret(&key.replace('\n', "\r\n"));
    agent
        .run(&format!(
            "{clone}; commit a; git push -q origin HEAD:topic; git ls-remote {}",
            gateway.git("library")
        ))
        .await;
    let scope = |name, access| json!({"repositories": [name], "permissions": {"contents": access}});
    assert_eq!(*minted.lock().unwrap(), [scope("app", "write"), scope("library", "read")]);

    world.backend.passwords.lock().unwrap().clear();
    minutes.store(5, Ordering::Relaxed);
    assert_contains(agent.fail("git fetch").await, "the forge refused the credential");
    agent.run("git -c protocol.version=0 ls-remote; git -c protocol.version=0 ls-remote").await;
    assert_eq!(minted.lock().unwrap().len(), 4, "a revoked token is replaced, and so is one about to expire");

    // Stop the first gateway by replacing it. It has no GitHub App configured, so it must not lease the task that opens
    // the pull request.
    world.gateway = gateway;
    world
        .operator
        .put_repository(&RepositoryRow { forge: hangar_domain::forge::Forge::GitHub, ..world.app.clone() })
        .await
        .unwrap();
    let session = world.database.read("SELECT id FROM sessions").await;
    world.caller(MEMBER1).await.post(&format!("/api/sessions/{session}/pull-request"), json!({})).await;
    assert_eq!(
        minted.lock().unwrap()[4]["permissions"],
        json!({"contents": "read", "pull_requests": "write"})
    );
}

#[tokio::test]
async fn an_lfs_link_gets_the_credential_only_below_its_repository() {
    let world = World::new().await;
    let reports_authorization = async |headers: HeaderMap| headers.contains_key("authorization").to_string();
    let store = serve(Router::new().fallback(reports_authorization)).await;
    let link = Arc::new(Mutex::new(String::new()));
    let (offered, signed) = (link.clone(), format!("{store}/object?signature=x"));
    let batch = async move |Json(mut batch): Json<Value>| {
        batch["objects"][0]["actions"] = json!({"download": {"href": *offered.lock().unwrap()}});
        Json(batch)
    };
    let routes = Router::new().route("/acme/library.git/info/lfs/objects/batch", post(batch));
    let routes = routes.route("/acme/library.git/moved", get(axum::response::Redirect::temporary(&signed)));
    let forge = serve(routes.fallback(reports_authorization)).await;
    put_library(&world, &format!("{forge}/acme/library")).await;
    let gateway = world
        .another_gateway(&[("HANGAR_CREDENTIALS", json!({"acme": {"urlPrefix": forge}}).to_string())])
        .await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    for (href, gets_credential) in [
        (format!("{forge}/acme/library.git/info/lfs/x"), true),
        (format!("{forge}/acme/library.git/moved"), false),
        (format!("{forge}/other/x"), false),
        (format!("{store}/acme/library.git/x"), false),
    ] {
        link.lock().unwrap().clone_from(&href);
        let url = format!("{}/info/lfs/objects/{}/1", gateway.git("library"), "a".repeat(64));
        let answer = sandbox.request(reqwest::Method::GET, url).send().await.unwrap().text().await.unwrap();
        assert_eq!(answer, gets_credential.to_string(), "{href}");
    }
}
