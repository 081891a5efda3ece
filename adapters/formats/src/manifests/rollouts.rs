//! The config's section `rollouts`.

use crate::input::{BadInput, Field};
use ebbtide_engine::RolloutConfig;

pub(crate) const KEYS: &[&str] = &["enabled", "namespaces", "validation_mode", "pin_by"];

pub(crate) fn read_rollout_config(
    field: Field<'_>,
    warnings: &mut Vec<BadInput>,
) -> Result<RolloutConfig, BadInput> {
    warnings.extend(field.stray_keys(KEYS)?);
    let mut read = RolloutConfig::default();
    read.enabled = field.get("enabled").or(read.enabled, Field::flag)?;
    read.namespaces = field.get("namespaces").each(|name| name.name().map(Into::into))?;
    read.manual_validation = field
        .get("validation_mode")
        .or(false, |f| f.choice(&[("auto", false), ("manual", true)]))?;
    read.pins_by_name =
        field.get("pin_by").or(false, |f| f.choice(&[("affinity", false), ("node_name", true)]))?;
    Ok(read)
}
