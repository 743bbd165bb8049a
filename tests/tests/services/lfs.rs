//! Tests how many calls a Git LFS transfer costs the forge.

use std::sync::{Arc, Mutex};

use axum::routing::{get, post};
use axum::{Json, Router};
use hangar_store::operator::RepositoryRow;
use hangar_tests::MEMBER1;
use hangar_tests::web::text;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::World;
use crate::harness::backend::serve;

#[tokio::test]
async fn the_forge_is_asked_once_for_a_hundred_objects_and_again_only_for_a_link_that_is_used_or_stale() {
    let world = World::new().await;
    let (sizes, store) =
        (Arc::<Mutex<Vec<usize>>>::default(), serve(Router::new().fallback(get("bytes"))).await);
    let asked = sizes.clone();
    let batch = async move |Json(mut batch): Json<Value>| {
        let objects = batch["objects"].as_array_mut().unwrap();
        asked.lock().unwrap().push(objects.len());
        for object in objects {
            // An object's size doubles as its link's lifetime.
            object["actions"] = json!({"download": {"href": store, "expires_in": object["size"]}});
        }
        Json(batch)
    };
    let forge = serve(Router::new().route("/acme/library.git/info/lfs/objects/batch", post(batch))).await;
    let url = format!("{forge}/acme/library").parse().unwrap();
    world
        .operator
        .put_repository(&RepositoryRow { name: "library".into(), url, ..world.app.clone() })
        .await
        .unwrap();
    let credentials = json!({"acme": {"urlPrefix": forge}}).to_string();
    let gateway = world.another_gateway(&[("HANGAR_CREDENTIALS", credentials)]).await;
    let sandbox = world.joined(MEMBER1, "topic").await;

    let objects = Vec::from_iter((1..=150).map(|size| json!({"oid": format!("{size:064}"), "size": size})));
    let request = sandbox.request(Method::POST, format!("{}/info/lfs/objects/batch", gateway.git("library")));
    let answer = request.json(&json!({"operation": "download", "objects": objects})).send().await.unwrap();
    let answer: Value = answer.json().await.unwrap();
    let download = async |index: usize| {
        let link = text(&answer["objects"][index]["actions"]["download"]["href"]).to_owned();
        assert_eq!(sandbox.request(Method::GET, link).send().await.unwrap().text().await.unwrap(), "bytes");
        sizes.lock().unwrap().clone()
    };
    assert_eq!([download(99).await, download(149).await], [[100, 50], [100, 50]]);
    assert_eq!(download(149).await, [100, 50, 1]);
    assert_eq!(download(0).await, [100, 50, 1, 1]);
}
