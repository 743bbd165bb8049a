//! Tests which credentials a sandbox holds, and that what a repository or an agent plants there gains nothing.

use hangar_tests::scene::{Scene, condition};
use hangar_tests::web::text;
use hangar_tests::{assert_contains, setting};
use serde_json::json;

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
