//! What a cloud group's machines cost.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct TariffKeys {
    /// The on-demand price of one machine.
    price_per_hour: HourlyPrice,
    /// Machines that are paid for all the time, and cover the first that run.
    committed: Option<Committed>,
    /// The spot machines among those beyond `committed`.
    spot: Option<Spot>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
struct HourlyPrice(#[schemars(range(max = 1e9))] f64);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
struct Committed {
    #[schemars(range(max = 100_000))]
    nodes: u32,
    price_per_hour: HourlyPrice,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
struct Spot {
    #[schemars(range(max = 1))]
    share: f64,
    price_per_hour: HourlyPrice,
}

/// Prices are for an hour of one machine.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tariff {
    pub price: f64,
    /// So many are paid for all the time, and cover the first machines that are not spot.
    pub committed: u32,
    pub committed_price: f64,
    /// Of the machines beyond those. Without it, reclaims may strike any.
    pub spot_share: Option<f64>,
    pub spot_price: f64,
}

impl Tariff {
    pub(crate) fn new(keys: &TariffKeys) -> Self {
        Self {
            price: keys.price_per_hour.0,
            committed: keys.committed.map_or(0, |committed| committed.nodes),
            committed_price: keys.committed.map_or(0.0, |committed| committed.price_per_hour.0),
            spot_share: keys.spot.map(|spot| spot.share),
            spot_price: keys.spot.map_or(0.0, |spot| spot.price_per_hour.0),
        }
    }

    pub(crate) fn lowest_price(&self) -> f64 {
        let committed = (self.committed > 0).then_some(self.committed_price);
        let spot = self.spot_share.filter(|share| *share > 0.0).map(|_| self.spot_price);
        committed.into_iter().chain(spot).fold(self.price, f64::min)
    }

    /// Whether the next machine should be spot, beside those that run.
    pub(crate) fn wants_spot(&self, machines: u32, spot: u32) -> bool {
        let uncommitted = f64::from((machines + 1).saturating_sub(self.committed));
        self.spot_share.is_some_and(|share| f64::from(spot) + 0.5 < share * uncommitted)
    }
}
