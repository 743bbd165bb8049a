//! Tests of the pack scanner, on packs that the real git creates.
#![allow(clippy::disallowed_types, reason = "git is the oracle")]

use proptest::prelude::*;

use super::*;

const PRELUDE: &str = r#"git init -q; git config user.name A; git config user.email a@example.com
    commit() { git add --all; git commit -q --allow-empty -m "${1:-x}"; }; key=AKIA$(printf Q%.0s $(seq 16))"#;

/// Runs a shell script in a new repository, and returns the pack of `$revs`, which defaults to HEAD.
fn pack(script: &str, options: &str) -> Bytes {
    let folder = tempfile::TempDir::new().unwrap();
    let script =
        format!("{PRELUDE}; {script}; git pack-objects -q --revs --stdout {options} <<<\"${{revs:-HEAD}}\"");
    let mut command = std::process::Command::new("bash");
    let output =
        command.args(["-ec", &script]).env("HOME", folder.path()).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout.into()
}

fn scan(pack: Bytes, mebibytes: u32) -> Contents {
    read(Feed::new(pack, || None), gix_hash::Kind::Sha1, &ScanLimits::new(mebibytes, 600))
}

fn findings(contents: &Contents, allowed: &[&str]) -> Vec<String> {
    contents.findings(&Vec::from_iter(allowed.iter().map(|path| (*path).to_owned()))).into_iter().collect()
}

#[test]
fn a_secret_is_found_in_a_delta_of_a_commit_that_a_later_one_undid() {
    let history = "mkdir -p a/b; { seq 900; echo ${key:0:19}; } >a/b/c; commit; sed -i s/AKIA/AKIAQ/ a/b/c; commit; sed -i s/AKIAQ/AKIA/ a/b/c; seq 9 >>a/b/c; commit";
    for options in ["", "--delta-base-offset"] {
        let contents = scan(pack(history, options), 1);
        assert_eq!((&contents.scan_error, contents.commits().count()), (&None, 3));
        assert_eq!(findings(&contents, &["a/bb"]), ["a/b/c holds an AWS access key"]);
        assert!(findings(&contents, &["a/b"]).is_empty());
    }
}

#[test]
fn an_allowed_path_does_not_exempt_a_copy_a_commit_message_or_a_file_name() {
    let contents = scan(
        pack("mkdir tests; echo $key >tests/key; cp -r tests src; touch tests/$key; commit $key", ""),
        1,
    );
    let found = findings(&contents, &["tests"]);
    assert_eq!(found[..2], ["a file's name holds an AWS access key", "src/key holds an AWS access key"]);
    assert!(found.len() == 3 && found[2].starts_with("the message of commit"), "{found:?}");
}

#[test]
fn a_large_file_is_scanned_across_its_pieces_and_limits_give_a_scan_error() {
    let large = pack("{ head -c $((33 * 1048576 - 10)) /dev/zero; echo $key; } >large; commit", "");
    assert_eq!(findings(&scan(large.clone(), 64), &[]), ["large holds an AWS access key"]);
    assert_eq!(
        scan(large, 32).scan_error,
        Some(ScanError::TooLarge("it unpacks to more than 32 MiB".into()))
    );
    let thin = scan(pack("seq 900 >a; commit; echo $key >>a; commit; revs=$'HEAD\\n^HEAD~'", "--thin"), 1);
    assert!(matches!(thin.scan_error, Some(ScanError::TooLarge(_))) && thin.hits.len() == 1);

    let (limits, medium) = (ScanLimits::new(64, 600), pack("head -c 3M /dev/zero >a; commit", ""));
    let _others = limits.memory.try_acquire_many(192).unwrap();
    assert_eq!(
        read(Feed::new(medium, || None), gix_hash::Kind::Sha1, &limits).scan_error,
        Some(ScanError::Busy)
    );
}

#[test]
fn no_byte_of_the_trailer_is_passed_and_no_damage_panics() {
    let whole = pack("seq 900 >a; commit; seq 901 >a; commit", "--delta-base-offset");
    let (rest, asked) = (whole.clone(), Arc::new(std::sync::atomic::AtomicUsize::new(0)));
    let count = asked.clone();
    let feed = Feed::new(Bytes::new(), move || {
        let at = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Some(rest.slice(at..=at))
    });
    assert_eq!(read(feed, gix_hash::Kind::Sha1, &ScanLimits::new(1, 600)).scan_error, None);
    assert!(asked.load(std::sync::atomic::Ordering::Relaxed) - 1 <= whole.len() - 20);

    proptest!(|(at in 0..whole.len() - 20, byte: u8, noise: Vec<u8>)| {
        prop_assert!(matches!(scan(whole.slice(..at), 1).scan_error, Some(ScanError::Damaged(_))));
        let mut changed = whole.to_vec();
        changed[at] = byte;
        prop_assert!(scan(changed.into(), 1).hits.is_empty());
        prop_assert!(delta::apply(&[0; 300], 40, &noise).is_none_or(|result| result.len() == 40));
    });
}
