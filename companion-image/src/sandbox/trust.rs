//! Has the sandbox's tools trust the gateway's authority, for the hosts to whose requests the gateway adds a credential.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use hangar_domain::companion::Interception;

use crate::checkout::Route;
use crate::process::ProcessEnv;

/// Each of these names a file of authorities. The first is for OpenSSL, Go and uv.
const VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];
/// Where Debian and Red Hat keep the public authorities.
const SYSTEM_BUNDLES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const MAX_BUNDLE_BYTES: usize = 4 * 1024 * 1024;
const TIMEOUT: Duration = Duration::from_secs(15);

/// Returns the hosts that have a credential.
pub async fn extend(route: &Route, process_env: &mut ProcessEnv) -> anyhow::Result<Vec<String>> {
    let Some(Interception { hosts, authority }) = (|| ask(route)).retry(ExponentialBuilder::new()).await?
    else {
        return Ok(Vec::new());
    };
    let named = VARIABLES.iter().filter_map(|name| process_env.env.get(OsStr::new(name))).map(Path::new);
    let mut bundle = authority.into_bytes();
    for file in BTreeSet::from_iter(named.chain(SYSTEM_BUNDLES.map(Path::new))) {
        bundle.push(b'\n');
        bundle.extend(process_env.read_file(file, MAX_BUNDLE_BYTES).await.unwrap_or_default());
    }
    let path = std::env::temp_dir().join("hangar-authorities.pem");
    std::fs::write(&path, bundle)?;
    process_env.env.extend(VARIABLES.map(|name| (name.into(), path.clone().into())));
    Ok(hosts)
}

async fn ask(route: &Route) -> reqwest::Result<Option<Interception>> {
    let request = route.request(reqwest::Method::GET, "host-credentials")?;
    match request.timeout(TIMEOUT).send().await? {
        // During an upgrade, the gateway may be too old to have this route.
        response if response.status() == reqwest::StatusCode::NOT_FOUND => Ok(None),
        response => response.error_for_status()?.json().await,
    }
}
