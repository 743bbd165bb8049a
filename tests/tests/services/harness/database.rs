//! A database of its own for each test, migrated by a role that is not a superuser.

use hangar_store::migrate::{self, Roster, ServiceUrls};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, setting, unique};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tokio::sync::OnceCell;

/// It needs escaping both in a URL and in SQL.
const PASSWORD: &str = "p%27w%40d";

pub const ROLES: [&str; 4] = ["hangar_app", "hangar_gateway", "hangar_operator", "hangar_retention"];

#[derive(Clone)]
pub struct Database {
    name: String,
}

impl Database {
    pub async fn new() -> Self {
        // Roles belong to the whole cluster, so the first migration runs alone.
        static TEMPLATE: OnceCell<Database> = OnceCell::const_new();
        let template = TEMPLATE.get_or_init(async || {
            Self::maintenance()
                .sql("postgres", "CREATE ROLE hangar_owner LOGIN CREATEROLE PASSWORD 'p''w@d'")
                .await
                .unwrap();
            let template = Self::copy("template0").await;
            template.migrate("hangar_owner", &[MEMBER1, MEMBER2]).await.unwrap();
            template
        });
        Self::copy(&template.await.name).await
    }

    fn maintenance() -> Self {
        Self { name: "postgres".into() }
    }

    async fn copy(template: &str) -> Self {
        let name = unique("test").replace('-', "_");
        Self::maintenance()
            .sql("postgres", &format!("CREATE DATABASE {name} OWNER hangar_owner TEMPLATE {template}"))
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

    /// Every row of the statements, on a line each, with its columns joined by spaces.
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

    /// As [`Self::sql`] with `app.user_id` set. It refuses a connection on which no rule could fail.
    pub async fn acting(&self, role: &str, email: &str, statements: &str) -> Result<String, String> {
        let person = self.read(&format!("SELECT id FROM people WHERE email = '{email}'")).await;
        let guard = "DO $$ BEGIN ASSERT row_security_active('people') AND current_user <> (SELECT tableowner \
            FROM pg_tables WHERE tablename = 'people'), 'this connection escapes row-level security'; END $$";
        self.sql(role, &format!("{guard}; SET app.user_id = '{person}'; {statements}")).await
    }

    pub async fn read(&self, query: &str) -> String {
        self.sql("hangar_owner", query).await.unwrap()
    }
}
