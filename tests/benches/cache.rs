//! Benchmarks resuming a session whose `setup` is `npm ci` for 300 packages, with and without the setup cache.

use std::time::Duration;

use hangar_tests::scene::{Scene, caller, in_checkout};
use hangar_tests::{MEMBER1, eventually_equal, mirror, setting};
use serde_json::{Map, json};

use crate::report::{Report, in_turn, timed};
use crate::sessions::{Stopwatch, await_full_pool, turn};

const ROUNDS: usize = 7;
const PACKAGES: usize = 300;
const FILES_IN_EACH: usize = 100;
/// This makes 300 MiB in all.
const FILE_BYTES: usize = 10_486;
/// The last sample's sandbox needs this long to stop, and its files to be deleted.
const PAUSE_MS: u64 = 6000;

/// Makes the packages out of runs of words from Hangar's own source, so that they compress about as code does.
async fn make_packages(scene: &Scene) {
    let source = scene
        .shell
        .run(&format!("git -c 'safe.directory=*' -C {} grep -h '' -- '*.rs'", in_checkout("")))
        .await;
    let (words, mut state) = (Vec::from_iter(source.split_inclusive(' ')), 1_usize);
    for package in 0..PACKAGES {
        scene.shell.run("mkdir -p package served").await;
        for file in 0..FILES_IN_EACH {
            let mut content = String::new();
            while content.len() < FILE_BYTES {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                content.extend(words[(state >> 33) % words.len()..].iter().take(8).copied());
            }
            scene.shell.write(&format!("package/{file}.js"), content);
        }
        scene.shell.write(
            "package/package.json",
            json!({"name": format!("p{package}"), "version": "1.0.0"}).to_string(),
        );
        scene.shell.run(&format!("tar -czf served/{package}.tgz package")).await;
    }
}

fn write_project(scene: &Scene, mirror: &str) {
    let wanted = Map::from_iter((0..PACKAGES).map(|package| (format!("p{package}"), json!("1.0.0"))));
    let manifest = json!({"dependencies": wanted});
    let mut locked = Map::from_iter((0..PACKAGES).map(|package| {
        (
            format!("node_modules/p{package}"),
            json!({"version": "1.0.0", "resolved": format!("http://{mirror}/{package}.tgz")}),
        )
    }));
    locked.insert(String::new(), manifest.clone());
    scene.shell.write("package.json", manifest.to_string());
    scene.shell.write("package-lock.json", json!({"lockfileVersion": 3, "packages": locked}).to_string());
}

/// Times zstd and tar on the disk that sandboxes have.
async fn bare_unpack(scene: &Scene) -> Duration {
    let folder = format!("{}/unpacked", setting("STACK_STATE"));
    scene.shell.run("sync").await;
    tokio::time::sleep(Duration::from_millis(PAUSE_MS)).await;
    let took = timed(
        scene
            .shell
            .run(&format!("mkdir {folder}; zstd -dc files.tar.zst | tar -x --no-same-owner -C {folder}")),
    )
    .await;
    scene.shell.run(&format!("rm -r {folder}")).await;
    took
}

pub async fn run(report: &mut Report) {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    make_packages(&scene).await;
    let mirror = mirror::start(scene.shell.folder().join("served")).await;
    write_project(&scene, &mirror);
    let resources = json!({"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "4Gi"}});
    let class = json!({"warm": 1, "resources": resources, "image": "localhost/hangar-toolbox:stack", "allowHosts": [mirror]});
    let class = scene.apply("SandboxClass", class).await;
    let open = async |mut spec: serde_json::Value| {
        spec["sandboxClass"] = json!(class);
        let repository =
            scene.repository("cp ../package*.json .; echo node_modules >.gitignore; commit a", spec).await;
        let name = scene.session(&repository).await;
        scene.phase("session", &name, "Ready").await;
        name
    };
    let uncached = open(json!({"setup": "auto"})).await;
    let pack = format!(
        "kubectl exec {} -- sh -c 'cd /; tar -c workspace/*/node_modules home/agent/.npm' | zstd -o files.tar.zst; \
         zstd -dc files.tar.zst | tar -tv | awk '/^-/ {{files++; bytes += $3}} END {{print files, \"files of\", int(bytes / 2^20), \"MiB\"}}'; \
         du -m files.tar.zst",
        scene.pod(&uncached).await
    );
    eprintln!("setup writes {}", scene.shell.run(&pack).await);
    let (cached, bare) = (open(json!({"setup": "auto", "cache": {}})).await, open(json!({})).await);
    let built = "SELECT phase FROM dispatches JOIN sessions USING (id) WHERE agentless = 'builder'";
    eventually_equal("Succeeded", async || scene.sql(built).await).await;
    for name in [&uncached, &cached, &bare] {
        scene.suspend(name).await;
    }

    let resume = async |name: &str| {
        await_full_pool(&scene, &class).await;
        // Otherwise the kernel would write the last sample's files during this one.
        scene.shell.run("sync").await;
        let took =
            turn(&member, &scene.id("session", name).await, Stopwatch::start(PAUSE_MS, 1000).await).await;
        scene.phase("session", name, "Suspended").await;
        took
    };
    let both = in_turn(ROUNDS, async |ours| {
        if ours { resume(&cached).await } else { resume(&bare).await + bare_unpack(&scene).await }
    });
    report.compare("Resuming with the cache, against a bare unpack and a warm start", both.await, 1.3);
    let both = in_turn(ROUNDS, async |ours| resume(if ours { &cached } else { &uncached }).await);
    report.compare("Resuming with the cache, against none", both.await, 0.333);

    let gateway = scene.shell.run("kubectl -n hangar get pods -l app.kubernetes.io/component=gateway -o 'jsonpath={.items[0].metadata.name}'").await;
    report.peak(
        "Gateway, storing and serving that cache",
        scene.peak_memory_mib(&format!("-n hangar {gateway}")).await,
        64,
    );
}
