//! Requests against capacity for one resource, in millicores, bytes or units.

use serde::{Deserialize, Serialize};

use crate::model::{Amount, Name};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    pub resource: Name,
    pub demand: i64,
    pub capacity: i64,
}

impl Usage {
    pub(crate) fn new(resource: &str, demand: Amount, capacity: Amount) -> Self {
        let clamp = |amount| i64::try_from(amount).unwrap_or(i64::MAX);
        Self { resource: resource.into(), demand: clamp(demand), capacity: clamp(capacity) }
    }
}
