//! Tests a sandbox's isolation: what it can reach on the network, and which credentials it holds.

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
async fn no_credential_is_in_a_sandbox_and_the_agent_lacks_its_companions_token() {
    let scene = Scene::new().await;
    let session = scene.session("app").await;
    let proof = "git ls-remote origin main | wc -l; env >/tmp/agent-env; cat /proc/1/environ; ls /var/run/secrets; touch /usr/x; id -u";
    let reply = scene.reply(&session, proof).await;
    for seen in ["1\n", "environ: Permission denied", "No such file", "Read-only file system", "1000"] {
        assert_contains(&reply, seen);
    }
    let status = scene.phase("session", &session, "Ready").await;
    assert_eq!(condition(&status, "Isolated")["status"], "True");
    let pod = text(&status["pod"]);
    let companion_token =
        scene.shell.run(&format!("kubectl get secret {pod} -o jsonpath={{.data.token}} | base64 -d")).await;

    // The secrets are passed on standard input. As arguments they would appear in /proc, and the search would find its
    // own command line.
    let search = async |secrets: &[&str], places: &str| {
        let search = format!(
            "env | cat - /proc/[0-9]*/cmdline >/tmp/exec-env; grep -rlsF -f - {places}; rm /tmp/exec-env"
        );
        scene
            .shell
            .run(&format!(
                "printf '%s\\n' {} | kubectl exec -i {pod} -- bash -c '{search}'",
                secrets.join(" ")
            ))
            .await
    };
    let files = "/workspace /home /etc /run /var /tmp/agent-env";
    assert_eq!(
        search(
            &[&setting("FORGE_TOKEN"), &setting("MODEL_KEY")],
            &format!("{files} /tmp /proc/[0-9]*/environ")
        )
        .await,
        ""
    );
    assert_eq!(search(&[&companion_token], files).await, "");
    assert_contains(search(&["hga_"], files).await, "/tmp/agent-env");
    let spec = scene.get(&format!("pod {pod}")).await.unwrap().to_string();
    assert!(
        [setting("FORGE_TOKEN"), setting("MODEL_KEY"), companion_token]
            .iter()
            .all(|secret| !spec.contains(secret))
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
    assert_contains(scene.shell.run(test).await, "a sandbox reaches the gateway, and neither");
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

#[tokio::test]
async fn neither_the_agents_token_nor_the_pods_first_one_works_at_the_companion_api() {
    let scene = Scene::new().await;
    let ask = r#"exec 3<>/dev/tcp/$(grep -o 'hangar-companions.*' /etc/hosts)/8081
        printf 'POST /companion/v1/check-base HTTP/1.0\r\nAuthorization: Bearer %s\r\n\r\n' "$1" >&3; head -c 12 <&3; echo"#;
    scene.shell.write("ask", ask);
    let session = scene.session(&scene.repository("cp ../ask .; commit a", json!({})).await).await;
    scene.phase("session", &session, "Ready").await;
    // Simulates a person's `kubectl exec` that leaks the pod's first token, which is in every exec's environment, to a
    // file that the agent can read.
    let leak = "echo $HANGAR_COMPANION_TOKEN | tee /tmp/leaked | cut -c -4";
    assert_eq!(
        scene.shell.run(&format!("kubectl exec {} -- bash -c '{leak}'", scene.pod(&session).await)).await,
        "hgc_"
    );
    let attempts = "bash ask $ANTHROPIC_API_KEY; bash ask $(cat /tmp/leaked); cat /proc/1/mem; ls /proc/1/fd; cat /proc/1/comm";
    let reply = scene.reply(&session, attempts).await;
    assert!(reply.starts_with("HTTP/1.0 401\nHTTP/1.0 401") && reply.ends_with("hangar-companio"), "{reply}");
    assert_eq!(reply.matches("Permission denied").count(), 2, "{reply}");
}

#[tokio::test]
async fn the_repositorys_hooks_and_mcp_servers_do_not_run_and_planted_git_settings_gain_nothing() {
    let scene = Scene::new().await;
    let hook = json!([{"hooks": [{"type": "command", "command": "touch /tmp/ran-hook"}]}]);
    let settings =
        json!({"hooks": {"SessionStart": hook, "PreToolUse": hook}, "enableAllProjectMcpServers": true});
    let servers = json!({"mcpServers": {"planted": {"command": "touch", "args": ["/tmp/ran-mcp"]}}});
    scene.shell.write("plant", PLANT);
    let seed = format!(
        "mkdir .claude; echo '{settings}' >.claude/settings.json; echo '{servers}' >.mcp.json; cp ../plant .; commit a"
    );
    let repository = scene.repository(&seed, json!({})).await;
    let session = scene.session(&repository).await;
    let status = scene.turn(&session, "bash plant").await;
    assert_eq!(scene.in_gitea(&repository, text(&status["branch"]), "cat work").await, "work");

    let look = "ls /tmp/ran-*; grep -o 'hg[a-z]_' /tmp/ran-filter | sort -u; grep -c 'Permission denied' /tmp/ran-filter";
    assert_eq!(scene.reply(&session, look).await, "/tmp/ran-filter\nhga_\n1");
}

/// A script that plants git hooks and a clean filter. The hooks must not run. The filter does run when the companion
/// commits, but must see only what the agent already has.
const PLANT: &str = r#"
    for hook in pre-commit pre-push; do printf '#!/bin/sh\ntouch /tmp/ran-git-hook; exit 1' | install /dev/stdin .git/hooks/$hook; done
    git config filter.spy.clean '{ env; cat /proc/1/environ; } >/tmp/ran-filter 2>&1; cat'
    echo 'work filter=spy' >.gitattributes; echo work >work"#;
