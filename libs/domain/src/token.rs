//! Bearer tokens. The database sees only their hashes, and `Debug` prints neither a token nor its hash.

use sha2::{Digest, Sha256};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

macro_rules! token {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(String);

        impl $name {
            pub fn expose(&self) -> &str {
                &self.0
            }

            pub fn hash(&self) -> TokenHash {
                TokenHash(Sha256::digest(&self.0).into())
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.trim().to_owned())
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    };
}

token! {
    /// Lets one sandbox's companion claim and answer its dispatches.
    CompanionToken
}
token! {
    /// Lets one sandbox use the gateway.
    AgentToken
}

token! {
    /// Identifies a signed-in person. It is stored in their browser's cookie.
    SignInToken
}

token! {
    /// Lets a program act as the person who made it.
    PersonalToken
}

token! {
    /// Lets a job's companion make one push.
    GrantToken
}

token! {
    /// Lets a browser into one preview: first as a ticket in a link, and then as a pass in a cookie.
    PreviewToken
}

impl PreviewToken {
    pub fn generate() -> Self {
        Self(random("hgv_"))
    }
}

impl GrantToken {
    pub fn generate() -> Self {
        Self(random("hgd_"))
    }
}

impl PersonalToken {
    pub fn generate() -> Self {
        Self(random("hgp_"))
    }

    pub fn recognise(text: &str) -> Option<Self> {
        Some(Self::from(text)).filter(|token| token.0.starts_with("hgp_"))
    }
}

impl SignInToken {
    pub fn generate() -> Self {
        Self(random("hgs_"))
    }
}

fn random(prefix: &str) -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    format!("{prefix}{}", hex::encode(bytes))
}

impl CompanionToken {
    pub fn generate() -> Self {
        Self(random("hgc_"))
    }

    /// Derives the agent's token with a one-way hash. A pod therefore needs only one secret, and the agent cannot
    /// recover the companion's token from its own.
    pub fn agent_token(&self) -> AgentToken {
        let digest = Sha256::new().chain_update("agent:").chain_update(&self.0).finalize();
        AgentToken(format!("hga_{}", hex::encode(digest)))
    }
}

/// Generates the eight letters that a terminal shows for approval. They have no vowels, so that they spell no word.
pub fn random_code() -> String {
    const LETTERS: &[u8] = b"BCDFGHJKLMNPQRSTVWXZ";
    let pick = |_| getrandom::u32().expect("the kernel supplies random bytes") as usize % LETTERS.len();
    (0..8).map(pick).map(|index| char::from(LETTERS[index])).collect()
}

/// Generates a password that needs no escaping in a URL.
pub fn random_password() -> String {
    random("")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_token_follows_from_the_companions_and_is_not_its_hash() {
        let companion = CompanionToken::generate();
        let agent = companion.agent_token();
        let read_back = CompanionToken::from(&*format!("{}\n", companion.expose()));
        assert_eq!(read_back.agent_token().expose(), agent.expose());
        assert!(!agent.expose().contains(&hex::encode(companion.hash().as_bytes())));
        assert_ne!(CompanionToken::generate().agent_token().expose(), agent.expose());
        assert_eq!(format!("{companion:?}"), "CompanionToken");
    }
}
