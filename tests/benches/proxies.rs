//! Benchmarks the gateway against nginx, with both running as processes in front of the same upstream.

use std::time::Duration;

use hangar_tests::shell::Shell;
use hangar_tests::{MEMBER1, eventually, setting};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::harness::program::fresh_address;
use crate::harness::{World, backend};
use crate::report::{Report, Samples, in_turn, timed};

struct Nginx {
    url: String,
    _process: Child,
    _folder: TempDir,
}

async fn listening(url: &str) {
    eventually(async || reqwest::get(url).await.map_err(|error| error.to_string())).await;
}

async fn nginx(upstream: &str) -> Nginx {
    let (folder, address) = (TempDir::new().unwrap(), fresh_address());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let settings = format!(
        "daemon off; user root; master_process off; pid pid; events {{}} http {{ access_log off; {temporary}
        upstream back {{ server {}; keepalive 8; }}
        server {{ listen {address}:8080; client_max_body_size 0; location / {{ proxy_pass http://back; proxy_http_version 1.1;
            proxy_set_header Connection ''; proxy_buffering off; proxy_request_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k; client_body_buffer_size 64k; }} }} }}",
        upstream.trim_start_matches("http://")
    );
    std::fs::write(folder.path().join("conf"), settings).unwrap();
    let process = Command::new("nginx")
        .args(["-e", "stderr", "-c", "conf", "-p"])
        .arg(folder.path())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let url = format!("http://{address}:8080");
    listening(&url).await;
    Nginx { url, _process: process, _folder: folder }
}

/// Two routes to the same repository. In each array, index 0 goes through nginx and index 1 through the gateway.
struct GitRoutes {
    world: World,
    shells: [Shell; 2],
    urls: [String; 2],
    _nginx: Nginx,
}

impl GitRoutes {
    /// Sets up both routes to a repository that the script `seed` has filled.
    async fn seeded(seed: &str) -> Self {
        let world = World::new().await;
        let forge = world.backend.folder("app").display().to_string();
        world.laptop.run(&format!("git -C {forge} config core.compression 0; forge={forge}; {seed}")).await;
        let (nginx, agent) = (nginx(&world.backend.url).await, world.joined(MEMBER1, "topic").await.shell);
        let urls = [format!("{}/acme/app.git", nginx.url), world.gateway.git("app")];
        Self { world, shells: [Shell::with_password(backend::TOKEN), agent], urls, _nginx: nginx }
    }

    /// Runs the script `prepare`, and then times the script `work`. Both go through the gateway if `ours` is true, and
    /// otherwise through nginx.
    async fn sample(&self, ours: bool, prepare: &str, work: &str) -> Duration {
        let (shell, branch) = (&self.shells[usize::from(ours)], if ours { "topic" } else { "other" });
        let with = |script| format!("url={} branch={branch}; {script}", self.urls[usize::from(ours)]);
        shell.run(&with(prepare)).await;
        timed(shell.run(&with(work))).await
    }

    async fn clone_once(&self, ours: bool) -> Duration {
        self.sample(ours, "rm -rf copy; sync", "git clone -q --bare $url copy").await
    }
}

/// A script that commits `count` files of 1 MiB of random bytes each.
fn files(count: usize) -> String {
    format!("for n in $(seq {count}); do head -c 1M /dev/urandom >file-$n; done; commit a")
}

pub async fn git(report: &mut Report) {
    let filled = |count| format!("{}; git -c pack.window=0 push -q origin main", files(count));
    let large = format!("{}; git -C $forge repack -qadb --window=0", filled(200));
    report.compare("Clone of 200 MiB", clones(&large, 11).await, 1.05);
    let many = "seq -f \"$(git rev-parse HEAD) refs/heads/many/%05g\" 10000 >$forge/packed-refs";
    report.compare("Clone of 10,000 refs", clones(many, 41).await, 1.05);
    pushes(report).await;

    let routes = GitRoutes::seeded(&filled(1024)).await;
    routes.clone_once(true).await;
    report.peak("Gateway, through a clone of 1 GiB", routes.world.gateway.peak_memory_mib(), 64);
}

async fn clones(seed: &str, rounds: usize) -> [Samples; 2] {
    let routes = GitRoutes::seeded(seed).await;
    in_turn(rounds, async |ours| routes.clone_once(ours).await).await
}

async fn pushes(report: &mut Report) {
    let (routes, push) =
        (GitRoutes::seeded("true").await, "git -c pack.window=0 push -q origin HEAD:$branch");
    let small = "[ -e .git ] || git clone -q $url .; commit $RANDOM$RANDOM-$branch";
    let both = in_turn(40, async |ours| routes.sample(ours, small, push).await);
    report.compare("Push of one commit", both.await, 1.3);
    let large = format!("{}; sync", files(50));
    let both = in_turn(7, async |ours| routes.sample(ours, &large, push).await);
    report.compare("Push of 50 MiB", both.await, 1.5);
    // Each push is retried, since a gateway that lacks the memory for another scan tells the client to try again.
    let four_at_once = "send() { for try in $(seq 20); do git -c pack.window=0 push -q origin HEAD:refs/heads/hangar/$1 && return; done; false; }
        for n in 1 2 3 4; do send $n & done
        for push in $(jobs -p); do wait $push; done";
    routes.sample(true, &files(150), four_at_once).await;
    report.peak(
        "Gateway, scanning four pushes of 150 MiB at once",
        routes.world.gateway.peak_memory_mib(),
        256,
    );
}

pub async fn model(report: &mut Report) {
    let (world, address) = (World::new().await, format!("{}:8000", fresh_address()));
    let (key_file, url) = (world.secrets.path().join("model"), format!("http://{address}"));
    std::fs::write(&key_file, setting("MODEL_KEY")).unwrap();
    let mut model = Command::new(env!("CARGO_BIN_EXE_scripted-model"));
    let _model = model
        .args(["--listen", &address, "--wait-ms", "100", "--key-file"])
        .arg(key_file)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    listening(&url).await;
    let budgets = json!({"perDispatch": 1e6, "perPersonPerDay": 1e6, "perRepositoryPerDay": 1e6}).to_string();
    let gateway =
        world.another_gateway(&[("HANGAR_MODEL_URL", url.clone()), ("HANGAR_MODEL_BUDGETS", budgets)]).await;
    let (nginx, sandbox) = (nginx(&url).await, world.joined(MEMBER1, "topic").await);
    world
        .caller(MEMBER1)
        .await
        .create(&format!("/api/sessions/{}/dispatches", sandbox.session), json!({"prompt": "go"}))
        .await;
    sandbox.call("claim", Value::Null).await;

    // The body is about the size of the CLI's first request.
    let body = json!({"model": "any", "stream": true, "messages": [{"role": "user", "content": "word ".repeat(12_000)}]}).to_string();
    let both = in_turn(100, async |ours| {
        let (base, key) = if ours {
            (gateway.url(8080) + "/model", sandbox.token.agent_token().expose().into())
        } else {
            (nginx.url.clone(), setting("MODEL_KEY"))
        };
        let request = sandbox
            .http
            .post(format!("{base}/v1/messages"))
            .header("x-api-key", key)
            .header("content-type", "application/json");
        let started = std::time::Instant::now();
        let mut response = request.body(body.clone()).send().await.unwrap().error_for_status().unwrap();
        response.chunk().await.unwrap();
        let took = started.elapsed();
        response.bytes().await.unwrap();
        took
    });
    report.compare("Model proxy, to the first byte of the body", both.await, 1.03);
}
