//! Before each turn, checks whether someone outside the session has changed its branch, and fast-forwards the checkout
//! if it can.

use hangar_domain::commit::CommitId;
use hangar_domain::companion::OutsideChange;

use super::{Checkout, tracking_ref, update_submodules};

impl Checkout {
    pub async fn catch_up(&mut self, last_seen: Option<&CommitId>) -> anyhow::Result<Option<OutsideChange>> {
        self.renew_login().await;
        let tracking = tracking_ref(&self.branch);
        let (on_forge, fetched) = tokio::join!(self.tip_on_forge(), self.git.resolve_ref(&tracking));
        let (on_forge, known) = (on_forge?, last_seen.map(CommitId::to_string).or(fetched.clone()));
        match &on_forge {
            Some(tip) if fetched.as_deref() != Some(tip.as_str()) => {
                self.git
                    .run(&["fetch", "--quiet", "--no-tags", "origin", &format!("+{tip}:{tracking}")])
                    .await?;
            }
            None if fetched.is_some() => drop(self.git.run(&["update-ref", "-d", &tracking]).await?),
            _ => {}
        }
        if on_forge.as_ref().map(CommitId::as_str) == known.as_deref() {
            return Ok(None);
        }
        self.published.extend(known.clone());
        let Some(commit) = on_forge else { return Ok(Some(OutsideChange::Deleted)) };

        let (theirs, ours) = (commit.as_str(), self.git.resolve_ref(&self.branch.full_ref()).await);
        let rewritten = match &known {
            Some(known) => !self.git.is_ancestor(known, theirs).await,
            None => false,
        };
        Ok(Some(match &ours {
            Some(ours) if ours == theirs || (!rewritten && self.git.is_ancestor(theirs, ours).await) => {
                OutsideChange::AlreadyIncluded { commit }
            }
            Some(ours) if !self.git.is_ancestor(ours, theirs).await => OutsideChange::Diverged { commit },
            _ if self.fast_forward(theirs).await.is_ok() => OutsideChange::FastForwarded { commit },
            _ => OutsideChange::Diverged { commit },
        }))
    }

    async fn fast_forward(&self, commit: &str) -> anyhow::Result<()> {
        let name = self.branch.full_ref();
        if !self.git.run(&["symbolic-ref", "HEAD"]).await.is_ok_and(|head| head == name) {
            return self.git.run(&["update-ref", &name, commit]).await.map(drop);
        }
        self.git.run(&["merge", "--quiet", "--ff-only", commit]).await?;
        update_submodules(&self.git).await;
        Ok(())
    }
}
