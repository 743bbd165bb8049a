//! Tests the diff of a whole branch.

use super::*;

#[tokio::test]
async fn a_huge_file_hides_no_small_edit_and_each_kind_of_change_is_named() {
    let seed = "seq 50 >old; seq 9 >edited; touch gone kind; echo 'made linguist-generated' >.gitattributes";
    let fixture = Fixture::new(&format!("{seed}; git add .; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    let small = "git mv old 'new é'; sed -i s/5/five/ edited; rm gone kind; ln -s edited kind; printf '\\0' >binary; echo 1 >made";
    fixture.turn(&mut checkout, &format!("{small}; seq 25000 >big")).await;
    let diff = checkout.branch_diff(&checkout.tip().await.unwrap()).await.unwrap();
    let describe = |file: &hangar_domain::diff::FilePatch| {
        let lines = file.patch.as_ref().map(|patch| patch.lines().count());
        format!("{} {} +{} {lines:?} {}", file.path, file.status, file.added, file.is_generated)
    };
    let expected = [
        "big added +25000 Some(25001) false",
        "binary added +0 None false",
        "edited modified +1 Some(9) false",
        "gone deleted +0 Some(0) false",
        "kind modified +1 Some(3) false",
        "made added +1 Some(2) true",
        "new é renamed +0 Some(0) false",
    ];
    assert_eq!(Vec::from_iter(diff.files.iter().map(describe)), expected);
    let summary = checkout.changes_of("topic").await.unwrap();
    assert!(summary.files.iter().map(|file| &file.path).eq(diff.files.iter().map(|file| &file.path)));
    let in_console = checkout.patch_since("origin/main").await.unwrap().concat();
    assert!(in_console.contains("+five") && in_console.contains("| 25000") && !in_console.contains("+24999"));

    fixture
        .turn(&mut checkout, "for n in $(seq 14); do yes $n-some-words-of-text | head -n 85000 >huge$n; done")
        .await;
    let diff = checkout.branch_diff(&checkout.tip().await.unwrap()).await.unwrap();
    let patch_of = |path: &str| diff.files.iter().find(|file| file.path == path).unwrap().patch.as_deref();
    assert!(patch_of("edited").unwrap().contains("+five") && patch_of("huge1").is_none());
}
