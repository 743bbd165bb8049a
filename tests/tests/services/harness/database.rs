//! Gives each test a database of its own, migrated by a role that is not a superuser.

use hangar_store::migrate::{self, Roster, ServiceUrls};
use hangar_tests::released::Release;
use hangar_tests::shell::Shell;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, setting, unique};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tokio::sync::OnceCell;

/// Every role's password, percent-encoded. It is `p'w@d`, which needs escaping both in a URL and in SQL.
const PASSWORD: &str = "p%27w%40d";

pub const ROLES: [&str; 4] = ["hangar_app", "hangar_gateway", "hangar_operator", "hangar_retention"];

#[derive(Clone)]
pub struct Database {
    name: String,
}

impl Database {
    /// A database with today's schema, and a roster of one admin and two members.
    pub async fn new() -> Self {
        Self::copy(&Self::template().await.name).await
    }

    /// A database that holds a release's backup, and has not been migrated since.
    pub async fn restored(release: &Release) -> Self {
        // The backup refers to the roles, which are created together with the template.
        Self::template().await;
        let database = Self::copy("template0").await;
        let (url, dump) = (database.url("hangar_owner"), release.path("hangar.dump"));
        Shell::new("").run(&format!("pg_restore --single-transaction --dbname '{url}' {dump}")).await;
        database
    }

    async fn template() -> &'static Self {
        // Roles belong to the whole cluster, so the first migration runs alone.
        static TEMPLATE: OnceCell<Database> = OnceCell::const_new();
        let create = async || {
            let owner = "CREATE ROLE hangar_owner LOGIN CREATEROLE PASSWORD 'p''w@d'";
            Self::maintenance().sql("postgres", owner).await.unwrap();
            let template = Self::copy("template0").await;
            template.migrate("hangar_owner", &[MEMBER1, MEMBER2]).await.unwrap();
            template
        };
        TEMPLATE.get_or_init(create).await
    }

    /// The definition of every object in the schema `public`, as `pg_dump` prints it.
    pub async fn definitions(&self) -> String {
        let dump = format!("pg_dump --schema-only --schema public '{}'", self.url("postgres"));
        // The lines that start with a backslash hold a random key.
        Shell::new("").run(&format!(r"{dump} | grep -v '^\\'")).await
    }

    fn maintenance() -> Self {
        Self { name: "postgres".into() }
    }

    async fn copy(template: &str) -> Self {
        let name = unique("test").replace('-', "_");
        Self::maintenance()
            .sql(
                "postgres",
                &format!("CREATE DATABASE {name} OWNER hangar_owner TEMPLATE {template} STRATEGY FILE_COPY"),
            )
            .await
            .unwrap();
        Self { name }
    }

    pub async fn migrate(&self, role: &str, members: &[&str]) -> hangar_store::Result<()> {
        let [app, gateway, operator, retention] = ROLES.map(|role| self.url(role));
        let members = members.iter().map(|email| email.parse().unwrap()).collect();
        let roster = Roster { admins: vec![ADMIN.parse().unwrap()], members };
        migrate::run(
            &self.url(role),
            &ServiceUrls { app: &app, gateway: &gateway, operator: &operator, retention: &retention },
            &roster,
        )
        .await
    }

    pub fn url(&self, role: &str) -> String {
        format!("{}?host={}", self.url_at(role, "localhost"), setting("TEST_POSTGRES"))
    }

    pub fn url_at(&self, role: &str, host: &str) -> String {
        format!("postgres://{role}:{PASSWORD}@{host}/{}", self.name)
    }

    /// Runs statements as `role`. Returns a line for each row, with spaces between the columns and `-` for null.
    pub async fn sql(&self, role: &str, statements: &str) -> Result<String, String> {
        let mut connection = PgConnection::connect(&self.url(role)).await.unwrap();
        let rows = sqlx::raw_sql(AssertSqlSafe(statements))
            .fetch_all(&mut connection)
            .await
            .map_err(|error| error.to_string())?;
        let line = |row: &sqlx::postgres::PgRow| {
            let column = |index| row.get_unchecked::<Option<String>, _>(index).unwrap_or("-".into());
            (0..row.len()).map(column).collect::<Vec<_>>().join(" ")
        };
        Ok(rows.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    /// Like [`Self::sql`], but acts for a person, as the server does. It fails on a connection that bypasses row-level
    /// security, since a test of the policies would prove nothing there.
    pub async fn acting(&self, role: &str, email: &str, statements: &str) -> Result<String, String> {
        let person = self.read(&format!("SELECT id FROM people WHERE email = '{email}'")).await;
        let guard = "DO $$ BEGIN ASSERT row_security_active('people') AND current_user <> (SELECT tableowner \
            FROM pg_tables WHERE tablename = 'people'), 'this connection escapes row-level security'; END $$";
        self.sql(role, &format!("{guard}; SET app.user_id = '{person}'; {statements}")).await
    }

    /// Records a pull request for a session, with no forge behind it. Returns its id.
    pub async fn give_pull_request(&self, session: impl std::fmt::Display) -> String {
        self.read(&format!(
            "INSERT INTO pull_requests (repository_identity, number, url, branch, session_id, has_backlog, due_at)
             SELECT repository_identity, (SELECT count(*) FROM pull_requests), '', branch, id, false, NULL
             FROM sessions WHERE id = '{session}' RETURNING id"
        ))
        .await
    }

    /// Runs statements as the database's owner, who sees every row.
    pub async fn read(&self, query: &str) -> String {
        self.sql("hangar_owner", query).await.unwrap()
    }
}
