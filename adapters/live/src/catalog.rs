//! `ebbtide catalog`.

use ebbtide_cloud::aws::{Account, current_catalog};
use ebbtide_engine::model::Catalog;
use ebbtide_formats::input::BadInput;

use crate::runtime::block_on;

/// The region's instance types, at today's prices.
pub fn aws_catalog(region: &str) -> Result<Catalog, BadInput> {
    let catalog = block_on(async { current_catalog(Account::in_region(region).await?).await })?;
    catalog.map_err(|fault| BadInput::new("AWS", fault))
}
