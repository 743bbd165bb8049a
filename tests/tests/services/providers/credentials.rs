//! Tests how the gateway gets and uses each cloud's credentials. Every address from which it can fetch one is the test's
//! own.

use super::*;

/// Has the provider's own library check a recorded request. Returns what it prints.
async fn verified(world: &World, check: &str, mut request: Value, secret: &str) -> String {
    request["secret"] = secret.into();
    world.laptop.write("../request.json", request.to_string());
    world.laptop.write("../verify.py", include_str!("verify.py"));
    world.laptop.run(&format!("model-sdks-python ../verify.py {check} <../request.json")).await
}

/// Starts an install whose cloud upstreams have no Secret, and a sandbox that uses `provider`.
async fn with_pod_identity(provider: Provider, env: &[(&str, String)]) -> (World, Recorder, Sandbox) {
    let (mut world, recorder) = (World::new().await, Recorder::start().await);
    let mut upstreams = upstreams_at(&recorder.url);
    upstreams[name_of(provider)]["secretName"] = "".into();
    world.use_upstreams(&upstreams, "unused", env).await;
    let sandbox = world.working_on(provider, Default::default()).await;
    (world, recorder, sandbox)
}

#[tokio::test]
async fn slow_botocore_and_google_auth_accept_what_the_gateway_signs_with_a_secrets_keys() {
    let (mut world, recorder) = (World::new().await, Recorder::start().await);
    let mut upstreams = upstreams_at(&recorder.url);
    let arn = "arn:aws:bedrock:eu-central-1:123456789012:application-inference-profile/abc";
    upstreams["bedrock"]["models"] = json!({"claude-mapped": arn});
    world.use_upstreams(&upstreams, "the-api-key", &[]).await;
    let sandbox = world.working_on(Provider::Bedrock, Default::default()).await;
    ask(&world, &sandbox, Provider::Bedrock, "claude-a").await;
    assert_eq!(recorder.last()["headers"]["authorization"], "Bearer the-api-key");

    world.set_upstream_secret(Provider::Bedrock, "accessKeyId", "THEKEYID");
    world.set_upstream_secret(Provider::Bedrock, "secretAccessKey", "the-secret");
    for model in ["claude-a", "claude-mapped"] {
        ask(&world, &sandbox, Provider::Bedrock, model).await;
        assert_eq!(
            verified(&world, "aws", recorder.last(), "the-secret").await,
            "THEKEYID eu-central-1 bedrock True"
        );
        world.set_upstream_secret(Provider::Bedrock, "sessionToken", "the-session");
    }
    assert_contains(&recorder.last()["target"], "application-inference-profile%2Fabc");
    assert_eq!(
        verified(&world, "aws", recorder.last(), "another").await,
        "THEKEYID eu-central-1 bedrock False"
    );

    let sandbox = world.working_on(Provider::Vertex, Default::default()).await;
    ask(&world, &sandbox, Provider::Vertex, "claude-a").await;
    let key = std::fs::read_to_string(world.secrets.path().join("vertex/key")).unwrap();
    assert_eq!(
        verified(&world, "google", recorder.last(), &key).await,
        "gateway@example.com https://www.googleapis.com/auth/cloud-platform"
    );
}

#[tokio::test]
async fn a_pods_role_is_fetched_once_and_its_token_reaches_no_sandbox_even_in_an_error() {
    let (issuer, token) = (Recorder::start().await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&token, "the-pods-token").unwrap();
    let (token, expires) = (token.path().display().to_string(), "2100-01-01T00:00:00Z");
    let from_sts = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>THEROLE</AccessKeyId>\
         <SecretAccessKey>the-secret</SecretAccessKey><SessionToken>the-session-token</SessionToken>\
         <Expiration>{expires}</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
    );
    let from_agent = json!({"AccessKeyId": "THEROLE", "SecretAccessKey": "the-secret", "Token": "the-session-token", "Expiration": expires});
    let service_account_role = vec![
        ("AWS_WEB_IDENTITY_TOKEN_FILE", token.clone()),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/hangar".into()),
        ("AWS_ENDPOINT_URL_STS", issuer.url.clone()),
    ];
    let pod_identity = vec![
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", issuer.url.clone()),
    ];
    for (env, credentials) in [(service_account_role, from_sts), (pod_identity, from_agent.to_string())] {
        issuer.answer.lock().unwrap().1 = credentials;
        issuer.requests.lock().unwrap().clear();
        let (world, recorder, sandbox) = with_pod_identity(Provider::Bedrock, &env).await;
        let invoke = async || ask(&world, &sandbox, Provider::Bedrock, "claude-a").await;
        assert_eq!([invoke().await, invoke().await], ["200 {}"; 2]);
        assert_contains(issuer.last(), "the-pods-token");
        assert_eq!(issuer.requests.lock().unwrap().len(), 1);
        assert_eq!(recorder.last()["headers"]["x-amz-security-token"], "the-session-token");
        assert_contains(&recorder.last()["headers"]["authorization"], "Credential=THEROLE/");

        let quoting = json!({"message": "the-session-token is not valid.\n\nThe Canonical String was: the-session-token"});
        *recorder.answer.lock().unwrap() = (StatusCode::FORBIDDEN, quoting.to_string());
        let refusal = invoke().await;
        assert!(refusal.starts_with("424") && refusal.contains("(403): [hidden] is not valid."), "{refusal}");
        assert!(!(refusal + &world.gateway.log()).contains("the-session-token"));
        invoke().await;
        assert_eq!(
            issuer.requests.lock().unwrap().len(),
            2,
            "a credential that was refused is fetched again"
        );
    }
    let (world, _, sandbox) = with_pod_identity(Provider::Bedrock, &[]).await;
    assert_contains(ask(&world, &sandbox, Provider::Bedrock, "claude-a").await, "pod has no AWS identity");
}

#[tokio::test]
async fn a_workload_identitys_token_is_fetched_once_and_its_absence_is_named() {
    let issuer = Recorder::start().await;
    *issuer.answer.lock().unwrap() = (StatusCode::NOT_FOUND, "no such account".into());
    let env = [("GCE_METADATA_HOST", issuer.url.replace("http://", ""))];
    let (world, recorder, sandbox) = with_pod_identity(Provider::Vertex, &env).await;
    let predict = async || ask(&world, &sandbox, Provider::Vertex, "claude-a").await;
    let refusal = predict().await;
    assert!(
        refusal.starts_with("424") && refusal.contains("no Google token for the pod's workload identity"),
        "{refusal}"
    );

    let token = json!({"access_token": "the-pods-token", "expires_in": 3600, "token_type": "Bearer"});
    *issuer.answer.lock().unwrap() = (StatusCode::OK, token.to_string());
    assert_eq!([predict().await, predict().await], ["200 {}"; 2]);
    assert_eq!(recorder.last()["headers"]["authorization"], "Bearer the-pods-token");
    let is_for_token = |request: &&Value| request["target"].to_string().contains("/token");
    assert_eq!(issuer.requests.lock().unwrap().iter().filter(is_for_token).count(), 2);
}
