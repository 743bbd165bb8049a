//! What an identity provider's claims prove about a person.

use hangar_domain::api::Role;
use hangar_domain::brief::clean_heading;
use hangar_domain::email::Email;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::text::truncate;
use serde_json::{Map, Value};

use crate::config::OidcConfig;

const MAX_NAME_BYTES: usize = 200;

pub type Claims = Map<String, Value>;

#[derive(Debug)]
pub struct Visitor {
    pub email: Email,
    pub name: Option<String>,
    pub groups: Vec<String>,
    /// The role that their groups give them, if any.
    pub role: Option<Role>,
}

/// The claims that say whether the address is verified. Entra ID sends only the second.
const VERIFIED: [&str; 2] = ["email_verified", "xms_edov"];

fn claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    claims.get(name).filter(|value| !value.is_null())
}

/// True if a claim that Hangar uses is missing, so that UserInfo is worth asking.
pub fn lacks_any(claims: &Claims, config: &OidcConfig) -> bool {
    let lacks = |name: &&str| claim(claims, name).is_none();
    lacks(&"email") || VERIFIED.iter().all(lacks) || lacks(&&*config.groups_claim)
}

/// Adds what UserInfo says to what the ID token left out.
pub fn fill_in(claims: &mut Claims, mut user_info: Claims) -> Result<(), Cause> {
    if user_info.get("sub") != claims.get("sub") {
        return Err(Cause::new(Reason::SignInFailed, "the provider's UserInfo is about someone else"));
    }
    claims.retain(|_, value| !value.is_null());
    // A verification counts only for the address that came with it.
    let forget_verification = |claims: &mut Claims| claims.retain(|name, _| !VERIFIED.contains(&&**name));
    match claims.get("email") {
        None => forget_verification(claims),
        Some(_) if address(claims) != address(&user_info) => forget_verification(&mut user_info),
        Some(_) => {}
    }
    for (name, value) in user_info {
        claims.entry(name).or_insert(value);
    }
    Ok(())
}

fn address(claims: &Claims) -> Option<Email> {
    claims.get("email")?.as_str()?.parse().ok()
}

pub fn visitor(claims: &Claims, config: &OidcConfig) -> Result<Visitor, Cause> {
    let email = address(claims).ok_or_else(|| {
        Cause::new(Reason::SignInFailed, "the provider gave no email address; it needs the scope email")
    })?;
    // Some providers send a string instead of a boolean.
    let verdicts = Vec::from_iter(VERIFIED.iter().filter_map(|name| claim(claims, name)));
    let is_denied = verdicts.iter().any(|said| !(*said == true || *said == "true" || *said == "1"));
    if is_denied || (verdicts.is_empty() && !config.assume_email_verified) {
        let hint = if is_denied { "" } else { ": it sent neither email_verified nor xms_edov" };
        let message = format!("the provider has not verified the address {email}{hint}");
        return Err(Cause::new(Reason::EmailNotVerified, message));
    }
    if has_withheld_groups(claims, &config.groups_claim) {
        let message = format!(
            "{email} is in more groups than the provider will list, so Hangar cannot tell their rights; \
             have the provider send only the groups that are assigned to Hangar's application"
        );
        return Err(Cause::new(Reason::SignInFailed, message));
    }
    let listed = match claims.get(&config.groups_claim) {
        Some(Value::Array(groups)) => groups.iter().collect(),
        one => Vec::from_iter(one),
    };
    let groups: Vec<String> = listed
        .into_iter()
        .filter_map(Value::as_str)
        .filter(|group| !group.contains('\0'))
        .map(Into::into)
        .collect();
    let role = [(Role::Admin, &config.groups.admins), (Role::Member, &config.groups.members)]
        .into_iter()
        .find(|(_, admitted)| admitted.iter().any(|wanted| groups.iter().any(|group| group == wanted.trim())))
        .map(|(role, _)| role);
    let name =
        claims.get("name").and_then(Value::as_str).map(|name| truncate(&clean_heading(name), MAX_NAME_BYTES));
    // Some providers repeat the address if they have no name.
    let name = name.filter(|name| !name.is_empty() && !name.contains('@'));
    Ok(Visitor { email, name, groups, role })
}

/// Above 200 groups, Entra ID sends a pointer to its API, or only a flag, in place of the list.
fn has_withheld_groups(claims: &Claims, groups_claim: &str) -> bool {
    let has_pointer = claim(claims, "_claim_names").is_some_and(|names| !names[groups_claim].is_null());
    let has_flag = groups_claim == "groups" && claim(claims, "hasgroups").is_some_and(|flag| flag != false);
    claim(claims, groups_claim).is_none() && (has_pointer || has_flag)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{from_value, json};

    use super::*;

    fn judge(id_token: Value, user_info: Value, flags: &[&str]) -> String {
        let groups = r#"--oidc-groups={"admins": ["ops"], "members": ["web"]}"#;
        let config =
            crate::Config::parse_from([&["server", "--database-url=x", groups], flags].concat()).oidc;
        let mut claims = from_value(id_token).unwrap();
        match fill_in(&mut claims, from_value(user_info).unwrap()).and_then(|()| visitor(&claims, &config)) {
            Ok(visitor) => format!("{} {:?}", visitor.email, visitor.role),
            Err(cause) => cause.reason,
        }
    }

    #[test]
    fn only_a_verified_address_of_the_same_subject_is_believed() {
        let token = json!({"sub": "1", "email": "A@example.com"});
        let info = |email, verified| json!({"sub": "1", "email": email, "email_verified": verified, "groups": ["web", "ops"]});
        let assume = ["--oidc-assume-email-verified"];
        for (token, info, flags, verdict) in [
            (&token, info("a@example.com", json!(true)), &[][..], "a@example.com Some(Admin)"),
            (&token, info("a@example.com", json!("true")), &[], "a@example.com Some(Admin)"),
            (&token, info("b@example.com", json!(true)), &[], "EmailNotVerified"),
            (&token, info("a@example.com", json!(false)), &assume, "EmailNotVerified"),
            (&token, json!({"sub": "1"}), &[], "EmailNotVerified"),
            (&token, json!({"sub": "1", "groups": "web"}), &assume, "a@example.com Some(Member)"),
            (&token, json!({"sub": "1", "groups": ["Ops"]}), &assume, "a@example.com None"),
            (&token, json!({"sub": "2", "email_verified": true}), &[], "SignInFailed"),
            (
                &json!({"sub": "1", "email_verified": true}),
                info("b@example.com", json!(false)),
                &[],
                "EmailNotVerified",
            ),
        ] {
            assert_eq!(judge(token.clone(), info.clone(), flags), verdict, "{token} {info}");
        }
    }

    #[test]
    fn entras_own_claims_verify_an_address_and_report_withheld_groups() {
        let assume = ["--oidc-assume-email-verified"];
        for (more, flags, verdict) in [
            (json!({"xms_edov": true, "groups": ["web"]}), &[][..], "a@example.com Some(Member)"),
            (json!({"xms_edov": "1"}), &[], "a@example.com None"),
            (json!({"xms_edov": false}), &assume, "EmailNotVerified"),
            (json!({"xms_edov": true, "email_verified": false}), &[], "EmailNotVerified"),
            (json!({"xms_edov": true, "email": null}), &[], "EmailNotVerified"),
            (json!({"xms_edov": true, "_claim_names": {"groups": "src1"}}), &[], "SignInFailed"),
            (json!({"xms_edov": true, "hasgroups": true}), &[], "SignInFailed"),
            (
                json!({"xms_edov": true, "_claim_names": {"groups": "src1"}, "roles": ["ops"]}),
                &["--oidc-groups-claim=roles"],
                "a@example.com Some(Admin)",
            ),
        ] {
            let user_info = json!({"sub": "1", "email": "a@example.com"});
            let mut token = user_info.clone();
            token.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            assert_eq!(judge(token, user_info, flags), verdict, "{more}");
        }
    }
}
