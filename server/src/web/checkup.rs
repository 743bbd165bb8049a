//! The server's part of `hangar-operator doctor`: it alone can reach the identity provider.

use hangar_domain::checkup::{Finding, POLL_INTERVAL};

use super::Web;

const SUBJECT: &str = "sign-in";

pub async fn answer_checkups(web: Web) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if let Ok(Some(checkup)) = web.store.take_checkup().await
            && let Err(error) = web.store.end_checkup(checkup, &findings(&web).await).await
        {
            tracing::warn!("the doctor gets no answer: {error}");
        }
    }
}

async fn findings(web: &Web) -> Vec<Finding> {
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
    findings
}
