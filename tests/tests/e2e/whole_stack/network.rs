//! Tests what a sandbox can reach on the network, with NetworkPolicy enforced and without.

use hangar_tests::scene::{Scene, condition, model_requests};
use hangar_tests::web::text;
use hangar_tests::{assert_contains, setting, unique};
use serde_json::json;

/// Builds a shell command that connects to all targets in parallel, and prints the names of those that accept.
fn connect_script(targets: &[(&str, String)]) -> String {
    let one = |(name, address): &(&str, String)| {
        format!(
            "(timeout 3 bash -c ': <>/dev/tcp/{}' 2>/dev/null && echo {name}) &",
            address.replace(':', "/")
        )
    };
    format!("({} wait) | sort | xargs echo open:", targets.iter().map(one).collect::<String>())
}

/// Turns off the stack's NetworkPolicy enforcement until this value is dropped.
struct EnforcerOff;

impl EnforcerOff {
    fn new() -> Self {
        assert!(std::process::Command::new("policy-enforcer").arg("off").status().unwrap().success());
        Self
    }
}

impl Drop for EnforcerOff {
    fn drop(&mut self) {
        assert!(std::process::Command::new("policy-enforcer").arg("on").status().unwrap().success());
    }
}

#[tokio::test]
async fn a_sandbox_reaches_only_the_gateway_and_the_companion_port() {
    let scene = Scene::alone().await;
    let neighbour = scene.session("app").await;
    let listen = "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 7000, Listen => 9); 1 while $s->accept'";
    scene.turn(&neighbour, &format!("setsid {listen} >/dev/null 2>&1 &")).await;
    let pod = scene.phase("session", &neighbour, "Ready").await["pod"].take();
    let service = async |what: &str, port: u16| {
        format!("{}:{port}", text(&scene.get(what).await.unwrap()["spec"]["clusterIP"]))
    };
    let node = |name| setting(name).replace("http://", "");
    let targets = [
        ("canary", service("-n hangar service hangar-gateway", 8082).await),
        ("companions", service("-n hangar service hangar-companions", 8081).await),
        ("dns", node("FORGE_URL").replace("3000", "53")),
        ("gateway", service("-n hangar service hangar-gateway", 8080).await),
        ("gitea", node("FORGE_URL")),
        ("kubernetes", service("-n default service kubernetes", 443).await),
        ("model", node("MODEL_URL")),
        ("postgres", service("-n hangar service hangar-postgres", 5432).await),
        (
            "sandbox",
            format!(
                "{}:7000",
                text(&scene.get(&format!("pod {}", text(&pod))).await.unwrap()["status"]["podIP"])
            ),
        ),
        ("web", service("-n hangar service hangar-server", 8080).await),
    ];
    let ask_dns = format!(
        r"exec 3<>/dev/udp/{}; printf '\0\1\1\0\0\1\0\0\0\0\0\0\1a\0\0\1\0\1' >&3; timeout 2 head -c 1 <&3 | wc -c",
        targets[2].1.replace(':', "/")
    );
    let probe = format!("{}; {ask_dns}; git ls-remote origin main | wc -l", connect_script(&targets));
    scene.shell.write("probe", probe);
    let session = scene.session(&scene.repository("cp ../probe .; commit a", json!({})).await).await;
    assert_eq!(scene.reply(&session, "bash probe").await, "open: companions gateway\n0\n1");

    // As a control, the same probe with enforcement off must reach every target.
    let _off = EnforcerOff::new();
    assert_eq!(
        scene.reply(&session, "bash probe").await,
        format!("open: {}\n1\n1", targets.map(|(name, _)| name).join(" "))
    );
}

#[tokio::test]
async fn with_the_enforcer_off_no_agent_runs() {
    let scene = Scene::alone().await;
    let repository =
        scene.repository("true", json!({"setup": "git push origin HEAD:refs/heads/hangar/setup-ran"})).await;
    let branches =
        async || scene.in_gitea(&repository, "main", "git ls-remote origin 'hangar/*' | wc -l").await;
    let test = "helm test hangar -n hangar --logs";
    let lines = scene.shell.run(test).await;
    for line in [
        "ok    database: ",
        "ok    isolation: a sandbox reaches the gateway, and neither",
        "WARN  sign-in: trusted login is on",
        "ok    model key: ",
        "ok    credential acme: on its Repositories it may push",
        "ok    repository app: ",
    ] {
        assert_contains(&lines, line);
    }
    let off = EnforcerOff::new();
    assert_contains(scene.shell.fail(test).await, "does not enforce NetworkPolicy");
    let (session, marker) = (scene.session(&repository).await, unique("unguarded"));
    let turn = scene.ended(&scene.dispatch(&session, &format!("echo {marker}")).await).await;
    assert_eq!([&turn["phase"], &condition(&turn, "Complete")["reason"]], ["Failed", "NotIsolated"]);
    let status = scene.phase("session", &session, "Failed").await;
    assert_eq!(condition(&status, "Isolated")["status"], "False");
    assert_contains(&condition(&status, "Ready")["message"], "does not enforce NetworkPolicy");
    assert!(model_requests(&marker).await.is_empty() && branches().await == "0");

    drop(off);
    assert_eq!(scene.reply(&session, &format!("echo {marker}")).await, marker);
    assert_eq!(branches().await, "1");
}
