//! Before each turn, checks whether someone outside the session has changed its branch, and fast-forwards the checkout
//! if it can.

use hangar_domain::commit::CommitId;
use hangar_domain::companion::OutsideChange;

use super::{Checkout, tracking_ref};

/// Starting git blocks the companion's only thread, so local reads wait until the request to the forge is on its way.
async fn after_head_start<T>(read: impl Future<Output = T>) -> T {
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    read.await
}

impl Checkout {
    pub async fn catch_up(&mut self, last_seen: Option<&CommitId>) -> anyhow::Result<Option<OutsideChange>> {
        self.early_turn_start = None;
        self.renew_login().await;
        // Most turns find nothing new, so the checkout is read while the forge is being asked.
        let (tips, start) =
            tokio::join!(self.refresh_tracking_ref(), after_head_start(self.read_turn_start()));
        let (fetched, on_forge) = tips?;
        let known = last_seen.map(CommitId::to_string).or(fetched);
        if on_forge == known {
            if self.is_fresh {
                self.early_turn_start = Some(start);
            } else {
                self.follow_forge().await;
            }
            return Ok(None);
        }
        self.published.extend(known.clone());
        let Some(theirs) = on_forge else { return Ok(Some(OutsideChange::Deleted)) };

        let (commit, theirs, ours) = (theirs.parse()?, theirs.as_str(), self.local_tip().await);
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

    /// Fetches the session's branch if it has moved, and returns its tip on the forge.
    pub(super) async fn fetch_branch(&self) -> anyhow::Result<Option<String>> {
        Ok(self.refresh_tracking_ref().await?.1)
    }

    /// Returns the branch's tip as of the last fetch, and its tip on the forge now.
    async fn refresh_tracking_ref(&self) -> anyhow::Result<(Option<String>, Option<String>)> {
        let tracking = tracking_ref(&self.branch);
        let (on_forge, fetched) = tokio::join!(self.tip_on_forge(), after_head_start(self.forge_tip()));
        let on_forge = on_forge?.map(|tip| tip.to_string());
        match &on_forge {
            _ if on_forge == fetched => {}
            Some(tip) => {
                let refspec = format!("+{tip}:{tracking}");
                self.git
                    .run(&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin", &refspec])
                    .await?;
            }
            None => drop(self.git.run(&["update-ref", "-d", &tracking]).await?),
        }
        Ok((fetched, on_forge))
    }

    /// Fast-forwards a checkout that is behind although the branch has not moved, as after restoring an older
    /// checkpoint.
    async fn follow_forge(&self) {
        if let (Some(ours), Some(theirs)) = tokio::join!(self.local_tip(), self.forge_tip())
            && ours != theirs
            && self.git.is_ancestor(&ours, &theirs).await
            && self.synced().await.as_ref() != Some(&theirs)
        {
            self.fast_forward(&theirs).await.ok();
        }
    }

    pub(super) async fn fast_forward(&self, commit: &str) -> anyhow::Result<()> {
        let name = self.branch.full_ref();
        if self.git.run(&["symbolic-ref", "HEAD"]).await.is_ok_and(|head| head == name) {
            self.clear_way_for(commit).await?;
            self.git.run(&["merge", "--quiet", "--ff-only", commit]).await?;
            self.update_submodules().await;
        } else {
            self.git.run(&["update-ref", &name, commit]).await?;
        }
        self.set_synced(Some(commit)).await
    }
}
