//! What an identity provider's claims prove about a person.

use anyhow::{Context, ensure};
use hangar_domain::api::Role;
use hangar_domain::email::Email;
use hangar_domain::outcome::Cause;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Validation, decode, decode_header};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::OidcConfig;

type Claims = Map<String, Value>;

pub struct Expected<'a> {
    pub issuer: &'a str,
    pub client_id: &'a str,
    pub nonce: &'a str,
}

#[derive(Debug)]
pub struct Visitor {
    pub email: Email,
    pub groups: Vec<String>,
    /// What their groups earn them.
    pub role: Option<Role>,
}

pub fn verify(id_token: &str, keys: &[Value], expected: &Expected<'_>) -> anyhow::Result<Claims> {
    let header = decode_header(id_token)?;
    // A published key that is a shared secret would let anyone sign.
    let key = keys
        .iter()
        .filter(|key| key["kty"] != "oct" && key["use"] != "enc")
        .find(|key| header.kid.as_ref().is_none_or(|id| key["kid"] == *id))
        .context("the provider has not published the key that signed it")?;
    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[expected.issuer]);
    validation.set_audience(&[expected.client_id]);
    validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
    let claims: Claims =
        decode(id_token, &DecodingKey::from_jwk(&Jwk::deserialize(key)?)?, &validation)?.claims;
    ensure!(claims.get("nonce").is_some_and(|nonce| nonce == expected.nonce), "it is from another sign-in");
    ensure!(claims.get("azp").is_none_or(|party| party == expected.client_id), "it is for another client");
    Ok(claims)
}

pub fn lacks_any(claims: &Claims, config: &OidcConfig) -> bool {
    ["email", "email_verified", &config.groups_claim]
        .iter()
        .any(|name| claims.get(*name).is_none_or(Value::is_null))
}

/// Adds what UserInfo says to what the ID token left out.
pub fn fill_in(claims: &mut Claims, mut user_info: Claims) -> Result<(), Cause> {
    if user_info.get("sub") != claims.get("sub") {
        return Err(Cause::new("SignInFailed", "the provider's UserInfo is about someone else"));
    }
    claims.retain(|_, value| !value.is_null());
    // That one address is verified says nothing of another.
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
        Cause::new("SignInFailed", "the provider gave no email address; it needs the scope email")
    })?;
    // Some providers send the word and not the value.
    if !claims
        .get("email_verified")
        .map_or(config.assume_email_verified, |said| said == true || said == "true")
    {
        return Err(Cause::new(
            "EmailNotVerified",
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
