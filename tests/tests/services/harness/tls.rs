//! Puts nginx in front of a test's server, to give it TLS from a private authority, and HTTP/2.

use hangar_tests::eventually;
use hangar_tests::shell::Shell;
use tokio::process::{Child, Command};

use super::program::fresh_address;

pub struct TlsProxy {
    /// `ADDRESS:PORT`. The certificate is for this address, and for the name `upstream.invalid`.
    pub address: String,
    /// The path of the authority's certificate.
    pub authority: String,
    _process: Child,
    _folder: Shell,
}

impl TlsProxy {
    /// With HTTP/2, a client may have only one request in flight on each connection.
    pub async fn start(upstream: &str) -> Self {
        let (shell, ip) = (Shell::new(""), fresh_address());
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
        let leaf =
            format!("-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{ip},DNS:upstream.invalid");
        let certificates = format!(
            "{new} -subj /CN=ca -keyout ca.key -out ca.crt
            {new} -subj /CN=leaf -CA ca.crt -CAkey ca.key {leaf} -keyout tls.key -out tls.crt"
        );
        shell.run(&certificates).await;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let config = format!(
            "daemon off; user root; master_process off; pid pid; events {{}}
            http {{ access_log off; {}
                server {{ listen {ip}:8443 ssl; http2 on; http2_max_concurrent_streams 1;
                    ssl_certificate tls.crt; ssl_certificate_key tls.key;
                    location / {{ proxy_pass {upstream}; proxy_buffering off; }} }} }}",
            temporary.concat()
        );
        shell.write("nginx.conf", config);
        let mut nginx = Command::new("nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(shell.folder()).kill_on_drop(true);
        let process = nginx.spawn().unwrap();
        eventually(async || {
            tokio::net::TcpStream::connect((ip, 8443)).await.map_err(|error| error.to_string())
        })
        .await;
        let authority = shell.folder().join("ca.crt").display().to_string();
        Self { address: format!("{ip}:8443"), authority, _process: process, _folder: shell }
    }
}
