//! Records what model requests have cost.

use hangar_domain::spending::Tokens;
use serde_json::{Value, json};
use sqlx::query;
use uuid::Uuid;

use super::{AtWork, GatewayStore};
use crate::{Result, storable};

/// One model request's tokens and cost. It counts once, however often it is recorded.
pub struct Reading {
    at: AtWork,
    model: String,
    /// This also has the reading's id.
    tokens: Value,
    cost: f64,
}

impl Reading {
    /// `is_unpriced` says that the cost comes from the price for unknown models.
    pub fn new(at: &AtWork, model: &str, tokens: &Tokens, cost: f64, is_unpriced: bool) -> Self {
        let mut tokens = storable(tokens);
        tokens["is_unpriced"] = is_unpriced.into();
        tokens["reading"] = Uuid::new_v4().as_u64_pair().1.cast_signed().into();
        Self { at: *at, model: model.into(), tokens, cost }
    }
}

impl GatewayStore {
    /// Adds one model request's tokens and cost to the usage of its dispatch.
    pub async fn meter(&self, at: &AtWork, model: &str, tokens: &Tokens, cost: f64) -> Result<()> {
        self.meter_as(at, model, tokens, cost, false).await
    }

    /// Like [`Self::meter`]. `is_unpriced` says that the cost comes from the price for unknown models.
    pub async fn meter_as(
        &self,
        at: &AtWork,
        model: &str,
        tokens: &Tokens,
        cost: f64,
        is_unpriced: bool,
    ) -> Result<()> {
        self.record_reading(&Reading::new(at, model, tokens, cost, is_unpriced)).await
    }

    /// Like [`Self::meter`], but safe to repeat after an error.
    pub async fn record_reading(&self, Reading { at, model, tokens, cost }: &Reading) -> Result<()> {
        let reading = json!({"dispatch": at.dispatch, "model": model, "tokens": tokens, "cost": cost});
        if self.meter_commits.submit::<bool>(&reading).await.is_none() {
            let query = query("SELECT gateway_meter($1, $2, $3, $4)").bind(at.dispatch.map(|id| id.0));
            query.bind(model).bind(tokens).bind(cost).execute(&self.pool).await?;
        }
        Ok(())
    }
}
