//! Verifies an ID token's signature, and that the token was issued for this sign-in.

use std::time::{Duration, SystemTime};

use anyhow::ensure;
use openidconnect::core::{
    CoreGenderClaim, CoreIdTokenVerifier, CoreJsonWebKeySet, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
};
use openidconnect::{AdditionalClaims, ClientId, IssuerUrl, Nonce};
use serde::{Deserialize, Serialize};

use super::claims::Claims;

/// How far the provider's clock may be behind this server's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The claims that the standard does not define, such as the person's groups.
#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    claims: Claims,
}

impl AdditionalClaims for OtherClaims {}

type IdToken = openidconnect::IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

pub struct Expected<'a> {
    pub issuer: &'a IssuerUrl,
    pub client_id: &'a ClientId,
    pub nonce: &'a str,
}

/// Returns the claims of a valid token.
pub fn verify(id_token: &str, keys: CoreJsonWebKeySet, expected: &Expected<'_>) -> anyhow::Result<Claims> {
    // A public client's verifier accepts only the algorithms that sign with a private key.
    let verifier =
        CoreIdTokenVerifier::new_public_client(expected.client_id.clone(), expected.issuer.clone(), keys)
            .allow_any_alg()
            .allow_all_jose_types()
            .set_other_audience_verifier_fn(|_| true)
            .set_time_fn(|| (SystemTime::now() - CLOCK_SKEW).into());
    let claims = id_token.parse::<IdToken>()?.into_claims(&verifier, &Nonce::new(expected.nonce.into()))?;
    ensure!(
        claims.authorized_party().is_none_or(|party| party == expected.client_id),
        "it is for another client"
    );
    Ok(Claims::deserialize(serde_json::to_value(claims)?)?)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    use openidconnect::PrivateSigningKey;
    use openidconnect::core::{CoreEdDsaPrivateSigningKey, CoreHmacKey};
    use serde_json::{Value, json};

    use super::*;

    const ISSUER: &str = "https://id.example.com";

    /// An Ed25519 key in PKCS #8 is a fixed prefix and any 32 bytes.
    fn key(seed: u8) -> CoreEdDsaPrivateSigningKey {
        let der = [hex::decode("302e020100300506032b657004220420").unwrap(), vec![seed; 32]].concat();
        let label = "PRIVATE KEY";
        let body = base64::prelude::BASE64_STANDARD.encode(der);
        let pem = format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
        CoreEdDsaPrivateSigningKey::from_ed25519_pem(&pem, None).unwrap()
    }

    fn unsigned(algorithm: &str, changes: Value) -> String {
        let now = jiff::Timestamp::now().as_second();
        let mut claims =
            json!({"iss": ISSUER, "aud": "hangar", "sub": "1", "iat": now, "exp": now + 60, "nonce": "n"});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        [json!({"alg": algorithm}), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".")
    }

    fn signed(seed: u8, changes: Value) -> String {
        let content = unsigned("EdDSA", changes);
        let signature = key(seed).sign(&CoreJwsSigningAlgorithm::EdDsa, content.as_bytes()).unwrap();
        format!("{content}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }

    fn check(token: &str) -> Result<Claims, String> {
        let published = vec![key(1).as_verification_key(), CoreHmacKey::new("shared").as_verification_key()];
        let (issuer, client_id) = (IssuerUrl::new(ISSUER.into()).unwrap(), ClientId::new("hangar".into()));
        let expected = Expected { issuer: &issuer, client_id: &client_id, nonce: "n" };
        verify(token, CoreJsonWebKeySet::new(published), &expected).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_valid_token_gives_its_claims_in_the_forms_that_providers_send() {
        let just_expired = jiff::Timestamp::now().as_second() - 10;
        let claims = json!({"email": "a@example.com", "email_verified": "true", "teams": ["ops"], "name": null,
            "aud": ["hangar", "other"], "azp": "hangar", "updated_at": "2026-01-01T00:00:00.000Z", "exp": just_expired});
        let claims = Value::from(check(&signed(1, claims)).unwrap());
        assert_eq!(
            json!([claims["sub"], claims["email"], claims["email_verified"], claims["teams"]]),
            json!(["1", "a@example.com", true, ["ops"]])
        );
    }

    #[test]
    fn each_flaw_in_a_token_is_named() {
        let symmetric = unsigned("HS256", json!({}));
        let mac = CoreHmacKey::new("shared")
            .sign(&CoreJwsSigningAlgorithm::HmacSha256, symmetric.as_bytes())
            .unwrap();
        for (token, flaw) in [
            (signed(2, json!({})), "Signature verification failed"),
            (unsigned("none", json!({})) + ".", "No signature"),
            (
                format!("{symmetric}.{}", BASE64_URL_SAFE_NO_PAD.encode(mac)),
                "symmetric signatures are disallowed",
            ),
            (signed(1, json!({"iss": "https://other.example.com"})), "Invalid issuer"),
            (signed(1, json!({"aud": "other"})), "Invalid audiences"),
            (signed(1, json!({"azp": "other"})), "for another client"),
            (signed(1, json!({"nonce": "m"})), "Invalid nonce"),
            (signed(1, json!({"exp": jiff::Timestamp::now().as_second() - 90})), "Expired"),
        ] {
            let error = check(&token).unwrap_err();
            assert!(error.contains(flaw), "{error} does not say {flaw}");
        }
    }
}
