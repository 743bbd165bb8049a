//! Tests Hangar behind a real PgBouncer with its stock settings.

use hangar_store::migrate::{self, Roster, ServiceUrls};
use hangar_store::operator::OperatorStore;
use hangar_tests::events::Events;
use hangar_tests::shell::Shell;
use hangar_tests::web::Caller;
use hangar_tests::{ADMIN, eventually, setting};
use tokio::process::{Child, Command};

use crate::harness::TRUSTED;
use crate::harness::database::{Database, ROLES};
use crate::harness::program::{Program, fresh_address};

/// Returns the process, and the address on which it listens.
async fn pgbouncer(mode: &str) -> (Child, String) {
    let (shell, address) = (Shell::new(""), fresh_address());
    shell.write(
        "users",
        ROLES
            .iter()
            .chain(&["hangar_owner"])
            .map(|role| format!("\"{role}\" \"p'w@d\"\n"))
            .collect::<String>(),
    );
    let config = format!(
        "[databases]\n* = host={}\n[pgbouncer]\nlisten_addr = {address}\nunix_socket_dir =\nuser = nobody\n\
         auth_type = md5\nauth_file = users\npool_mode = {mode}\n",
        setting("TEST_POSTGRES")
    );
    shell.write("pgbouncer.ini", config);
    let mut command = Command::new("pgbouncer");
    let process =
        command.args(["-q", "pgbouncer.ini"]).current_dir(shell.folder()).kill_on_drop(true).spawn().unwrap();
    eventually(async || {
        tokio::net::TcpStream::connect((address, 6432)).await.map_err(|error| error.to_string())
    })
    .await;
    (process, format!("{address}:6432"))
}

#[tokio::test]
async fn session_mode_works_and_the_doctor_notices_transaction_mode() {
    let (database, (_process, address)) = (Database::new().await, pgbouncer("session").await);
    let [app, gateway, operator, retention] = ROLES.map(|role| database.url_at(role, &address));
    let urls = ServiceUrls { app: &app, gateway: &gateway, operator: &operator, retention: &retention };
    let roster = Roster { admins: vec![ADMIN.parse().unwrap()], members: Vec::new() };
    migrate::run(&database.url_at("hangar_owner", &address), &urls, &roster).await.unwrap();
    let server =
        Program::start("hangar-server", &[("HANGAR_DATABASE_URL", app), (TRUSTED.0, TRUSTED.1.into())]).await;
    let admin = Caller::sign_in(&server.url(8080), ADMIN).await;
    let room = admin.room("pooled", &[]).await;
    let mut events = Events::open(&admin, &room, None).await;
    admin.say(&room, "hello").await;
    assert_eq!(events.until("message").await["body"], "hello");

    let is_usable =
        async |url: &str| OperatorStore::connect_now(url).await?.are_notifications_delivered().await;
    assert!(is_usable(&operator).await.unwrap());
    let (_process, address) = pgbouncer("transaction").await;
    let verdict =
        is_usable(&database.url_at("hangar_operator", &address)).await.map_err(|error| error.to_string());
    assert!(
        verdict == Ok(false) || verdict.as_ref().is_err_and(|why| why.contains("prepared statement")),
        "{verdict:?}"
    );
}
