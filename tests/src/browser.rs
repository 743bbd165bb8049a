//! A headless Chromium for one person, driven through WebDriver.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::web::text;
use crate::{eventually, setting};

/// WebDriver's code for the Enter key.
pub const ENTER: &str = "\u{e007}";
/// WebDriver's code for the Tab key.
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    session: String,
    base: String,
}

async fn command(url: &str, body: Value) -> Result<Value, String> {
    let response = reqwest::Client::new().post(url).json(&body).send().await.unwrap();
    let succeeded = response.status().is_success();
    let value = response.json::<Value>().await.unwrap()["value"].take();
    if succeeded { Ok(value) } else { Err(format!("{body}: {}", value["message"])) }
}

/// Builds a JavaScript condition: a visible element matches `selector`, and its text contains `part`.
fn is_shown(selector: &str, part: &str) -> String {
    let (selector, part) = (json!(selector), json!(part));
    format!(
        "[...document.querySelectorAll({selector})].some(one => one.checkVisibility() && one.innerText.includes({part}))"
    )
}

impl Browser {
    pub async fn start(base: &str) -> Self {
        // Chromium runs in a chroot, where it cannot create its own sandbox. The last flag gives the plain HTTP origin
        // the features that normally need TLS, such as notifications.
        let flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update --disable-dev-shm-usage \
            --remote-debugging-pipe \
            --unsafely-treat-insecure-origin-as-secure=";
        let mut flags: Vec<_> = format!("{flags}{base}").split_whitespace().map(String::from).collect();
        // This stands in for the DNS record that leads previews to the server.
        flags.push(format!(
            "--host-resolver-rules=MAP *.previews.localhost {}",
            base.trim_start_matches("http://")
        ));
        let wanted = json!({
            "goog:chromeOptions": {"binary": "/usr/lib/chromium/chromium", "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "unhandledPromptBehavior": "accept",
        });
        let sessions = format!("{}/session", setting("WEBDRIVER_URL"));
        let started = command(&sessions, json!({"capabilities": {"alwaysMatch": wanted}})).await.unwrap();
        let browser =
            Self { session: format!("{sessions}/{}", text(&started["sessionId"])), base: base.into() };
        browser.resize(1360, 820).await;
        browser
    }

    /// Starts a browser, opens `path`, and signs in through the trusted login form.
    pub async fn signed_in(base: &str, email: &str, path: &str) -> Self {
        let browser = Self::start(base).await;
        browser.go(path).await;
        browser.write("input[name=email]", &format!("{email}{ENTER}")).await;
        browser.sees("#sidebar footer", "").await;
        browser
    }

    async fn send(&self, path: &str, body: Value) -> Result<Value, String> {
        command(&format!("{}/{path}", self.session), body).await
    }

    /// Sends a Chrome DevTools Protocol command.
    pub async fn devtools(&self, name: &str, params: Value) -> Value {
        self.send("goog/cdp/execute", json!({"cmd": name, "params": params})).await.unwrap()
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600});
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
    }

    /// Emulates a preferred colour scheme, `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features})).await;
    }

    pub async fn go(&self, path: &str) {
        self.send("url", json!({"url": format!("{}{path}", self.base)})).await.unwrap();
    }

    async fn try_evaluate(&self, expression: &str) -> Result<Value, String> {
        self.send("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.try_evaluate(expression).await.unwrap()
    }

    /// Waits until a JavaScript expression is truthy on the page.
    pub async fn until(&self, condition: &str) {
        eventually(async || {
            match self.try_evaluate(&format!("({condition}) ? true : document.body.innerText")).await? {
                Value::Bool(true) => Ok(()),
                page => Err(format!("{condition} is false on: {page}")),
            }
        })
        .await;
    }

    /// Waits for a visible element that matches `selector` and whose text contains `part`.
    pub async fn sees(&self, selector: &str, part: &str) {
        self.until(&is_shown(selector, part)).await;
    }

    /// Runs `action`, and waits until an element that matches `selector` has shown `part`. This is for text that goes
    /// away by itself, such as a toast, which [`Self::sees`] can miss on a busy machine.
    pub async fn sees_briefly(&self, selector: &str, part: &str, action: impl Future<Output = ()>) {
        let is_shown = is_shown(selector, part);
        self.evaluate(&format!(
            "void (window.wasShown = false, new MutationObserver((_, observer) => {{
                if (window.wasShown = {is_shown}) observer.disconnect() }})
                .observe(document.body, {{childList: true, subtree: true}}))"
        ))
        .await;
        action.await;
        self.until("window.wasShown").await;
    }

    pub async fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({}).length", json!(selector)))
            .await
            .as_u64()
            .unwrap()
    }

    /// Performs a WebDriver action on the first element that matches `selector`, and retries until that succeeds.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(async || {
            let found = self.send("element", json!({"using": "css selector", "value": selector})).await?;
            let id = text(found.as_object().unwrap().values().next().unwrap());
            self.send(&format!("element/{id}/{action}"), body.clone()).await
        })
        .await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
        // If the click opened a confirmation dialog, the driver accepts it only at its next command, so send one.
        self.try_evaluate("0").await.ok();
    }

    /// Clicks an element by script instead of by its position. This is for an element that an update can move between
    /// the driver's aim and its press, such as a row of a list to which other tests add.
    pub async fn click_by_script(&self, selector: &str) {
        self.sees(selector, "").await;
        self.evaluate(&format!("document.querySelector({}).click()", json!(selector))).await;
    }

    /// Presses the mouse's button on the element that matches `selector`, runs `meanwhile`, and releases the button.
    pub async fn click_around(&self, selector: &str, meanwhile: impl Future<Output = ()>) {
        self.sees(selector, "").await;
        let centre = "({x, y, width, height}) => [x + width / 2, y + height / 2]";
        let element = format!("document.querySelector({})", json!(selector));
        let place = self.evaluate(&format!("({centre})({element}.getBoundingClientRect())")).await;
        let event =
            |kind| json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
        self.devtools("Input.dispatchMouseEvent", event("mousePressed")).await;
        meanwhile.await;
        self.devtools("Input.dispatchMouseEvent", event("mouseReleased")).await;
    }

    /// Types `keys` into the element that matches `selector`.
    pub async fn write(&self, selector: &str, keys: &str) {
        self.act(selector, "value", json!({"text": keys})).await;
    }

    /// Types `keys` into whichever element has the focus.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.send("actions", json!({"actions": [keyboard]})).await.unwrap();
    }

    /// Posts a message in the open room, and waits until the room shows it. The text is pasted, since typing it would
    /// send each line as its own message.
    pub async fn say(&self, body: &str) {
        self.click("#composer textarea").await;
        let earlier = self.count(".message.own").await;
        self.devtools("Input.insertText", json!({"text": body})).await;
        self.click("#composer .primary").await;
        self.until("document.querySelector('#composer textarea').value === '' && !document.querySelector('#outbox li')").await;
        self.until(&format!("document.querySelectorAll('.message.own').length > {earlier}")).await;
    }

    /// Saves a screenshot as `NAME.png`, and asserts that the page is no wider than the window.
    pub async fn screenshot(&self, name: &str) {
        let image = self.devtools("Page.captureScreenshot", json!({})).await;
        let folder = std::path::Path::new(&setting("SCREENSHOTS")).to_owned();
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(
            folder.join(format!("{name}.png")),
            BASE64_STANDARD.decode(text(&image["data"])).unwrap(),
        )
        .unwrap();
        let fits = "[document.documentElement, document.querySelector('main')].every(box => box.scrollWidth <= box.clientWidth)";
        assert_eq!(self.evaluate(fits).await, true, "{name} scrolls sideways");
    }

    /// Asserts that axe-core finds nothing serious on the page as it is, in the light scheme and in the dark one.
    pub async fn assert_accessible(&self) {
        let axe = std::fs::read_to_string(format!("{}/axe.min.js", setting("AXE_CORE"))).unwrap();
        self.devtools("Runtime.evaluate", json!({"expression": axe})).await;
        let serious = "axe.run({resultTypes: ['violations']}).then(({violations}) => violations
            .filter(({impact}) => ['serious', 'critical'].includes(impact))
            .flatMap(({id, nodes}) => nodes.slice(0, 3).map(node => `${location.pathname} ${id}: ${node.html} ${node.failureSummary}`)))";
        for scheme in ["dark", "light"] {
            self.prefer(scheme).await;
            assert_eq!(self.evaluate(serious).await, json!([]), "in the {scheme} scheme");
        }
    }

    /// Makes the page's next confirmation dialog answer No, and keeps its question in `window.asked`.
    pub async fn decline_next_question(&self) {
        let decline = "(question) => { window.asked = question; window.confirm = real; return false }";
        self.evaluate(&format!("void ((real) => window.confirm = {decline})(window.confirm)")).await;
    }

    /// Wraps the page's `Notification` class, to record each notification in `window.told`. A test has no other way to
    /// read notifications.
    pub async fn record_notifications(&self) {
        self.devtools(
            "Browser.grantPermissions",
            json!({"origin": self.base, "permissions": ["notifications"]}),
        )
        .await;
        self.evaluate(
            "void (window.told = [], window.Notification = class extends Notification {
                constructor(title, options) { super(title, options); told.push(`${title} in ${options.body}`) } })",
        )
        .await;
    }

    /// Closes the browser, whatever its pages have logged.
    pub async fn quit(self) {
        reqwest::Client::new().delete(&self.session).send().await.unwrap();
    }

    /// Closes the browser, and asserts that no script failed and that the content security policy blocked nothing.
    pub async fn close(self) {
        let log = self.send("se/log", json!({"type": "browser"})).await.unwrap();
        self.quit().await;
        let errors: Vec<_> =
            log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").collect();
        assert!(errors.is_empty(), "{errors:#?}");
    }
}
