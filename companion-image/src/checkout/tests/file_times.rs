use super::*;

#[tokio::test]
async fn git_trusts_backdated_files_and_still_sees_an_edit_of_the_same_size() {
    let fixture = Fixture::new(&format!(
        "echo 1 >kept; echo 1 >edited; echo '* filter=counted' >.gitattributes; git add -A; {SEED}"
    ));
    let mut checkout = fixture.checkout().await.unwrap();
    // Git runs this filter whenever it reads a file. The files' time is the index's, however slow the checkout was.
    let count_reads = "git config filter.counted.clean 'echo >>../reads; cat'
        touch -r .git/index kept edited; git update-index --refresh; touch -r kept .git/index";
    fixture.sh("work", count_reads);
    let reads = || fixture.sh("work", ": >../reads; git --no-optional-locks status -s; wc -l <../reads");
    assert_ne!(reads(), "0");

    checkout.backdate_files().await.unwrap();
    checkout.set_baseline(&HashSet::new()).await.unwrap();
    assert_eq!(reads(), "0");
    fixture.turn(&mut checkout, "echo 2 >edited").await;
    assert_eq!(fixture.forge("git show topic:edited topic:kept"), "2\n1");
}
