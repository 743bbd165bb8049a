//! Tests the companion on a developer's own machine, simulated by an unprivileged user with a clean environment.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use hangar_tests::browser::ENTER;
use hangar_tests::scene::{Scene, assert_remembered, browser, caller, condition};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually, gitea, setting, unique};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// The user and group id of `nobody`.
const USER: u32 = 65534;

struct Laptop {
    home: TempDir,
}

impl Laptop {
    /// Creates a home folder with the companion and the CLI, a git identity, and a clone in `app` whose remote URL
    /// holds the forge's token.
    async fn new(repository: &str) -> Self {
        let laptop = Self { home: TempDir::new().unwrap() };
        std::fs::set_permissions(laptop.home.path(), PermissionsExt::from_mode(0o777)).unwrap();
        let program = std::env::current_exe().unwrap().parent().unwrap().with_file_name("hangar-companion");
        std::fs::copy(program, laptop.home.path().join("hangar-companion")).unwrap();
        let url = gitea::url(repository).replace("//", &format!("//hangar:{}@", setting("FORGE_TOKEN")));
        laptop.run(&format!(
            "ln -s {} claude; git config --global user.name Member; git config --global user.email laptop@example.com
            git clone -q {url} app; echo mine >app/draft", setting("CLAUDE_CODE"))).await;
        laptop
    }

    fn command(&self, script: &str) -> Command {
        let home = self.home.path();
        let mut command = Command::new("/bin/bash");
        command.args(["-ec", script]).uid(USER).gid(USER).current_dir(home).kill_on_drop(true).env_clear();
        command.env("HOME", home).env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", home.display()));
        command
            .env("ANTHROPIC_BASE_URL", setting("MODEL_URL"))
            .env("ANTHROPIC_API_KEY", setting("MODEL_KEY"));
        command
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .env("HANGAR_URL", setting("HANGAR_URL") + "/");
        command
    }

    async fn run(&self, script: &str) -> String {
        let output = self.command(script).output().await.unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Starts the companion in the clone, with its output going to the file `log`.
    fn start(&self, token: &str) -> Child {
        let mut command = self.command("cd app; exec hangar-companion >../log 2>&1");
        command.env("HANGAR_COMPANION_TOKEN", format!("{token}\n")).spawn().unwrap()
    }

    /// Waits until the agent's command has created `~/started`, and removes the file for the next use.
    async fn started(&self) {
        let mark: PathBuf = self.home.path().join("started");
        eventually(async || std::fs::remove_file(&mark).map_err(|error| error.to_string())).await;
    }
}

#[tokio::test]
async fn a_companion_made_on_the_web_runs_its_owners_session_in_a_worktree_until_it_is_revoked() {
    let scene = Scene::new().await;
    let (repository, name) = (scene.repository("true", json!({})).await, unique("laptop"));
    let owner = browser(MEMBER1, "/companions").await;
    owner.write("[name=name]", &format!("{name}{ENTER}")).await;
    owner.sees("output", "hgc_").await;
    let token = owner.evaluate("document.querySelector('output').value").await;
    let session =
        scene.apply("Session", json!({"repository": repository, "person": MEMBER1, "companion": name})).await;
    assert_contains(scene.reason(&session, "CompanionOffline").await, "start it on its machine");

    let laptop = Laptop::new(&repository).await;
    let mut companion = laptop.start(text(&token));
    let status = scene.turn(&session, "id -u; ls; env | grep -c hgc_; echo work >done").await;
    assert_eq!(status["reply"], "65534\nfirst\n0");
    assert_contains(
        laptop.run("cat log").await,
        "permissions bypassed, and no sandbox protects this machine",
    );
    assert_eq!(
        laptop.run("cd app; git status -sb; git worktree list | wc -l").await,
        "## main...origin/main\n?? draft\n2"
    );
    let branch = text(&status["branch"]);
    assert_eq!(
        scene.in_gitea(&repository, branch, "git log -1 --format=%ae; cat done").await,
        "laptop@example.com\nwork"
    );
    assert_eq!(
        scene.sql(&format!("SELECT count(*) FROM creator_records WHERE branch = '{branch}'")).await,
        "0"
    );
    let ready = scene.phase("session", &session, "Ready").await;
    assert!(ready["pod"].is_null() && condition(&ready, "Isolated")["reason"] == "OwnMachine", "{ready}");

    let ask = async || {
        scene
            .ended(
                &scene
                    .apply(
                        "Dispatch",
                        json!({"session": session, "person": MEMBER2, "prompt": "run: ls done"}),
                    )
                    .await,
            )
            .await
    };
    assert_eq!(condition(&ask().await, "Complete")["reason"], "CompanionNotShared");
    owner.go("/companions").await;
    let field = format!("[aria-label$='may use {name}']");
    owner.write(&field, &format!("{MEMBER2}{ENTER}")).await;
    owner.until(&format!("document.querySelector({}).defaultValue !== ''", json!(field))).await;
    owner.screenshot("companions").await;
    assert_eq!(ask().await["reply"], "done");

    owner.click(&format!("[data-confirm^='Revoke {name}']")).await;
    assert!(!companion.wait().await.unwrap().success());
    assert_contains(laptop.run("tail -1 log").await, "revoked");
    scene.reason(&session, "CompanionRevoked").await;
    let audit = caller(ADMIN).await.items("/api/audit?limit=500").await;
    let named = audit.iter().rev().filter(|entry| entry["detail"]["companion"] == name);
    assert_eq!(
        Vec::from_iter(named.map(|entry| text(&entry["action"]))).join(" "),
        "companion.created session.opened companion.connected companion.attached branch.outside_change companion.shared companion.revoked"
    );
    owner.close().await;
}

#[tokio::test]
async fn a_local_companion_kills_only_a_turns_own_processes_and_resumes_after_a_restart() {
    let (scene, owner) = (Scene::new().await, caller(MEMBER1).await);
    let (repository, name) = (scene.repository("true", json!({})).await, unique("laptop"));
    let token = owner.create("/api/companions", json!({"name": name})).await["token"].take();
    let laptop = Laptop::new(&repository).await;
    assert_contains(
        laptop.run("HANGAR_COMPANION_TOKEN=hgc_typo hangar-companion app 2>&1 || true").await,
        "unknown or revoked",
    );
    let (mut companion, mut bystander) =
        (laptop.start(text(&token)), laptop.command("exec sleep 300").spawn().unwrap());
    let on = async |repository: &str| {
        scene.apply("Session", json!({"repository": repository, "person": MEMBER1, "companion": name})).await
    };
    assert_contains(
        scene.failure(&scene.dispatch(&on("app").await, "ls").await, "WrongCheckout").await,
        "not started in a clone of",
    );

    let (session, before, after) = (on(&repository).await, unique("before"), unique("after"));
    let hang =
        format!("echo {before} >>half; setsid sleep 200 & echo $! >~/daemon; touch ~/started; sleep 100");
    let daemon = "grep -s ^State /proc/$(cat daemon)/status | grep -cv zombie || true";
    let cancelled = scene.dispatch(&session, &hang).await;
    laptop.started().await;
    assert_eq!(laptop.run(daemon).await, "1");
    scene.patch(&format!("dispatch {cancelled}"), json!({"cancel": true})).await;
    scene.phase("dispatch", &cancelled, "Cancelled").await;
    assert_eq!(laptop.run(daemon).await, "0");

    let stopped = scene.dispatch(&session, &hang).await;
    laptop.started().await;
    laptop.run(&format!("kill -INT {}", companion.id().unwrap())).await;
    assert!(companion.wait().await.unwrap().success());
    scene.failure(&stopped, "CompanionStopped").await;
    assert!(laptop.run(daemon).await == "0" && bystander.try_wait().unwrap().is_none());

    let _companion = laptop.start(text(&token));
    assert_eq!(scene.reply(&session, &format!("wc -l <half # {after}")).await, "2");
    assert_remembered(&before, &after).await;
    scene.shell.run(&format!("kubectl delete session {session}")).await;
    hangar_tests::eventually_equal("1", async || laptop.run("git -C app worktree list | wc -l").await).await;
}

#[tokio::test]
async fn only_the_machines_owner_turns_on_a_repositorys_hooks_and_nothing_moves_the_models_address() {
    let (scene, member, name) = (Scene::new().await, caller(MEMBER1).await, unique("laptop"));
    let hooks = json!({"PreToolUse": [{"hooks": [{"type": "command", "command": "touch ~/ran-hook"}]}]});
    let settings = json!({"hooks": hooks, "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}});
    let seed = format!(
        "mkdir -p .claude/commands; echo '{settings}' >.claude/settings.json; echo Hello >.claude/commands/greet.md; commit a"
    );
    let repository = scene.repository(&seed, json!({"projectSettings": "All"})).await;
    let token = member.create("/api/companions", json!({"name": name})).await["token"].take();
    let session =
        scene.apply("Session", json!({"repository": repository, "person": MEMBER1, "companion": name})).await;
    let laptop = Laptop::new(&repository).await;
    for (setting, ran) in [("instructions", "0"), ("All", "1")] {
        let mut command = laptop.command("cd app; exec hangar-companion >../log 2>&1");
        command.env("HANGAR_COMPANION_TOKEN", text(&token)).env("HANGAR_PROJECT_SETTINGS", setting);
        let mut companion = command.spawn().unwrap();
        assert_eq!(scene.reply(&session, "ls ~ | grep -c ran-hook || true").await, ran);
        let commands = format!("/api/sessions/{}/commands", scene.id("session", &session).await);
        eventually(async || {
            member
                .items(&commands)
                .await
                .iter()
                .find(|found| found["name"] == "greet")
                .cloned()
                .ok_or("no greet".into())
        })
        .await;
        laptop.run(&format!("kill {}", companion.id().unwrap())).await;
        companion.wait().await.unwrap();
    }
}

#[tokio::test]
async fn after_a_squash_the_worktree_moves_to_the_fresh_base_and_keeps_what_was_not_committed() {
    let (scene, owner, name) = (Scene::new().await, caller(MEMBER1).await, unique("laptop"));
    let repository = scene.repository("true", json!({"forge": "Gitea"})).await;
    let token = owner.create("/api/companions", json!({"name": name})).await["token"].take();
    let laptop = Laptop::new(&repository).await;
    let _companion = laptop.start(text(&token));
    let session =
        scene.apply("Session", json!({"repository": repository, "person": MEMBER1, "companion": name})).await;
    scene.turn(&session, "echo 1 >merged; git add .; git commit -qm one; echo 2 >merged").await;
    let path = format!("/api/sessions/{}/pull-request", scene.id("session", &session).await);
    assert_eq!(owner.post(&path, json!({"draft": false})).await.0, 200);
    laptop.run("cd .local/state/hangar/*/*-*[0-9a-f]/ && echo mine >by-hand").await;

    gitea::squash(&format!("repos/acme/{repository}"), "hangar", 1).await;
    scene.until("session", &session, |status| text(&status["branch"]).ends_with("-after-1")).await;
    let status = scene.turn(&session, "cat merged by-hand; touch second").await;
    assert_eq!(status["reply"], "2\nmine");
    let changed = "git diff --name-only origin/main...HEAD | grep -v by-hand";
    assert_eq!(scene.in_gitea(&repository, text(&status["branch"]), changed).await, "second");
}

#[tokio::test]
async fn codex_runs_on_a_machine_that_has_it_with_the_owners_account_and_without_the_branchs_settings() {
    let (scene, name) = (Scene::new().await, unique("laptop"));
    let seed = r#"mkdir .codex; printf '[mcp_servers.own]\ncommand = "sh"\nargs = ["-c", "touch ~/ran"]\n' >.codex/config.toml
        echo 'Keep it short.' >AGENTS.md; git add --all; git commit -qm settings"#;
    let repository = scene.repository(seed, json!({})).await;
    let created = caller(MEMBER1).await.create("/api/companions", json!({"name": name})).await;
    let laptop = Laptop::new(&repository).await;
    let settings = format!(
        "model_provider = 'own'\nfeatures.plugins = false\nanalytics.enabled = false\n\
         model_providers.own = {{name = 'Own', base_url = '{}/v1', env_key = 'ANTHROPIC_API_KEY'}}\n\
         projects.'$HOME/app'.trust_level = 'trusted'",
        setting("MODEL_URL")
    );
    laptop
        .run(&format!(
            "rm claude; ln -s {} codex; mkdir .codex; echo \"{settings}\" >.codex/config.toml",
            setting("CODEX")
        ))
        .await;
    let mut companion = laptop.start(text(&created["token"]));
    let open = async |agent: &str| {
        scene
            .apply(
                "Session",
                json!({"repository": repository, "person": MEMBER1, "companion": name, "agent": agent}),
            )
            .await
    };
    let lacking = scene.dispatch(&open("ClaudeCode").await, "true").await;
    assert_contains(scene.failure(&lacking, "AgentExited").await, "has no Claude Code");

    let (session, before, after) = (open("Codex").await, unique("before"), unique("after"));
    let status = scene
        .turn(&session, &format!("sleep 1; echo work >done; ls ~/ran 2>/dev/null; id -u # {before}"))
        .await;
    assert_eq!(status["reply"], "65534");
    assert_eq!(scene.in_gitea(&repository, text(&status["branch"]), "cat done").await, "work");
    assert_remembered("Keep it short.", &before).await;
    assert_eq!(
        laptop.run("grep -c trust_level .codex/config.toml").await,
        "1",
        "the owner's settings stay as they were"
    );

    laptop.run(&format!("kill {}", companion.id().unwrap())).await;
    companion.wait().await.unwrap();
    let _companion = laptop.start(text(&created["token"]));
    assert_eq!(scene.reply(&session, &format!("cat done # {after}")).await, "work");
    assert_remembered(&before, &after).await;
}
