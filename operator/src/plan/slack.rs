//! Checks the Slack channels that a Repository names.

use hangar_crds::Slack;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;

/// Returns the ids in `channels` and in `defaultIn`.
pub fn channels(slack: &Slack) -> Result<(Vec<String>, Vec<String>), Cause> {
    let ids = |typed: &[String]| typed.iter().map(|text| channel_id(text)).collect::<Result<Vec<_>, _>>();
    let (channels, default_in) = (ids(&slack.channels)?, ids(&slack.default_in)?);
    match default_in.iter().find(|id| !channels.contains(id)) {
        Some(id) => Err(Cause::new(
            Reason::InvalidChannel,
            format!("{id} is in slack.defaultIn, but not in slack.channels"),
        )),
        None => Ok((channels, default_in)),
    }
}

/// Accepts a channel's id, or the link that Slack copies for a channel.
fn channel_id(text: &str) -> Result<String, Cause> {
    let typed = text.trim().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let id = typed.to_uppercase();
    // A channel's name is in lower case and can look much like an id, so an id in lower case needs a digit.
    let is_id = id.len() >= 9
        && id.starts_with(['C', 'G'])
        && id.chars().all(|c| c.is_ascii_alphanumeric())
        && (id == typed || id[1..].starts_with(|c: char| c.is_ascii_digit()));
    let advice = "copy the id, such as C0123456789, from the bottom of the channel's details";
    is_id.then_some(id).ok_or_else(|| {
        Cause::new(Reason::InvalidChannel, format!("{text:?} is not a Slack channel's id; {advice}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_is_named_by_its_id_or_its_link_and_not_by_its_name() {
        for typed in ["C0123456789", " c0123456789\n", "https://acme.slack.com/archives/C0123456789/"] {
            assert_eq!(channel_id(typed).unwrap(), "C0123456789");
        }
        for typed in ["#general", "customers", "D0123456789", ""] {
            assert!(
                channel_id(typed).unwrap_err().message.contains("is not a Slack channel's id"),
                "{typed}"
            );
        }
        let only_default = Slack { channels: Vec::new(), default_in: vec!["C0123456789".into()] };
        assert!(channels(&only_default).unwrap_err().message.contains("not in slack.channels"));
    }
}
