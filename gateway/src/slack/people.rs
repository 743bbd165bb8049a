//! Asks Slack who a user is, and decides whether Hangar takes their word.

use hangar_domain::email::Email;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use serde_json::{Value, json};

use super::api::{Failure, Outcome, Slack};

/// The marks of a guest, of someone from another organisation, and of what is not a person.
const NOT_A_MEMBER: [&str; 6] =
    ["is_restricted", "is_ultra_restricted", "is_stranger", "is_bot", "is_app_user", "deleted"];

/// The workspace in which the app is installed.
pub struct Workspace<'a> {
    slack: &'a Slack<'a>,
    /// What Slack says of the bot's own token.
    own: Value,
}

impl<'a> Workspace<'a> {
    pub async fn open(slack: &'a Slack<'a>) -> Outcome<Self> {
        Ok(Self { slack, own: slack.call("auth.test", json!({})).await? })
    }

    pub fn bot_user(&self) -> &str {
        self.own["user_id"].as_str().unwrap_or_default()
    }

    /// Returns the user's verified address, or why they may start nothing. The answer is not cached, so that it follows
    /// a change in Slack at once.
    pub async fn address_of(&self, user: &str) -> Outcome<Result<Email, Cause>> {
        let found = match self.slack.call("users.info", json!({"user": user})).await {
            Err(Failure::Refused { error, .. })
                if ["user_not_found", "user_not_visible"].contains(&&*error) =>
            {
                Value::Null
            }
            other => other?,
        };
        Ok(self.judge(&found["user"]))
    }

    /// Returns the id of the member who has this verified address.
    pub async fn member_with(&self, email: &Email) -> Outcome<String> {
        let method = "users.lookupByEmail";
        let found = self.slack.call(method, json!({"email": email})).await?;
        match (self.judge(&found["user"]), found["user"]["id"].as_str()) {
            (Ok(address), Some(id)) if address == *email => Ok(id.into()),
            _ => {
                Err(Failure::Refused { method, error: format!("{email} is not a member's verified address") })
            }
        }
    }

    fn judge(&self, user: &Value) -> Result<Email, Cause> {
        verified_address(user, &self.own, self.slack.gateway.config.slack.assume_email_verified)
    }
}

fn verified_address(user: &Value, own: &Value, assume_verified: bool) -> Result<Email, Cause> {
    let same = |theirs: &Value, ours: &Value| theirs.as_str().is_some_and(|id| !id.is_empty() && ours == id);
    let is_colleague = same(&user["team_id"], &own["team_id"])
        || same(&user["enterprise_user"]["enterprise_id"], &own["enterprise_id"]);
    if !is_colleague || NOT_A_MEMBER.iter().any(|mark| user[mark] == true) {
        let message = "Hangar takes requests only from this workspace's full members, and not from guests or other organisations";
        return Err(Cause::new(Reason::NotAWorkspaceMember, message));
    }
    let address = user["profile"]["email"].as_str().and_then(|address| address.parse().ok());
    address.filter(|_| assume_verified || user["is_email_confirmed"] == true).ok_or_else(|| {
        let advice =
            "if your workspace uses single sign-on, Hangar needs the chart's slack.assumeEmailVerified";
        Cause::new(
            Reason::EmailNotVerified,
            format!("Slack has no confirmed email address for you; {advice}"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_member_of_the_same_organisation_has_an_address() {
        let judge = |changes: Value, own: Value, assume| {
            let mut user =
                json!({"team_id": "T1", "is_email_confirmed": true, "profile": {"email": "A@Example.com"}});
            user.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            verified_address(&user, &own, assume).map_or_else(|cause| cause.reason, |email| email.to_string())
        };
        let (plain, grid) = (json!({"team_id": "T1"}), json!({"team_id": "T1", "enterprise_id": "E1"}));
        let of_grid = |id| json!({"team_id": "T2", "enterprise_user": {"enterprise_id": id}});
        assert_eq!(judge(json!({}), plain.clone(), false), "a@example.com");
        assert_eq!(judge(of_grid("E1"), grid.clone(), false), "a@example.com");
        assert_eq!(judge(of_grid("E2"), grid, true), "NotAWorkspaceMember");
        assert_eq!(judge(json!({"team_id": "T2"}), plain.clone(), true), "NotAWorkspaceMember");
        for mark in NOT_A_MEMBER {
            assert_eq!(judge(json!({mark: true}), plain.clone(), true), "NotAWorkspaceMember");
        }
        assert_eq!(judge(json!({"is_email_confirmed": null}), plain.clone(), false), "EmailNotVerified");
        assert_eq!(judge(json!({"is_email_confirmed": false}), plain, true), "a@example.com");
    }
}
