//! The `format`s that the config's keys declare: how each is typed in a file.

use std::ops::RangeInclusive;

use ebbtide_engine::Span;
use ebbtide_engine::model::{Amount, Price};
use serde_json::Value as Json;

use crate::input::{BadInput, Decimal, Field, Value, format_duration, format_quantity};
use crate::manifests::calendar::{read_cron, read_time_zone};
use crate::manifests::requests::{DEFAULT_MAX_PODS, read_allocatable};

/// The config's [`ReadFormat`](crate::schema::ReadFormat).
pub fn read_format(
    format: &str,
    field: Field<'_>,
    range: RangeInclusive<i64>,
) -> Result<Json, BadInput> {
    Ok(match format {
        "duration" => read_duration(field, range)?.into(),
        "price" => field.parse("an amount with no currency, such as 0.68", |text| {
            Decimal::parse(text)?.round_times(1_000_000).map(Json::from)
        })?,
        "resources" => read_resources(field)?,
        "extra-resource" => field.parse(
            "a resource such as nvidia.com/gpu, ephemeral-storage or hugepages-2Mi",
            |name| is_extra_resource(name).then(|| name.into()),
        )?,
        "taint-key" => field.parse("a taint's key alone, with no value or effect", |key| {
            (!key.is_empty() && !key.contains(['=', ':', ' '])).then(|| key.into())
        })?,
        "cron" => read_cron(field)?.into(),
        "time-zone" => read_time_zone(field)?.into(),
        _ => unreachable!("a key declares the format `{format}`, which has no reader"),
    })
}

/// The config's [`WriteFormat`](crate::schema::WriteFormat).
pub fn write_format(format: &str, value: &Value) -> Value {
    let number = |value: &Value| value.as_text()?.parse::<i64>().ok();
    match (format, value, number(value)) {
        ("duration", _, Some(millis)) => format_duration(millis).into(),
        ("price", _, Some(price)) => Value::Number(Price(price.unsigned_abs()).to_string()),
        ("resources", Value::Map(amounts), _) => {
            let amounts = amounts.iter().filter_map(|(name, own)| Some((&**name, number(own)?)));
            let stated = amounts.filter(|&entry| entry != ("pods", DEFAULT_MAX_PODS.into()));
            Value::map(stated.map(|(name, amount)| (name, write_quantity(name, amount.into()))))
        }
        _ => value.clone(),
    }
}

/// [`format_quantity`], as a number where it has no unit.
pub fn write_quantity(resource: &str, amount: Amount) -> Value {
    let text = format_quantity(resource, amount);
    text.parse::<i64>().map_or_else(|_| text.into(), Value::from)
}

pub(crate) fn read_duration(field: Field<'_>, range: RangeInclusive<i64>) -> Result<i64, BadInput> {
    let millis = field.go_duration()?;
    let expected = match *range.start() {
        _ if range.contains(&millis) => return Ok(millis),
        min if millis >= min => format!("at most {}", Span::from_millis(*range.end())),
        0 => "0 or longer".into(),
        1 => "longer than 0".into(),
        min => format!("at least {}", Span::from_millis(min)),
    };
    Err(field.expected(format_args!("a duration that is {expected}")))
}

fn is_extra_resource(name: &str) -> bool {
    name.contains('/') || name == "ephemeral-storage" || name.starts_with("hugepages-")
}

/// A person wrote these names, so an unknown one is probably a typing mistake.
fn read_resources(field: Field<'_>) -> Result<Json, BadInput> {
    for (name, amount) in field.distinct()?.entries()? {
        if !["cpu", "memory", "pods"].contains(&name) && !is_extra_resource(name) {
            return Err(amount.error(
                "is not a resource; expected cpu, memory, pods, ephemeral-storage, hugepages-* or a \
                 name with a domain, such as nvidia.com/gpu",
            ));
        }
    }
    let (resources, max_pods) = read_allocatable(field)?;
    let amounts = resources.iter().chain([("pods", max_pods.into())]);
    Ok(amounts.map(|(name, amount)| (name, serde_json::Number::from_i128(amount))).collect())
}
