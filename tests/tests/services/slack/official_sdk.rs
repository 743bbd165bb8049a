//! Holds the double, Hangar's messages and its check of signatures to Slack's own SDK for Python.

use hangar_tests::MEMBER2;
use hangar_tests::shell::Shell;
use hangar_tests::slack::{CHANNEL, SIGNING_SECRET, TOKEN};
use serde_json::json;

use super::{Running, connected};

#[tokio::test]
async fn slow_slacks_sdk_works_with_the_double_and_accepts_hangars_blocks() {
    let (world, slack) = connected().await;
    let first = slack.mention("U1", None, "go").await;
    slack.mention("UGUEST", Some(&first), "go").await;
    let (running, mut messages) = (Running::start(&world).await, Vec::new());
    for (parts, shown) in [(1, "Which database?"), (2, "Which tests?")] {
        running.ask(parts).await;
        slack.post(shown).await;
        messages.extend(slack.posts(""));
    }
    running.finish(&format!("# Long\n```\ncode\n```\n{}", "é".repeat(9000))).await;
    slack.post("Read the rest").await;
    messages.extend(slack.posts(""));

    let shell = Shell::new("");
    let settings = json!({"api": slack.api_url, "token": TOKEN, "channel": CHANNEL, "email": MEMBER2, "messages": messages,
        "hangar": slack.request_url, "secret": SIGNING_SECRET});
    shell.write("settings.json", settings.to_string());
    shell.write("check.py", include_str!("official_sdk.py"));
    assert_eq!(
        shell.run("slack-sdk-python check.py").await,
        format!("{} messages are valid", messages.len())
    );
}
