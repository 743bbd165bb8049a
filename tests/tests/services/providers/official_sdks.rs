//! Holds the scripted model's streams, as the gateway relays and meters them, to the providers' own SDKs for Python.

use super::*;

#[tokio::test]
async fn slow_each_providers_sdk_reads_the_stream_and_the_usage_that_was_metered() {
    let mut world = World::new().await;
    world.use_upstreams(&upstreams_at(&setting("MODEL_URL")), &setting("MODEL_KEY"), &[]).await;
    world.laptop.write("../read.py", include_str!("official_sdks.py"));
    for provider in PROVIDERS {
        let sandbox = world.working_on(provider, Default::default()).await;
        let (name, gateway, token) =
            (name_of(provider), world.gateway.url(8080), sandbox.token.agent_token());
        let read = world
            .laptop
            .run(&format!("model-sdks-python ../read.py {name} {gateway}/model {}", token.expose()))
            .await;
        let metered =
            format!("SELECT input, output FROM model_usage WHERE session_id = '{}'", sandbox.session);
        assert_eq!(
            read,
            format!("Grüße aus dem Strom {}", world.database.read(&metered).await),
            "{provider}"
        );
    }
}
