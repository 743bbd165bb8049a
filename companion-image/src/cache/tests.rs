//! Tests what goes into an archive and its key, and what unpacking refuses to do.

use std::path::Path;
use std::process::Command;

use aho_corasick::AhoCorasick;
use hangar_domain::project_file::ProjectFile;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::checkout::TreeEntry;

const WRITTEN: &str = "mkdir -p root/modules/locked; cd root/modules; echo one >tool; chmod 755 tool; ln tool same; \
    touch -d @1000000000 tool; ln -s /elsewhere link; head -c 1500000 /dev/urandom >locked/large; chmod 555 locked";

fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn folder_with(script: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    sh(folder.path(), &format!("mkdir root; {script}"));
    folder
}

fn listed(folder: &TempDir) -> Vec<PathBuf> {
    files::list(&[folder.path().into()], &folder.path().join("root/.git")).unwrap()
}

fn packed(script: &str) -> Vec<u8> {
    let (folder, mut bytes) = (folder_with(script), Vec::new());
    let names =
        Vec::from_iter(listed(&folder).iter().map(|path| path.strip_prefix(folder.path()).unwrap().into()));
    archive::pack(&mut bytes, &"the note", folder.path(), &names).unwrap();
    bytes
}

fn unpack(bytes: &[u8], into: &TempDir) -> std::io::Result<String> {
    archive::unpack(bytes, into.path(), &[into.path().join("root")])
}

#[test]
fn files_keep_their_modes_times_and_links() {
    let target = folder_with("true");
    assert_eq!(unpack(&packed(WRITTEN), &target).unwrap(), "the note");
    let look = "cd root/modules; stat -c '%a %Y %h' same; cat tool; readlink link; wc -c <locked/large";
    assert_eq!(sh(target.path(), look), "755 1000000000 2\none\n/elsewhere\n1500000");
}

#[test]
fn nothing_is_overwritten_and_nothing_lands_outside_the_roots_or_in_the_clone() {
    let bytes = packed(
        "mkdir -p other root/linked root/.git/hooks; \
         for file in other/a outside root/linked/a root/own root/new root/.git/config root/.git/hooks/a; do echo cached >$file; done",
    );
    let target = folder_with("mkdir other; ln -s ../other root/linked; echo mine >root/own");
    unpack(&bytes, &target).unwrap();
    let found = sh(target.path(), "grep -r . . | sort | xargs");
    assert_eq!(found, "./root/.git/hooks/a:cached ./root/new:cached ./root/own:mine");
}

#[test]
fn a_damaged_archive_leaves_nothing_behind() {
    let (whole, target) = (packed(WRITTEN), folder_with("echo mine >root/own"));
    let mut flipped = whole.clone();
    flipped[whole.len() - 1000] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() - 1], &whole[..whole.len() / 2], b"", b"nonsense"] {
        assert!(unpack(damaged, &target).is_err());
        assert_eq!(sh(target.path(), "ls root"), "own");
    }
}

#[test]
fn a_secret_is_found_in_a_file_a_name_or_a_link() {
    let secrets = AhoCorasick::new(["open-sesame"]).unwrap();
    let found = |script: &str| {
        let folder = folder_with(&format!("cd root; mkfifo pipe; echo open sesame >fine; {script}"));
        let paths = listed(&folder);
        files::find_secret(&paths, &secrets).unwrap().map(|path| path.file_name().unwrap().to_owned())
    };
    assert_eq!(found("true"), None);
    assert_eq!(found("(head -c 65530 /dev/zero; echo open-sesame) >late").unwrap(), "late");
    assert_eq!(found("ln -s open-sesame link").unwrap(), "link");
    assert_eq!(found("mkdir open-sesame").unwrap(), "open-sesame");
}

#[test]
fn an_export_gets_the_token_and_the_gateway_of_the_sandbox_that_restores_it() {
    let route = |port: u16, token: &str| Route {
        gateway: format!("http://127.0.0.1:{port}").parse().unwrap(),
        token: token.into(),
    };
    let exports = vec![("PROXY".into(), "http://sandbox:first@127.0.0.1:1".into())];
    let stored = Note { exports, git_settings: Vec::new() }.for_any_sandbox(&route(1, "first"));
    assert!(!json!(stored).to_string().contains("first"));
    assert_eq!(
        stored.for_this_sandbox(&route(2, "second")).exports[0].1,
        "http://sandbox:second@127.0.0.1:2"
    );
}

#[test]
fn the_key_follows_the_image_the_script_and_the_files_that_count() {
    let key = |settings: Value, file: &str, changed: &str| {
        let assignment = serde_json::from_value(json!({
            "repository": {"name": "app", "url": "https://git.example.com/acme/app.git"}, "also_read": [],
            "session": hangar_domain::ids::SessionId::random(), "branch": "topic", "base_branch": "main",
            "settings": settings,
        }));
        let assignment: Assignment = assignment.unwrap();
        let environment = Environment::new(&assignment, ProjectFile::parse(file).unwrap());
        let tree = ["web/yarn.lock", "README.md", "bin/setup", "vendor"].map(|path| TreeEntry {
            path: path.into(),
            id: (path == changed).to_string(),
            is_submodule: path == "vendor",
        });
        KeyRule::new(&assignment, &environment, environment.cache_key_files.as_ref().unwrap(), Value::Null)
            .key_of(&tree)
    };
    let file = "cache: {}\nsetup: ./bin/setup && make";
    let usual = key(json!({}), file, "");
    assert_eq!(key(json!({"model": "opus"}), &format!("{file}\ncheck: true"), "README.md"), usual);
    for other in [
        key(json!({"image": "other"}), file, ""),
        key(json!({"env": {"A": "1"}}), file, ""),
        key(json!({}), &format!("{file} all"), ""),
        key(json!({}), file, "web/yarn.lock"),
        key(json!({}), file, "bin/setup"),
        key(json!({}), file, "vendor"),
    ] {
        assert_ne!(other, usual);
    }
    let named = |changed| key(json!({}), "cache: {keyFiles: ['*.md']}", changed);
    assert!(named("README.md") != named("") && named("web/yarn.lock") == named(""));
}

#[test]
fn an_archive_with_any_damage_writes_nothing_outside_its_roots() {
    let plain =
        zstd::decode_all(&*packed("mkdir root/a; echo one >root/a/b; ln root/a/b root/c; ln -s a root/d"))
            .unwrap();
    let used = Vec::from_iter((0..plain.len()).filter(|index| plain[*index] != 0));
    let bytes = proptest::sample::select(b"./\0\x01\xff0123ar".to_vec());
    proptest::proptest!(|(changes in proptest::collection::vec((proptest::sample::select(used), bytes), 1..4))| {
        let (mut damaged, target) = (plain.clone(), TempDir::new().unwrap());
        changes.into_iter().for_each(|(index, byte)| damaged[index] = byte);
        std::fs::create_dir(target.path().join("root")).unwrap();
        unpack(&zstd::encode_all(&*damaged, 1).unwrap(), &target).ok();
        assert_eq!(std::fs::read_dir(target.path()).unwrap().count(), 1);
    });
}
