//! Catalogues of instance types: the built-in one, and CSV files. `docs/reference/instance-types.md`
//! describes the columns.

mod aws;
mod built_in;
mod read;
mod write;

pub use aws::{AwsGpus, AwsType};
pub use built_in::{BUILT_IN_PRICES, built_in};
pub use read::{parse_catalog, read_catalog};
pub use write::write_catalog;

const NAME: &str = "name";
const PRICE: &str = "price_per_hour";
const SPOT_PRICE: &str = "spot_price_per_hour";
const PODS: &str = "pods";
const LABEL: &str = "label:";
const VOLUME_LIMIT: &str = "volume_limit:";
