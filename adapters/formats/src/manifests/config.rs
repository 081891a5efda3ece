//! The config file: Escalator's node group file, with a few more keys.

use crate::input::{BadInput, Document, Field, Value, parse_document};
use ebbtide_engine::model::Name;
use ebbtide_engine::{Config, GroupConfig, HealthCheck, Limits, Policy, Span, Thresholds};

use crate::manifests::layout::{Layout, check_config_map};
use crate::manifests::leaving::{read_notice_config, read_removal};
use crate::manifests::node::EFFECTS;
use crate::manifests::packing::{self, read_packing, read_packing_config};
use crate::manifests::rollouts::read_rollout_config;
use crate::manifests::settings::read_aws;

pub(crate) const KEYS: &[&str] = &[
    "node_groups",
    "scan_interval",
    "pause_removals",
    "removal",
    "notices",
    "rollouts",
    "packing",
];
pub(crate) const GROUP_KEYS: &[&str] = &[
    "name",
    "label_key",
    "label_value",
    "cloud_provider_group_name",
    "min_nodes",
    "max_nodes",
    "policy",
    "dry_mode",
    "max_node_age",
    "node_join_timeout",
    "drain_after",
    "rotate_full_nodes",
    "aws",
];
pub(crate) const THRESHOLD_KEYS: &[&str] = &[
    "taint_lower_capacity_threshold_percent",
    "taint_upper_capacity_threshold_percent",
    "scale_up_threshold_percent",
    "slow_node_removal_rate",
    "fast_node_removal_rate",
    "soft_delete_grace_period",
    "hard_delete_grace_period",
    "scale_up_cool_down_period",
    "scale_on_starve",
    "taint_effect",
    "unhealthy_node_grace_period",
    "health_check_newest_nodes_percent",
    "max_unhealthy_nodes_percent",
    "exclude_tainted_node_pods",
    "scale_up_failure_threshold",
    "extra_resources",
];

const MAX_COUNT: u32 = i32::MAX as u32;
const DEFAULT_JOIN_TIMEOUT: Span = Span::from_secs(30 * 60);
const PACKING_JOIN_TIMEOUT: Span = Span::from_secs(15 * 60);
const PACKING_DRAIN_AFTER: Span = Span::from_secs(10 * 60);

/// Parses a config file, or the ConfigMap that holds one.
pub fn parse_config(name: &str, text: &str) -> Result<Document, BadInput> {
    let value = parse_document(name, text)?;
    if value.get("kind").and_then(Value::as_text) != Some("ConfigMap") {
        return Ok(Document::new(name, value));
    }
    let config_map = Document::new(name, value);
    let data = config_map.root().get("data");
    check_config_map(config_map.root())?;
    let configs = data.entries()?.filter(|(_, entry)| entry.text().is_ok_and(holds_config));
    match configs.collect::<Vec<_>>()[..] {
        [(key, entry)] => {
            let name = format!("{name}: {}", key.escape_debug());
            Ok(Document::new(&name, parse_document(&name, entry.text()?)?))
        }
        _ => Err(data.error("must have exactly one entry with `node_groups`")),
    }
}

pub(crate) fn holds_config(text: &str) -> bool {
    text.contains("node_groups") || text.contains("rollouts:")
}

/// Whether a config's text that was `refused` gets a safety key wrong, or sets one otherwise than
/// the text `in_force`. One that cannot be parsed may do either, and so it counts.
pub fn touches_safety_key(refused: &str, in_force: &str) -> bool {
    let (Ok(refused), Ok(in_force)) = (parse_config("", refused), parse_config("", in_force))
    else {
        return true;
    };
    let refused = Layout::of(refused.root());
    refused.refusals().any(|refusal| refusal.is_over_safety_key)
        || refused.safety_settings() != Layout::of(in_force.root()).safety_settings()
}

/// Validates a config. A known key in the wrong place is an error, and so is a near miss of a
/// safety key. Other unknown keys, which Escalator passes over, go to `warnings`.
pub fn read_config(root: Field<'_>, warnings: &mut Vec<BadInput>) -> Result<Config, BadInput> {
    if let Some(refusal) = Layout::of(root).refusals().next() {
        return Err(refusal.error);
    }
    warnings.extend(root.stray_keys(KEYS)?);
    let mut config = Config::default();
    config.scan_interval = root.get("scan_interval").or(config.scan_interval, |field| {
        longer_than(field, Span::from_millis(999), "at least 1s")
    })?;
    config.pause_removals = root.get("pause_removals").or(false, Field::flag)?;
    config.removal = read_removal(root.get("removal"), warnings)?;
    config.notices = read_notice_config(root.get("notices"), warnings)?;
    config.rollouts = read_rollout_config(root.get("rollouts"), warnings)?;
    config.packing = read_packing_config(root.get("packing"), warnings)?;
    let groups = root.get("node_groups");
    if !groups.is_present() && !root.get("rollouts").is_present() {
        return Err(groups.expected("a list of node groups"));
    }
    for field in groups.items()? {
        let group = read_group(field, warnings)?;
        if config.groups.iter().any(|earlier| earlier.name == group.name) {
            return Err(field.get("name").expected("a name that no other group has"));
        }
        config.groups.push(group);
    }
    Ok(config)
}

fn read_group(field: Field<'_>, warnings: &mut Vec<BadInput>) -> Result<GroupConfig, BadInput> {
    warnings.extend(field.stray_keys(&[GROUP_KEYS, THRESHOLD_KEYS, packing::GROUP_KEYS].concat())?);
    let mut group = GroupConfig::default();
    group.name = field.get("name").name()?.into();
    group.label_key = field.get("label_key").name()?.into();
    group.label_value = field.get("label_value").name()?.into();
    group.cloud_group = field.get("cloud_provider_group_name").name()?.into();
    group.limits = read_limits(field)?;
    group.dry_mode = field.get("dry_mode").or(false, Field::flag)?;
    let max_age = if_set(field.get("max_node_age"), Field::go_duration)?;
    group.max_node_age = max_age.filter(|&millis| millis > 0).map(Span::from_millis);
    group.rotate_full_nodes = field.get("rotate_full_nodes").or(0, count)?;
    let (join_timeout, drain_after) = (field.get("node_join_timeout"), field.get("drain_after"));
    // The other policy's keys are passed over, so that one word switches a group and back.
    if field.get("policy").or(false, |f| f.choice(&[("threshold", false), ("packing", true)]))? {
        group.join_timeout = join_timeout.or(PACKING_JOIN_TIMEOUT, period)?;
        let drain_after =
            (!drain_after.is("never")).then(|| drain_after.or(PACKING_DRAIN_AFTER, period));
        group.drain_after = drain_after.transpose()?;
        group.policy = Policy::Packing(read_packing(field, group.limits)?.into());
    } else {
        group.taint_effect =
            if_set(field.get("taint_effect"), |f| f.choice(&EFFECTS))?.unwrap_or_default();
        group.health_check = read_health_check(field)?;
        let failures = field.get("scale_up_failure_threshold").or(0, count)?;
        group.max_unfilled_purchases = (failures > 0).then_some(failures);
        group.join_timeout = join_timeout.or(DEFAULT_JOIN_TIMEOUT, period)?;
        group.drain_after =
            if drain_after.is("never") { None } else { drain_after.optional(period)? };
        group.policy = Policy::Threshold(read_thresholds(field)?);
        let unused =
            packing::GROUP_KEYS.iter().map(|key| field.get(key)).filter(|f| f.is_present());
        warnings.extend(unused.map(|key| key.error("has an effect only with `policy: packing`")));
    }
    read_aws(field.get("aws"), warnings)?;
    Ok(group)
}

fn read_limits(group: Field<'_>) -> Result<Option<Limits>, BadInput> {
    let (min, max) = (group.get("min_nodes").or(0, count)?, group.get("max_nodes").or(0, count)?);
    match (min, max) {
        (0, 0) => Ok(None),
        _ if min < max => Ok(Some(Limits { min, max })),
        _ => Err(group.get("max_nodes").expected(format_args!(
            "more than min_nodes ({min}), or both 0 to take the cloud group's limits"
        ))),
    }
}

fn read_thresholds(group: Field<'_>) -> Result<Thresholds, BadInput> {
    let above = |key, floor: u32, floor_key: &str| {
        let field = group.get(key);
        match field.integer(1..=MAX_COUNT)? {
            percent if percent > floor => Ok(percent),
            _ => Err(field.expected(format_args!("more than {floor_key} ({floor})"))),
        }
    };
    const LOWER: &str = "taint_lower_capacity_threshold_percent";
    const UPPER: &str = "taint_upper_capacity_threshold_percent";
    let mut read = Thresholds::default();
    read.lower_percent = group.get(LOWER).integer(1..=MAX_COUNT)?;
    read.upper_percent = above(UPPER, read.lower_percent, LOWER)?;
    read.scale_up_percent = above("scale_up_threshold_percent", read.upper_percent, UPPER)?;

    read.slow_rate = group.get("slow_node_removal_rate").or(0, count)?;
    let fast = group.get("fast_node_removal_rate");
    read.fast_rate = fast.or(0, count)?;
    if read.fast_rate < read.slow_rate {
        return Err(
            fast.expected(format_args!("at least slow_node_removal_rate ({})", read.slow_rate))
        );
    }

    read.soft_grace = period(group.get("soft_delete_grace_period"))?;
    let longer = format!("longer than soft_delete_grace_period ({})", read.soft_grace);
    read.hard_grace = longer_than(group.get("hard_delete_grace_period"), read.soft_grace, &longer)?;
    read.cool_down = period(group.get("scale_up_cool_down_period"))?;

    read.scale_on_starve = group.get("scale_on_starve").or(false, Field::flag)?;
    read.exclude_tainted_node_pods =
        group.get("exclude_tainted_node_pods").or(false, Field::flag)?;
    read.extra_resources = group.get("extra_resources").each(|item| {
        item.parse(
            "a resource such as nvidia.com/gpu, ephemeral-storage or hugepages-2Mi",
            |name| {
                let known = name.contains('/')
                    || name == "ephemeral-storage"
                    || name.starts_with("hugepages-");
                known.then(|| Name::from(name))
            },
        )
    })?;
    Ok(read)
}

fn read_health_check(group: Field<'_>) -> Result<Option<HealthCheck>, BadInput> {
    let Some(grace) = if_set(group.get("unhealthy_node_grace_period"), period)? else {
        return Ok(None);
    };
    let mut check = HealthCheck::default();
    check.grace = grace;
    check.newest_percent = group.get("health_check_newest_nodes_percent").integer(1..=100)?;
    check.max_unhealthy_percent =
        group.get("max_unhealthy_nodes_percent").or(0, |f| f.integer(0..=99))?;
    Ok(Some(check))
}

/// Escalator takes an empty string as not set, and templated files rely on that.
pub(crate) fn if_set<'a, T>(
    field: Field<'a>,
    read: impl FnOnce(Field<'a>) -> Result<T, BadInput>,
) -> Result<Option<T>, BadInput> {
    if field.is("") { Ok(None) } else { field.optional(read) }
}

pub(crate) fn count(field: Field<'_>) -> Result<u32, BadInput> {
    field.integer(0..=MAX_COUNT)
}

pub(crate) fn period(field: Field<'_>) -> Result<Span, BadInput> {
    longer_than(field, Span::ZERO, "longer than 0")
}

pub(crate) fn longer_than(field: Field<'_>, floor: Span, expected: &str) -> Result<Span, BadInput> {
    let span = Span::from_millis(field.go_duration()?);
    if span > floor {
        Ok(span)
    } else {
        Err(field.expected(format_args!("a duration that is {expected}")))
    }
}

pub(crate) fn zero_or_more(field: Field<'_>) -> Result<Span, BadInput> {
    longer_than(field, Span::from_millis(-1), "0 or longer")
}
