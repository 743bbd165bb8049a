//! Decides where a sandbox may connect. The host name is checked first, then each address that it resolves to.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use hangar_domain::hosts::HostPattern;
use ipnet::IpNet;
use url::Url;

/// The networks that are blocked by default. For IPv4: the private, loopback, link-local and special ranges, Azure's
/// host address and GKE's range for Services. For IPv6: everything outside the global unicast range, plus Teredo and
/// 6to4, which lie inside that range but tunnel IPv4.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 168.63.129.16/32 34.118.224.0/20 ::/3 4000::/2 8000::/1 2001::/32 2002::/16";
    networks.split_whitespace().map(|network| network.parse().expect("a network")).collect()
});
const NAT64_PREFIX: u128 = 0x64_ff9b << 96;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// The host in lower case, with no trailing dot. An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
}

impl Target {
    pub fn of(url: &Url) -> Option<Self> {
        Some(Self {
            host: url.host_str()?.trim_end_matches('.').to_owned(),
            port: url.port_or_known_default()?,
        })
    }
}

/// Formats the target the way it would be written in `allowHosts`.
impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.port {
            80 | 443 => f.write_str(&self.host),
            port => write!(f, "{}:{port}", self.host),
        }
    }
}

/// Why a host is blocked. Each message is written to follow the host's name.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BlockReason {
    #[error("is not an allowed host; to allow it, add it to the SandboxClass's allowHosts")]
    NotListed,
    #[error(
        "is a forge, or shares its address with one; a sandbox reaches a forge only by git, through `origin`"
    )]
    Forge,
    #[error(
        "has a private address; to allow it, add its network to gateway.egress.allowNetworks in the chart's values"
    )]
    Private,
    #[error("lies in gateway.egress.denyNetworks")]
    Denied,
    #[error("has a credential in the chart's hostCredentials, but not for this method or path")]
    NotCovered,
}

/// True if `host` is `domain` or one of its subdomains.
pub fn is_within(host: &str, domain: &str) -> bool {
    format!(".{host}").ends_with(&format!(".{}", domain.trim_end_matches('.')))
}

pub fn check_name(target: &Target, allowed: &[HostPattern], forges: &[String]) -> Result<(), BlockReason> {
    if forges.iter().any(|forge| is_within(&target.host, forge)) {
        return Err(BlockReason::Forge);
    }
    allowed
        .iter()
        .any(|pattern| pattern.allows(&target.host, target.port))
        .then_some(())
        .ok_or(BlockReason::NotListed)
}

pub fn check_address(
    address: IpAddr,
    allow: &[IpNet],
    deny: &[IpNet],
    forges: &HashSet<IpAddr>,
) -> Result<(), BlockReason> {
    let address = canonical_ip(address);
    let within = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
    if forges.contains(&address) {
        Err(BlockReason::Forge)
    } else if within(deny) {
        Err(BlockReason::Denied)
    } else if within(&NOT_PUBLIC) && !within(allow) {
        Err(BlockReason::Private)
    } else {
        Ok(())
    }
}

/// Converts a NAT64 or IPv4-mapped IPv6 address to the IPv4 address that it stands for. Other addresses are unchanged.
pub fn canonical_ip(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) if address.to_bits() >> 32 << 32 == NAT64_PREFIX => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forge_is_blocked_even_if_allow_hosts_matches_it() {
        let allowed = ["*.com", "*.org", "127.0.0.1"].map(|pattern| pattern.parse().unwrap());
        let check = |url: &str| {
            check_name(&Target::of(&url.parse().unwrap()).unwrap(), &allowed, &["github.com".into()])
        };
        assert_eq!(["https://notgithub.com", "http://Example.org.", "http://0x7f.1"].map(check), [Ok(()); 3]);
        assert_eq!(
            ["https://GitHub.com.", "https://api.github.com", "http://github.com:22"].map(check),
            [Err(BlockReason::Forge); 3]
        );
        assert_eq!(
            ["https://example.net", "https://example.org:8443"].map(check),
            [Err(BlockReason::NotListed); 2]
        );
    }

    #[test]
    fn only_public_addresses_and_named_networks_pass() {
        let (allow, deny) = (
            ["10.1.0.0/16".parse().unwrap()],
            ["10.1.1.0/24", "203.0.113.0/24"].map(|net| net.parse().unwrap()),
        );
        let forges = ["10.1.0.9".parse().unwrap()].into();
        for (addresses, verdict) in [
            ("198.51.100.7 2001:db8::1 64:ff9b::198.51.100.7 10.1.2.3 ::ffff:10.1.2.3", Ok(())),
            (
                "0.0.0.0 127.0.0.2 10.96.0.1 172.31.0.1 192.168.0.1 100.100.100.200 169.254.169.254 255.255.255.255",
                Err(BlockReason::Private),
            ),
            (
                ":: ::1 fe80::1 fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::",
                Err(BlockReason::Private),
            ),
            ("10.1.1.1 203.0.113.5", Err(BlockReason::Denied)),
            ("10.1.0.9 ::ffff:10.1.0.9", Err(BlockReason::Forge)),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(
                    check_address(address.parse().unwrap(), &allow, &deny, &forges),
                    verdict,
                    "{address}"
                );
            }
        }
    }
}
