//! Tests signing in with the stack's Gitea as the identity provider.

use std::collections::BTreeMap;

use hangar_tests::gitea::{self, PASSWORD};
use hangar_tests::web::Caller;
use hangar_tests::{ADMIN, assert_contains, setting};
use reqwest::{Method, Response, Url};
use serde_json::{Value, json};

use crate::harness::World;
use crate::harness::program::Program;

/// No one connects to it: the test carries each redirect to a server by hand.
const PUBLIC: &str = "https://hangar.example.com";

/// What a browser does between two sites, one step at a time.
#[derive(Clone, Default)]
struct Visit {
    cookies: BTreeMap<String, String>,
}

fn location(response: &Response) -> String {
    response.headers().get("location").unwrap_or_else(|| panic!("{response:?}")).to_str().unwrap().into()
}

impl Visit {
    fn caller(&self, base: &str) -> Caller {
        let mut caller = Caller::anonymous(base);
        caller.proof.1 = self.cookies.values().cloned().collect::<Vec<_>>().join("; ");
        caller
    }

    async fn send(&mut self, url: &str, form: &[(String, String)]) -> Response {
        let request = self.caller(url).request(if form.is_empty() { Method::GET } else { Method::POST }, "");
        let response = if form.is_empty() { request } else { request.form(form) }.send().await.unwrap();
        for cookie in response.headers().get_all("set-cookie") {
            let pair = cookie.to_str().unwrap().split(';').next().unwrap();
            self.cookies.insert(pair.split('=').next().unwrap().into(), pair.into());
        }
        response
    }

    /// Posts one of Gitea's forms with its hidden fields, or follows the redirect if Gitea sent one instead.
    async fn submit(&mut self, page: &str, action: &str, typed: &[(&str, &str)]) -> String {
        let response = self.send(page, &[]).await;
        if response.status().is_redirection() {
            return location(&response);
        }
        let html = response.text().await.unwrap();
        let hidden =
            html.split(r#"type="hidden" name=""#).skip(1).map(|input| input.split('"').collect::<Vec<_>>());
        let fields = hidden.map(|parts| (parts[0], parts[2])).chain(typed.iter().copied());
        let form: Vec<_> = fields.map(|(name, value)| (name.into(), value.into())).collect();
        location(&self.send(&format!("{}{action}", setting("FORGE_URL")), &form).await)
    }

    /// Signs in at the provider, and returns the path in Hangar that it redirects back to.
    async fn authorise(user: &str, server: &Program) -> (Self, String) {
        let mut visit = Self::default();
        let login = format!("{}/user/login", setting("FORGE_URL"));
        visit.submit(&login, "/user/login", &[("user_name", user), ("password", PASSWORD)]).await;
        let provider =
            location(&visit.send(&format!("{}/auth/start?next=/tokens", server.url(8080)), &[]).await);
        assert_contains(&provider, "code_challenge_method=S256");
        let back = visit.submit(&provider, "/login/oauth/grant", &[("granted", "true")]).await;
        (visit, back.strip_prefix(PUBLIC).unwrap().into())
    }

    /// Completes a sign-in, and returns the caller. `Err` is the page that explains a refusal.
    async fn finish(mut self, back: &str, server: &Program) -> Result<Caller, String> {
        let response = self.send(&format!("{}{back}", server.url(8080)), &[]).await;
        if !response.status().is_redirection() {
            assert_eq!(self.caller(&server.url(8080)).status("/api/me").await, 401);
            return Err(response.text().await.unwrap());
        }
        assert_eq!(location(&response), "/tokens");
        let hardened = |cookie: &str| {
            cookie.starts_with("__Host-") && cookie.contains("Secure") && cookie.contains("HttpOnly")
        };
        assert!(
            response.headers().get_all("set-cookie").iter().all(|cookie| hardened(cookie.to_str().unwrap()))
        );
        Ok(self.caller(&server.url(8080)))
    }
}

async fn sign_in(user: &str, server: &Program) -> Result<Caller, String> {
    let (visit, back) = Visit::authorise(user, server).await;
    visit.finish(&back, server).await
}

async fn settings(world: &World, scopes: &str, groups: Value) -> Vec<(&'static str, String)> {
    let (id, secret) = gitea::create_client(PUBLIC).await;
    let file = world.secrets.path().join(&id);
    std::fs::write(&file, secret + "\n").unwrap();
    vec![
        ("HANGAR_PUBLIC_URL", format!("{PUBLIC}/")),
        ("HANGAR_OIDC_ISSUER", format!("{}/", setting("FORGE_URL"))),
        ("HANGAR_OIDC_CLIENT_ID", id),
        ("HANGAR_OIDC_CLIENT_SECRET_FILE", file.display().to_string()),
        ("HANGAR_OIDC_SCOPES", scopes.into()),
        ("HANGAR_OIDC_GROUPS", groups.to_string()),
    ]
}

#[tokio::test]
async fn groups_admit_promote_give_access_and_remove() {
    let world = World::new().await;
    let ((members, team), (admins, leads)) = (gitea::create_team().await, gitea::create_team().await);
    let server = world
        .another_server(
            &settings(&world, "email groups", json!({"members": [members], "admins": [admins]})).await,
        )
        .await;
    world.restrict("app", &[], &[&admins]).await;
    let user = gitea::create_user().await;
    let membership =
        async |method, team: &str| gitea::api(method, &format!("{team}/members/{user}"), Value::Null).await;
    let standing = async || {
        let caller = sign_in(&user, &server).await.unwrap();
        format!("{} {}", caller.get("/api/me").await["role"], caller.items("/api/repositories").await.len())
    };
    assert_contains(sign_in(&user, &server).await.err().unwrap(), "roster; an admin can add them");
    membership(Method::PUT, &team).await;
    assert_eq!(standing().await, r#""member" 0"#);
    membership(Method::PUT, &leads).await;
    assert_eq!(standing().await, r#""admin" 1"#);

    let (admin, email) = (world.caller(ADMIN).await, format!("{user}@example.com"));
    assert_eq!(
        admin.post("/api/roster", json!({"email": email, "role": "member"})).await.1["reason"],
        "AdminByGroup"
    );
    let earlier = sign_in(&user, &server).await.unwrap();
    membership(Method::DELETE, &team).await;
    membership(Method::DELETE, &leads).await;
    assert_contains(sign_in(&user, &server).await.err().unwrap(), "roster");
    assert_eq!(earlier.status("/api/me").await, 401);

    membership(Method::PUT, &team).await;
    assert_eq!(standing().await, r#""member" 0"#);
    admin.delete(&format!("/api/roster/{email}")).await;
    assert_contains(sign_in(&user, &server).await.err().unwrap(), "roster");
}

#[tokio::test]
async fn user_info_fills_in_what_the_id_token_lacks_and_an_unverified_address_is_refused() {
    let world = World::new().await;
    let (user, (group, team)) = (gitea::create_user().await, gitea::create_team().await);
    gitea::api(Method::PUT, &format!("{team}/members/{user}"), Value::Null).await;
    let start = async |scopes, more: &[(&'static str, String)]| {
        world
            .another_server(&[&settings(&world, scopes, json!({"members": [group]})).await, more].concat())
            .await
    };
    // Without their scopes Gitea's ID token has neither groups nor an address. Its UserInfo has both, but
    // never says that the address is verified.
    sign_in(&user, &start("email", &[]).await).await.unwrap();
    assert_contains(
        sign_in(&user, &start("", &[]).await).await.err().unwrap(),
        "has not verified the address",
    );
    let assuming = start("", &[("HANGAR_OIDC_ASSUME_EMAIL_VERIFIED", "true".into())]).await;
    assert_eq!(
        sign_in(&user, &assuming).await.unwrap().get("/api/me").await["email"],
        format!("{user}@example.com")
    );

    let server = start("email groups", &[]).await;
    let (visit, back) = Visit::authorise(&user, &server).await;
    gitea::api(
        Method::PATCH,
        &format!("admin/users/{user}"),
        json!({"login_name": user, "source_id": 0, "active": false}),
    )
    .await;
    assert_contains(visit.finish(&back, &server).await.err().unwrap(), "has not verified the address");
}

#[tokio::test]
async fn a_code_works_once_in_the_browser_that_asked_for_it_on_any_replica() {
    let world = World::new().await;
    let user = gitea::create_user().await;
    world.caller(ADMIN).await.post("/api/roster", json!({"email": format!("{user}@example.com")})).await;
    let settings = settings(&world, "email", json!({})).await;
    let (one, two) = (world.another_server(&settings).await, world.another_server(&settings).await);
    // Gitea keeps only a user's latest nonce.
    let (thief, thiefs) = Visit::authorise(&user, &one).await;
    let (visit, back) = Visit::authorise(&user, &one).await;
    assert_contains(thief.clone().finish(&back, &one).await.err().unwrap(), "began in another browser");

    let parameter = |path: &str, name| {
        let url = Url::parse(&format!("{PUBLIC}{path}")).unwrap();
        url.query_pairs().find(|(found, _)| found == name).unwrap().1.into_owned()
    };
    let state = parameter(&thiefs, "state");
    let stolen = format!("/auth/callback?code={}&state={state}", parameter(&back, "code"));
    assert_contains(thief.clone().finish(&stolen, &one).await.err().unwrap(), "PKCE");
    let declined = format!("/auth/callback?error=%3Cb%3Eaccess_denied&state={state}");
    assert_contains(thief.finish(&declined, &one).await.err().unwrap(), "&#60;b&#62;access_denied");

    visit.clone().finish(&back, &two).await.unwrap();
    assert_contains(visit.finish(&back, &one).await.err().unwrap(), "answered 400");
}

#[tokio::test]
async fn the_providers_name_for_a_person_shows_beside_their_address() {
    let world = World::new().await;
    let server = world.another_server(&settings(&world, "email profile", json!({})).await).await;
    let user = gitea::create_user().await;
    let email = format!("{user}@example.com");
    let named = json!({"login_name": user, "source_id": 0, "full_name": "Member <Three>\u{202e}"});
    gitea::api(Method::PATCH, &format!("admin/users/{user}"), named).await;
    world.caller(ADMIN).await.post("/api/roster", json!({"email": email})).await;
    let person = sign_in(&user, &server).await.unwrap();
    let room = person.room("notes", &[]).await;
    assert_eq!(person.say(&room, "hello").await["author_name"], "Member <Three>");
    let header = format!(r#"<b>Member &#60;Three&#62;</b> <span class="aside">{email}</span>"#);
    assert_contains(person.page(&room.replace("/api", "")).await, &header);
}
