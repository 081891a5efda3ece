//! What a cloud group's machines cost.

use ebbtide_formats::input::{BadInput, Field};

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
    pub(super) fn read(machines: Field<'_>) -> Result<Self, BadInput> {
        let price = |field: Field<'_>| field.get("price_per_hour").number(0.0..=1e9);
        let committed = machines.get("committed").only(&["nodes", "price_per_hour"])?;
        let spot = machines.get("spot").only(&["share", "price_per_hour"])?;
        Ok(Self {
            price: machines.get("price_per_hour").or(0.0, |_| price(machines))?,
            committed: committed.or(0, |field| field.get("nodes").integer(0..=100_000))?,
            committed_price: committed.or(0.0, price)?,
            spot_share: spot.optional(|field| field.get("share").number(0.0..=1.0))?,
            spot_price: spot.or(0.0, price)?,
        })
    }

    /// Whether the next machine should be spot, beside those that run.
    pub(crate) fn wants_spot(&self, machines: u32, spot: u32) -> bool {
        let uncommitted = f64::from((machines + 1).saturating_sub(self.committed));
        self.spot_share.is_some_and(|share| f64::from(spot) + 0.5 < share * uncommitted)
    }
}
