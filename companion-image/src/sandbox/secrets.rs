//! The variables that a SandboxClass takes from Secrets. Kubernetes gives them to the companion under a prefix, so that
//! none of them can change how the companion itself starts.

use std::collections::BTreeMap;

use hangar_domain::companion::SECRET_ENV_PREFIX;

/// A value loses the final newline that a file usually gives it, unless it has several lines.
pub fn variables() -> BTreeMap<String, String> {
    let secret = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let (name, value) = (name.to_str()?.strip_prefix(SECRET_ENV_PREFIX)?, value.to_string_lossy());
        let line = value.trim_end_matches(['\r', '\n']);
        Some((name.to_owned(), if line.contains('\n') { value.to_string() } else { line.to_owned() }))
    };
    std::env::vars_os().filter_map(secret).collect()
}
