//! The config's keys for `policy: packing`.

use crate::input::{BadInput, Decimal, Field};
use ebbtide_engine::model::{Name, Price};
use ebbtide_engine::{Headroom, Limits, Packing, PackingConfig, Schedule, Span};

use crate::manifests::calendar::{read_cron, read_time_zone};
use crate::manifests::config::{count, longer_than, period, zero_or_more};
use crate::manifests::template::{read_resources, read_template};

pub(crate) const KEYS: &[&str] = &[
    "batch_window",
    "max_batch_window",
    "patience",
    "mean_wait_target",
    "max_hourly_spend",
    "gang_label",
];
pub(crate) const HEADROOM_KEYS: &[&str] = &["pods", "requests", "volumes", "percent"];
pub(crate) const SCHEDULE_KEYS: &[&str] =
    &["name", "cron", "time_zone", "for", "min_nodes", "max_nodes", "headroom"];
pub(crate) const GROUP_KEYS: &[&str] = &[
    "remove_empty_after",
    "priority",
    "price_per_hour",
    "template",
    "zones",
    "startup_taints",
    "admission_timeout",
    "replace_unready_after",
    "max_unready_percent",
    "headroom",
    "schedules",
];

/// More pods than a cluster can hold.
const MOST_HEADROOM: u32 = 1_000_000;

pub(crate) fn read_packing_config(
    field: Field<'_>,
    warnings: &mut Vec<BadInput>,
) -> Result<PackingConfig, BadInput> {
    warnings.extend(field.stray_keys(KEYS)?);
    let mut read = PackingConfig::default();
    read.batch_window = field.get("batch_window").or(read.batch_window, |window| {
        longer_than(window, Span::from_millis(9), "at least 10ms")
    })?;
    let (least, longest) = (read.batch_window, field.get("max_batch_window"));
    read.max_batch_window = longest.or(read.max_batch_window.max(least), period)?;
    if read.max_batch_window < least {
        return Err(longest.expected(format_args!("at least batch_window ({least})")));
    }
    read.patience = field.get("patience").or(read.patience, zero_or_more)?;
    read.mean_wait_target =
        field.get("mean_wait_target").or(read.mean_wait_target, zero_or_more)?;
    read.max_hourly_spend = field.get("max_hourly_spend").optional(read_price)?;
    read.gang_label = field.get("gang_label").or(read.gang_label, name)?;
    Ok(read)
}

/// `limits` are the group's own, if it has any.
pub(crate) fn read_packing(group: Field<'_>, limits: Option<Limits>) -> Result<Packing, BadInput> {
    let mut read = Packing::default();
    read.empty_after = group.get("remove_empty_after").or(read.empty_after, zero_or_more)?;
    read.priority = group.get("priority").or(0, |field| field.integer(i32::MIN..=i32::MAX))?;
    read.price = group.get("price_per_hour").optional(read_price)?;
    read.template = group.get("template").optional(read_template)?;
    read.zones = group.get("zones").each(name)?;
    read.startup_taints = group.get("startup_taints").each(|field| {
        let is_key = |text: &&str| !text.is_empty() && !text.contains(['=', ':', ' ']);
        field.parse("a taint's key alone, with no value or effect", |text| {
            Some(text).filter(is_key).map(Name::from)
        })
    })?;
    let own_label = group.get("template").get("labels").get(group.get("label_key").text()?);
    if own_label.is_present() && !own_label.is(group.get("label_value").text()?) {
        return Err(own_label.expected("the group's `label_value`"));
    }
    read.admission_timeout = group.get("admission_timeout").or(read.admission_timeout, period)?;
    read.unready_after = group.get("replace_unready_after").or(read.unready_after, period)?;
    read.max_unready_percent =
        group.get("max_unready_percent").or(read.max_unready_percent, |f| f.integer(0..=100))?;
    read.headroom = group.get("headroom").or(Headroom::default(), read_headroom)?;
    for field in group.get("schedules").items()? {
        let schedule = read_schedule(field, limits)?;
        if read.schedules.iter().any(|earlier| earlier.name == schedule.name) {
            return Err(field.get("name").expected("a name that no other of its schedules has"));
        }
        read.schedules.push(schedule);
    }
    Ok(read)
}

fn name(field: Field<'_>) -> Result<Name, BadInput> {
    field.name().map(Name::from)
}

fn read_price(field: Field<'_>) -> Result<Price, BadInput> {
    field.parse("an amount with no currency, such as 0.68", |text| {
        Decimal::parse(text)?.round_times(1_000_000)?.try_into().ok().map(Price)
    })
}

fn read_headroom(field: Field<'_>) -> Result<Headroom, BadInput> {
    field.only(HEADROOM_KEYS)?;
    let (mut read, requests) = (Headroom::default(), field.get("requests"));
    read.pods = field.get("pods").or(0, |pods| pods.integer(0..=MOST_HEADROOM))?;
    read.volumes = field.get("volumes").or(0, count)?;
    read.percent = field.get("percent").or(0, |percent| percent.integer(0..=1000))?;
    (read.requests, _) = read_resources(requests)?;
    if read.pods > 0 && !requests.is_present() {
        return Err(
            requests.expected("the size of each of those pods, such as {cpu: 2, memory: 4Gi}")
        );
    }
    if requests.is_present() && !field.get("pods").is_present() {
        return Err(field.get("pods").expected("how many such pods to keep room for"));
    }
    Ok(read)
}

fn read_schedule(field: Field<'_>, limits: Option<Limits>) -> Result<Schedule, BadInput> {
    field.only(SCHEDULE_KEYS)?;
    let mut read = Schedule::default();
    read.name = name(field.get("name"))?;
    read.cron = read_cron(field.get("cron"))?;
    read.time_zone = field.get("time_zone").or("UTC".into(), read_time_zone)?;
    read.length = period(field.get("for"))?;
    read.max = field.get("max_nodes").optional(count)?;
    read.min = field.get("min_nodes").optional(count)?;
    read.headroom = field.get("headroom").optional(read_headroom)?;
    let max = read.max.or(limits.map(|limits| limits.max));
    if let Some((_, max)) = read.min.zip(max).filter(|(min, max)| min > max) {
        return Err(field.get("min_nodes").expected(format_args!("at most max_nodes ({max})")));
    }
    if read.min.is_none() && read.max.is_none() && read.headroom.is_none() {
        return Err(field.error("sets nothing; give it min_nodes, max_nodes or headroom"));
    }
    Ok(read)
}
