//! The config's sections `removal` and `notices`.

use crate::input::{BadInput, Field};
use ebbtide_engine::{NoticeConfig, RemovalConfig, Span};

use crate::manifests::config::{longer_than, period, zero_or_more};

pub(crate) const REMOVAL_KEYS: &[&str] = &[
    "max_parallel",
    "max_parallel_drains",
    "max_grace_period",
    "eviction_timeout",
    "detach_timeout",
    "load_balancer_delay",
    "hard_drain_timeout",
    "retry_after",
    "eviction_lifetime",
];
pub(crate) const NOTICE_KEYS: &[&str] = &[
    "enabled",
    "early_replacement",
    "system_pod_grace_period",
    "lead_time",
    "advice_lifetime",
    "drain_on_advice",
    "drain_on_freeze",
];

pub(crate) fn read_removal(
    field: Field<'_>,
    warnings: &mut Vec<BadInput>,
) -> Result<RemovalConfig, BadInput> {
    warnings.extend(field.stray_keys(REMOVAL_KEYS)?);
    let limit = |key| field.get(key).optional(|field| field.integer(1..=i32::MAX as u32));
    let mut read = RemovalConfig::default();
    read.max_parallel = limit("max_parallel")?;
    read.max_parallel_drains = limit("max_parallel_drains")?;
    read.max_grace = field.get("max_grace_period").optional(period)?;
    read.eviction_timeout = field.get("eviction_timeout").or(read.eviction_timeout, period)?;
    read.detach_timeout = field.get("detach_timeout").or(read.detach_timeout, zero_or_more)?;
    read.load_balancer_delay =
        field.get("load_balancer_delay").or(read.load_balancer_delay, zero_or_more)?;
    read.hard_drain_timeout =
        field.get("hard_drain_timeout").or(read.hard_drain_timeout, |field| {
            longer_than(field, Span::from_millis(9999), "at least 10s")
        })?;
    read.retry_after = field.get("retry_after").or(read.retry_after, period)?;
    read.eviction_lifetime =
        field.get("eviction_lifetime").or(read.eviction_lifetime, zero_or_more)?;
    Ok(read)
}

pub(crate) fn read_notice_config(
    field: Field<'_>,
    warnings: &mut Vec<BadInput>,
) -> Result<NoticeConfig, BadInput> {
    warnings.extend(field.stray_keys(NOTICE_KEYS)?);
    let mut read = NoticeConfig::default();
    read.enabled = field.get("enabled").or(read.enabled, Field::flag)?;
    read.early_replacement =
        field.get("early_replacement").or(read.early_replacement, Field::flag)?;
    read.system_grace = field.get("system_pod_grace_period").or(read.system_grace, zero_or_more)?;
    read.lead_time = field.get("lead_time").or(read.lead_time, period)?;
    read.advice_lifetime = field.get("advice_lifetime").or(read.advice_lifetime, zero_or_more)?;
    read.drain_on_advice = field.get("drain_on_advice").or(read.drain_on_advice, Field::flag)?;
    read.drain_on_freeze = field.get("drain_on_freeze").or(read.drain_on_freeze, Field::flag)?;
    Ok(read)
}
