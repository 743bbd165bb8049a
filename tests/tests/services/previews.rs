//! Tests who gets into a preview, with this file in the companion's place and two server replicas.

use std::time::Duration;

use axum::Router;
use axum::http::HeaderMap;
use hangar_domain::preview::Call;
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use crate::harness::program::Program;
use crate::harness::{Sandbox, World};

async fn replica(world: &World) -> Program {
    let settings =
        [("HANGAR_PREVIEW_DOMAIN", "previews.example"), ("HANGAR_PUBLIC_URL", "http://hangar.example")];
    world.another_server(&settings.map(|(name, value)| (name, value.to_owned()))).await
}

/// Sends a request for `url` to this replica, as an ingress would.
fn visit(replica: &Program, url: &Url) -> RequestBuilder {
    let client = Client::builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    client.get(replica.url(8080) + &url[url::Position::BeforePath..]).header("host", url.host_str().unwrap())
}

fn location(response: &Response) -> Url {
    response.headers()["location"].to_str().unwrap().parse().unwrap()
}

async fn follow_link(person: &Caller, session: impl std::fmt::Display, port: u16) -> Response {
    person
        .request(Method::GET, &format!("/sessions/{session}/previews/{port}?path=/page"))
        .send()
        .await
        .unwrap()
}

/// Answers each call as a companion does.
async fn answer_calls(sandbox: &Sandbox) {
    loop {
        for Call { id, port, replica } in
            serde_json::from_value::<Vec<_>>(sandbox.call("previews/calls", Value::Null).await.1).unwrap()
        {
            let request = Client::new().post(format!("http://{replica}/companion/v1/previews/calls/{id}"));
            let request = request
                .bearer_auth(sandbox.token.expose())
                .header("connection", "upgrade")
                .header("upgrade", "any");
            let mut tunnel = request.send().await.unwrap().upgrade().await.unwrap();
            let mut local = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut tunnel, &mut local).await });
        }
    }
}

/// Starts a server that shows a request's headers, and echoes whatever is sent after an upgrade.
async fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let upgrade = async |request: axum::extract::Request| {
        tokio::spawn(async move {
            let (mut reader, mut writer) =
                tokio::io::split(hyper_util::rt::TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
            tokio::io::copy(&mut reader, &mut writer).await
        });
        (axum::http::StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "websocket")])
    };
    let routes = Router::new()
        .route("/socket", axum::routing::get(upgrade))
        .fallback(async |headers: HeaderMap| format!("echo {headers:?}"));
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, routes).into_future());
    port
}

#[tokio::test]
async fn slow_a_pass_is_for_one_preview_at_any_replica_and_ends_with_its_persons_right() {
    let mut world = World::new().await;
    let (first, second, port) = tokio::join!(replica(&world), replica(&world), echo_server());
    world.server = first;
    let (sandbox, colleague) = (world.joined(MEMBER1, "").await, world.caller(MEMBER2).await);
    world.database.read("UPDATE sandboxes SET ready_at = now()").await;
    let entrance = location(&follow_link(&colleague, sandbox.session, port).await);
    let entered = visit(&second, &entrance).send().await.unwrap();
    let (page, cookie) =
        (location(&entered), entered.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap());
    assert_eq!(page.path(), "/page");
    assert_eq!(visit(&second, &entrance).send().await.unwrap().status(), 401, "a ticket works once");
    let stranger = visit(&second, &page).header("accept", "text/html").send().await.unwrap();
    assert_eq!(
        location(&stranger).as_str(),
        format!("http://hangar.example/sessions/{}/previews/{port}?path=%2Fpage", sandbox.session)
    );

    let read = async |request: RequestBuilder| {
        request.header("cookie", cookie).send().await.unwrap().text().await.unwrap()
    };
    let other_port = page.as_str().replace(&format!("//{port}-"), "//1-").parse().unwrap();
    assert_contains(read(visit(&second, &other_port)).await, "open this preview from its session's room");
    assert_contains(
        read(visit(&second, &page).header("origin", "http://other.previews.example")).await,
        "another page may not",
    );
    assert_contains(read(visit(&second, &page).header("service-worker", "script")).await, "may not install");
    let using = async {
        let seen = read(visit(&second, &page.join("/api/me").unwrap())).await;
        assert!(seen.starts_with("echo") && seen.contains("localhost") && !seen.contains("hangar"), "{seen}");
        let socket = visit(&second, &page.join("/socket").unwrap())
            .header("connection", "upgrade")
            .header("upgrade", "websocket");
        let mut socket = socket.header("cookie", cookie).send().await.unwrap().upgrade().await.unwrap();
        socket.write_u8(7).await.unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), 7);
        world.restrict("app", &[MEMBER1], &[]).await;
        assert!(tokio::time::timeout(Duration::from_secs(30), socket.read_u8()).await.unwrap().is_err());
    };
    tokio::select! {
        () = using => {}
        () = answer_calls(&sandbox) => {}
    }
    assert_contains(read(visit(&second, &page)).await, "sets access");
    assert_eq!(follow_link(&colleague, sandbox.session, port).await.status(), 404);
    assert_eq!(world.caller(ADMIN).await.items("/api/audit?action=preview.opened").await.len(), 1);
}

#[tokio::test]
async fn there_is_none_unless_the_chart_turns_them_on_and_none_of_a_persons_own_machine() {
    let mut world = World::new().await;
    let (sandbox, owner) = (world.joined(MEMBER1, "").await, world.caller(MEMBER1).await);
    assert_contains(
        follow_link(&owner, sandbox.session, 80).await.text().await.unwrap(),
        "server.previewDomain",
    );
    world.server = replica(&world).await;
    let owner = world.caller(MEMBER1).await;
    owner.create("/api/companions", json!({"name": "laptop"})).await;
    let local = owner.create("/api/sessions", json!({"repository": "app", "companion": "laptop"})).await;
    assert_contains(follow_link(&owner, text(&local["id"]), 80).await.text().await.unwrap(), "never reaches");
}
