//! What an identity provider's claims prove about a person.

use hangar_domain::api::Role;
use hangar_domain::email::Email;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use serde_json::{Map, Value};

use crate::config::OidcConfig;

pub type Claims = Map<String, Value>;

#[derive(Debug)]
pub struct Visitor {
    pub email: Email,
    pub groups: Vec<String>,
    /// The role that their groups give them, if any.
    pub role: Option<Role>,
}

/// True if a claim that Hangar uses is missing, so that UserInfo is worth asking.
pub fn lacks_any(claims: &Claims, config: &OidcConfig) -> bool {
    ["email", "email_verified", &config.groups_claim]
        .iter()
        .any(|name| claims.get(*name).is_none_or(Value::is_null))
}

/// Adds what UserInfo says to what the ID token left out.
pub fn fill_in(claims: &mut Claims, mut user_info: Claims) -> Result<(), Cause> {
    if user_info.get("sub") != claims.get("sub") {
        return Err(Cause::new(Reason::SignInFailed, "the provider's UserInfo is about someone else"));
    }
    claims.retain(|_, value| !value.is_null());
    // `email_verified` counts only for the address that came with it.
    match claims.get("email") {
        None => drop(claims.remove("email_verified")),
        Some(_) if address(claims) != address(&user_info) => drop(user_info.remove("email_verified")),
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
    // Some providers send the string "true" instead of a boolean.
    if !claims
        .get("email_verified")
        .map_or(config.assume_email_verified, |said| said == true || said == "true")
    {
        return Err(Cause::new(
            Reason::EmailNotVerified,
            format!("the provider has not verified the address {email}"),
        ));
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
    Ok(Visitor { email, groups, role })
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
}
