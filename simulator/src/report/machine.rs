//! A machine as the meters count it.

use std::sync::Arc;

use ebbtide_engine::model::{Amount, CapacityType, GPU, Offering, Price, Resources};

#[derive(Clone, Debug)]
pub(crate) struct Machine {
    /// Millicores, bytes and GPUs.
    pub(super) size: [Amount; 3],
    pub is_spot: bool,
    /// Set if it is billed as an instance type, and not by its group's tariff.
    pub offering: Option<Arc<(Offering, Price)>>,
}

impl Machine {
    pub(crate) fn of(resources: &Resources) -> Self {
        Self {
            size: [resources.cpu, resources.memory, resources.get(GPU)],
            is_spot: false,
            offering: None,
        }
    }

    /// One number for the size, at the ratios of clouds' prices: a core to 8 GiB, and 32 to a GPU.
    pub(super) fn weight(&self) -> f64 {
        let [millicores, bytes, gpus] = self.size.map(|amount| amount as i64);
        (millicores + bytes / 8_589_935 + gpus.saturating_mul(32_000)) as f64
    }

    pub(crate) fn of_offering(resources: &Resources, offering: Offering, price: Price) -> Self {
        let is_spot = offering.capacity_type == CapacityType::Spot;
        Self { is_spot, offering: Some(Arc::new((offering, price))), ..Self::of(resources) }
    }
}
