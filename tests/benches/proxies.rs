//! Benchmarks the gateway's git proxy against nginx, with both running as processes in front of the same upstream.

use std::time::Duration;

use hangar_tests::shell::Shell;
use hangar_tests::{MEMBER1, eventually};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::harness::program::fresh_address;
use crate::harness::{World, backend};
use crate::report::{Report, Samples, in_turn, timed};

pub struct Nginx {
    pub url: String,
    _process: Child,
    _folder: TempDir,
}

pub async fn listening(url: &str) {
    eventually(async || reqwest::get(url).await.map_err(|error| error.to_string())).await;
}

pub async fn nginx(upstream: &str) -> Nginx {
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
    report.compare("Push of one commit", both.await, 1.15);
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
