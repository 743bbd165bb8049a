//! The server's part of `hangar-operator doctor`: it alone has the identity provider's and the webhooks' secrets.

use hangar_domain::checkup::{Finding, POLL_INTERVAL};

use super::Web;
use super::api::secret_of;

const SUBJECT: &str = "sign-in";

pub async fn answer_checkups(web: Web, webhook_credentials: Vec<String>) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if let Ok(Some(checkup)) = web.store.take_checkup().await
            && let Err(error) =
                web.store.end_checkup(checkup, &findings(&web, &webhook_credentials).await).await
        {
            tracing::warn!("the doctor gets no answer: {error}");
        }
    }
}

async fn findings(web: &Web, webhook_credentials: &[String]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(provider) = &web.provider {
        findings.push(match provider.check().await {
            Ok(found) => Finding::passed(SUBJECT, found),
            Err(problem) => Finding::failed(
                SUBJECT,
                problem.detail,
                "check server.oidc.issuer and secretName; a private authority needs server.oidc.caConfigMap, and an \
                 outbound proxy needs server.proxy",
            ),
        });
    }
    if web.trusted_login {
        findings.push(Finding::warning(
            SUBJECT,
            "trusted login is on, so whoever reaches the server can sign in as anyone",
            "remove server.trustedLogin, unless something in front of the server authenticates people",
        ));
    } else if web.provider.is_none() {
        findings.push(Finding::warning(
            SUBJECT,
            "no one can sign in",
            "set server.publicUrl and server.oidc",
        ));
    }
    for name in webhook_credentials {
        let subject = &format!("webhook {name}");
        findings.push(match secret_of(web, name).await {
            Some(_) => Finding::passed(subject, "the server has its secret"),
            None => {
                let remedy = format!("create the Secret that credentials.{name}.webhookSecretName names");
                Finding::failed(subject, "the server lacks its secret, and refuses every webhook", &remedy)
            }
        });
    }
    findings
}
