//! Benchmarks the time from a person's request until the model receives the prompt, on the installed chart.

use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hangar_tests::scene::{Scene, caller, condition, in_checkout};
use hangar_tests::web::{Caller, text};
use hangar_tests::{MEMBER1, eventually, eventually_equal, gitea, setting, unique};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::{Instant, sleep, sleep_until};

use crate::report::{Report, in_turn};

const ROUNDS: usize = 9;
/// The time that a sandbox's isolation check must spend, which is added to the baseline. The check's last connection to
/// the canary port starts after 60 ms, and times out after 300 ms.
const CANARY_WAIT: Duration = Duration::from_millis(360);

/// Times how long a prompt takes to reach the model. The fields are a unique marker to put in the prompt, the start
/// time, and the earliest time at which to ask the model whether the marker has arrived.
pub struct Stopwatch(String, SystemTime, Instant);

impl Stopwatch {
    /// Sleeps for `pause_ms`, so that the previous sample's pod can shut down, and then starts timing. The model is not
    /// polled for the first `quiet_ms`, since polling would take processor time from the measured work.
    pub async fn start(pause_ms: u64, quiet_ms: u64) -> Self {
        sleep(Duration::from_millis(pause_ms)).await;
        Self(unique("mark"), SystemTime::now(), Instant::now() + Duration::from_millis(quiet_ms))
    }

    /// The marker as a user message in the CLI's `stream-json` input format.
    fn line(&self) -> String {
        json!({"type": "user", "message": {"role": "user", "content": self.0}}).to_string()
    }

    /// Waits until the model has received the marker, and returns how long after the start it arrived.
    async fn stop(self) -> Duration {
        sleep_until(self.2).await;
        let ask = async || {
            reqwest::get(format!("{}/arrival/{}", setting("MODEL_URL"), self.0))
                .await
                .unwrap()
                .json::<Option<u64>>()
                .await
                .unwrap()
        };
        let micros = eventually(async || ask().await.ok_or("the model was not asked".into())).await;
        (UNIX_EPOCH + Duration::from_micros(micros)).duration_since(self.1).unwrap()
    }
}

/// The baseline's script: it clones directly from Gitea, and starts the CLI as the companion would.
fn bare_script(repository: &str, program: &str) -> String {
    format!(
        "export HOME=$(mktemp -d) && cd && git -c 'http.extraHeader=Authorization: token {}' clone -q {} work && cd work &&
        ANTHROPIC_BASE_URL={} ANTHROPIC_API_KEY={} CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 CLAUDE_CODE_EAGER_FLUSH=1 \
        CLAUDE_CODE_DISABLE_BACKGROUND_TASKS=1 {program} -p --input-format stream-json --output-format stream-json --verbose \
        --include-partial-messages --dangerously-skip-permissions --setting-sources '' --strict-mcp-config; cd /; rm -rf $HOME",
        setting("FORGE_TOKEN"),
        gitea::url(repository),
        setting("MODEL_URL"),
        setting("MODEL_KEY"),
    )
}

pub fn bare_cli(repository: &str) -> tokio::process::Child {
    let mut command = Command::new("bash");
    command
        .args(["-c", &bare_script(repository, &setting("CLAUDE_CODE"))])
        .env_clear()
        .env("PATH", "/usr/bin:/bin");
    command
        .uid(65534)
        .gid(65534)
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Times the baseline as a local process.
async fn with_no_pod(repository: &str) -> Duration {
    let (watch, mut cli) = (Stopwatch::start(1500, 0).await, bare_cli(repository));
    cli.stdin.take().unwrap().write_all(format!("{}\n", watch.line()).as_bytes()).await.unwrap();
    cli.wait_with_output().await.unwrap();
    watch.stop().await
}

/// Times the baseline in a plain pod, and adds [`CANARY_WAIT`].
async fn in_a_bare_pod(repository: &str, image: &str, resources: &Value) -> Duration {
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
        kube::Client::try_default().await.unwrap(),
        "default",
    );
    let watch = Stopwatch::start(2000, 2000).await;
    let script =
        format!("exec <<<'{}'; {}", watch.line(), bare_script(repository, "claude")).replace('$', "$$");
    let container = json!({"name": "bare", "image": image, "imagePullPolicy": "Never", "command": ["bash", "-c", script], "resources": resources});
    let pod = json!({"metadata": {"name": watch.0}, "spec": {"restartPolicy": "Never", "automountServiceAccountToken": false, "containers": [container]}});
    pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    watch.stop().await + CANARY_WAIT
}

pub async fn turn(member: &Caller, session: &str, watch: Stopwatch) -> Duration {
    let dispatch =
        member.create(&format!("/api/sessions/{session}/dispatches"), json!({"prompt": watch.0})).await;
    let took = watch.stop().await;
    assert_eq!(member.ended(&dispatch).await["phase"], "Succeeded");
    took
}

async fn new_session(member: &Caller, repository: &str, quiet_ms: u64) -> Duration {
    let watch = Stopwatch::start(2000, quiet_ms).await;
    let session = member.create("/api/sessions", json!({"repository": repository})).await;
    let took = turn(member, text(&session["id"]), watch).await;
    member.delete(&format!("/api/sessions/{}", text(&session["id"]))).await;
    took
}

/// Waits for the class's one warm sandbox.
pub async fn await_full_pool(scene: &Scene, class: &str) {
    let warm = "SELECT count(*) FROM sandboxes WHERE session_id IS NULL AND ended_at IS NULL AND isolation IS NOT NULL";
    eventually_equal("1", async || scene.sql(warm).await).await;
    scene.until("sandboxclass", class, |status| condition(status, "Warm")["status"] == "True").await;
}

pub async fn run(report: &mut Report) {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    // The chart's default. The stack's own is far smaller, so that its tests fit on one node.
    let resources = json!({"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "4Gi"}});
    let class = scene.apply("SandboxClass", json!({"warm": 1, "resources": resources})).await;
    let seed = format!("git -c 'safe.directory=*' -C {} archive HEAD | tar x; commit a", in_checkout(""));
    let repository = scene.repository(&seed, json!({"sandboxClass": class})).await;
    let both = in_turn(ROUNDS, async |ours| {
        await_full_pool(&scene, &class).await;
        if ours { new_session(&member, &repository, 1000).await } else { with_no_pod(&repository).await }
    });
    report.compare("New session on a warm pool", both.await, 1.1);

    let name =
        scene.apply("Session", json!({"repository": repository, "person": MEMBER1, "suspend": true})).await;
    let session = scene.id("session", &name).await;
    let both = in_turn(ROUNDS, async |ours| {
        scene.phase("session", &name, "Suspended").await;
        await_full_pool(&scene, &class).await;
        if ours {
            turn(&member, &session, Stopwatch::start(2000, 1000).await).await
        } else {
            with_no_pod(&repository).await
        }
    });
    report.compare("Resuming on a warm pool", both.await, 1.2);

    scene.patch(&format!("sandboxclass {class}"), json!({"warm": 0})).await;
    let name = scene.session(&repository).await;
    let (session, mut cli) = (scene.id("session", &name).await, bare_cli(&repository));
    let (mut input, mut output) =
        (cli.stdin.take().unwrap(), BufReader::new(cli.stdout.take().unwrap()).lines());
    let both = in_turn(30, async |ours| {
        let watch = Stopwatch::start(500, 200).await;
        if ours {
            return turn(&member, &session, watch).await;
        }
        input.write_all(format!("{}\n", watch.line()).as_bytes()).await.unwrap();
        while output.next_line().await.unwrap().unwrap().parse::<Value>().unwrap()["type"] != "result" {}
        watch.stop().await
    });
    report.compare("Follow-up", both.await, 2.0);
    drop(input);
    cli.wait().await.unwrap();
    let pod = scene.pod(&name).await;
    report.peak("Companion, after 31 turns", scene.peak_memory_mib(&pod).await, 16);

    let image = scene.get(&format!("pod {pod}")).await.unwrap()["spec"]["containers"][0]["image"].take();
    let both = in_turn(ROUNDS, async |ours| {
        if ours {
            new_session(&member, &repository, 2200).await
        } else {
            in_a_bare_pod(&repository, text(&image), &resources).await
        }
    });
    report.compare("New session with no pool", both.await, 1.2);
}

/// Times a new session on a repository of 200 MiB whose clone is in the cache. A tenth of that is in its newest commit.
pub async fn with_cached_clone(report: &mut Report) {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let resources = json!({"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "4Gi"}});
    let class = scene.apply("SandboxClass", json!({"warm": 1, "resources": resources})).await;
    let seed = "for round in $(seq 10); do head -c 20M /dev/urandom | split -b 100K; git add --all; git commit -qm $round; done";
    let repository =
        scene.repository(seed, json!({"sandboxClass": class, "setup": "true", "cache": {}})).await;
    new_session(&member, &repository, 1000).await;
    let built = format!(
        "SELECT phase FROM dispatches JOIN sessions USING (id) WHERE agentless = 'builder' AND repository = '{repository}'"
    );
    eventually_equal("Succeeded", async || scene.sql(&built).await).await;
    let stored = format!(
        "SELECT count(*) FROM cache_archives JOIN sessions s ON s.id = builder WHERE repository = '{repository}' AND part = 'clone' AND bytes IS NOT NULL"
    );
    assert_eq!(scene.sql(&stored).await, "1");
    let both = in_turn(5, async |ours| {
        await_full_pool(&scene, &class).await;
        scene.shell.run("sync").await;
        if ours { new_session(&member, &repository, 1000).await } else { with_no_pod(&repository).await }
    });
    report.compare("New session on a warm pool with a cache, for 200 MiB", both.await, 0.5);
}
