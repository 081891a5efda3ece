//! Names some of a cloud group's offerings.

use ebbtide_engine::model::{CapacityType, Name, Offering, matches_glob};
use schemars::JsonSchema;
use serde::Deserialize;

/// A key that is left out matches every offering.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct OfferingFilter {
    /// A name, or a glob such as `c6a.*`.
    pub instance_type: Option<Name>,
    pub zone: Option<Name>,
    pub capacity_type: Option<CapacityType>,
}

impl OfferingFilter {
    pub(crate) fn matches(&self, offering: &Offering) -> bool {
        self.instance_type.as_ref().is_none_or(|own| matches_glob(own, &offering.instance_type))
            && (self.zone.is_none() || self.zone == offering.zone)
            && self.capacity_type.is_none_or(|own| own == offering.capacity_type)
    }
}
