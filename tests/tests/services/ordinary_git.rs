//! Tests that everyday git operations work through the gateway, against `git http-backend` and Gitea.

use hangar_tests::{MEMBER1, MEMBER2, assert_contains, setting};
use reqwest::Method;
use serde_json::json;

use crate::harness::{Forge, World};

const FORGES: [Forge; 2] = [Forge::HttpBackend, Forge::Gitea];

#[tokio::test]
async fn both_protocols_and_shallow_and_partial_clones() {
    for forge in FORGES {
        let world = World::on(forge).await;
        let (agent, url) = (world.joined(MEMBER1, "topic").await.shell, world.gateway.git("app"));
        for version in [0, 2] {
            let trace = agent
                .run(&format!(
                    "GIT_TRACE_PACKET=1 git -c protocol.version={version} clone {url} v{version} 2>&1"
                ))
                .await;
            assert_eq!(trace.contains("< version 2"), version == 2, "{forge:?}");
            agent.run(&format!("cd v{version}; commit a; git -c protocol.version={version} push -q origin HEAD:hangar/v{version}")).await;
        }
        let shallow = format!(
            "git clone -q --depth 1 {url} shallow; cd shallow; commit b; git push -q origin HEAD:topic"
        );
        let counts = "git rev-list --count HEAD; git fetch -q --unshallow; git rev-list --count HEAD";
        assert_eq!(agent.run(&format!("{shallow}; {counts}")).await, "2\n3", "{forge:?}");
        let missing = "git rev-list --objects --missing=print HEAD | grep -c '^?'";
        let partial = format!(
            "git clone -q --filter=blob:none --no-checkout {url} partial; cd partial; {missing}; git show HEAD:first"
        );
        assert_eq!(agent.run(&partial).await, "2\nfirst", "{forge:?}");
        assert_eq!(world.records().await.lines().count(), 3, "{forge:?}");
    }
}

#[tokio::test]
async fn an_empty_repository_in_either_object_format() {
    for (forge, (format, digits)) in
        FORGES.into_iter().flat_map(|forge| [(forge, ("sha1", 40)), (forge, ("sha256", 64))])
    {
        let world = World::empty(forge, format).await;
        let agent = world.joined(MEMBER1, "topic").await.shell;
        let start = format!(
            "git init -q --object-format {format} -b topic; git remote add origin {}",
            world.gateway.git("app")
        );
        agent
            .run(&format!(
                "{start}; git fetch; commit a; git push -q origin topic; commit b; git push -q origin topic"
            ))
            .await;
        let first = agent
            .run(&format!(
                "git clone -q -b topic {} ../again; git -C ../again rev-parse HEAD^",
                world.gateway.git("app")
            ))
            .await;
        assert_eq!(first.len(), digits);
        assert_eq!(world.database.read("SELECT first_commit FROM creator_records").await, first, "{forge:?}");
    }
}

#[tokio::test]
async fn slow_thousands_of_refs() {
    for forge in FORGES {
        let world = World::on(forge).await;
        // The refs are written straight into the forge's repository, since Gitea would run a hook for each pushed ref.
        let folder = match forge {
            Forge::HttpBackend => world.backend.folder("app").display().to_string(),
            Forge::Gitea => world
                .app
                .url
                .as_str()
                .replace(&setting("FORGE_URL"), &(setting("STACK_STATE") + "/gitea/data/gitea-repositories")),
        };
        // Wanting forty different commits makes the clone's request large enough for git to compress it.
        let history =
            "for n in $(seq 40); do git commit -q --allow-empty -m $n; done; git push -q origin main";
        let refs = "git rev-list main | awk '{ for (n = 0; n < 120; n++) print $1, \"refs/heads/many/\" NR \"-\" n }'";
        world.laptop.run(&format!("{history}; {refs} >{folder}/packed-refs")).await;
        let agent = world.joined(MEMBER1, "topic").await.shell;
        assert_contains(
            agent
                .run(&format!(
                    "GIT_TRACE_CURL=1 git clone {} . 2>&1 | grep -a Encoding",
                    world.gateway.git("app")
                ))
                .await,
            "Send header: Content-Encoding: gzip",
        );
        assert_eq!(agent.run("git for-each-ref refs/remotes/origin/many | wc -l").await, "5040");
        agent.run("commit a; git push -q origin HEAD:topic").await;
        assert_eq!(world.records().await, format!("topic {MEMBER1}"));
    }
}

#[tokio::test]
async fn slow_two_hundred_mebibytes_stream_through_in_both_directions() {
    for forge in FORGES {
        let world = World::on(forge).await;
        let agent = world.sandbox(MEMBER1, "topic").await.shell;
        let before = world.gateway.peak_memory_mib();
        agent
            .run("head -c 200M /dev/urandom >large; commit a; git -c pack.window=0 push -q origin topic")
            .await;
        let reader = world.joined(MEMBER2, "other").await.shell;
        reader.run(&format!("git clone -q --bare {} .", world.gateway.git("app"))).await;
        assert_eq!(
            reader.run("git rev-parse topic:large").await,
            agent.run("git rev-parse topic:large").await
        );
        let after = world.gateway.peak_memory_mib();
        println!("{forge:?}: the gateway's peak memory went from {before} to {after} MiB");
        assert!(after < before + 32);
    }
}

#[tokio::test]
async fn lfs_works_both_ways_and_shows_the_sandbox_no_link_or_credential() {
    let world = World::on(Forge::Gitea).await;
    let track = "git lfs install >/dev/null; git lfs track '*.bin' >/dev/null";
    world
        .laptop
        .run(&format!("{track}; head -c 3M /dev/urandom >theirs.bin; commit a; git push -q origin main"))
        .await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    let clone = format!("git lfs install >/dev/null; git clone -q {} .", world.gateway.git("app"));
    sandbox
        .shell
        .run(&format!("{clone}; head -c 5M /dev/urandom >ours.bin; commit b; git push -q origin HEAD:topic"))
        .await;
    let sums = world.laptop.run("git pull -q origin topic; sha256sum ours.bin theirs.bin").await;
    assert_eq!(sandbox.shell.run("sha256sum ours.bin theirs.bin").await, sums);

    let batch = async |repository, operation, size: u64| {
        let request = sandbox
            .request(Method::POST, format!("{}/info/lfs/objects/batch", world.gateway.git(repository)));
        let body = json!({"operation": operation, "objects": [{"oid": sums[..64], "size": size}]});
        request.json(&body).send().await.unwrap().text().await.unwrap()
    };
    let offer = batch("app", "download", 5 << 20).await;
    assert_contains(&offer, &world.gateway.git("app"));
    assert!(
        !offer.contains(&setting("FORGE_URL"))
            && !offer.contains("Basic")
            && !offer.contains(&setting("FORGE_TOKEN")),
        "{offer}"
    );
    assert_contains(batch("app", "upload", 3 << 30).await, "at most 2048 MiB");
    world
        .operator
        .put_repository(&hangar_store::operator::RepositoryRow {
            name: "library".into(),
            ..world.app.clone()
        })
        .await
        .unwrap();
    assert_contains(batch("library", "download", 5 << 20).await, "href");
    assert_contains(batch("library", "upload", 1).await, "but not push to it");
}

#[tokio::test]
async fn a_submodule_comes_through_also_read() {
    let world = World::new().await;
    let url = world.backend.create_repository("library", "sha1").await;
    let library = hangar_store::operator::RepositoryRow {
        name: "library".into(),
        url: url.parse().unwrap(),
        ..world.app.clone()
    };
    world.operator.put_repository(&library).await.unwrap();
    world
        .laptop
        .run(&format!(
            "git push -q {url} main; git submodule -q add ../library.git; commit a; git push -q origin main"
        ))
        .await;
    let clone =
        format!("git clone -q --recurse-submodules {} .; cat library/first", world.gateway.git("app"));
    assert_eq!(world.joined(MEMBER1, "topic").await.shell.run(&clone).await, "first");
}
