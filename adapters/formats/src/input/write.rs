//! Values back into text.

use serde::{Serialize, Serializer};
use serde_saphyr::{FlowMap, FlowSeq, SerializerOptions};

use crate::input::{BadInput, Value};

/// A map or list of up to this much text stands on one line.
const ONE_LINE_BYTES: usize = 64;

/// YAML that [`parse_document`](crate::input::parse_document) reads back as `value`.
pub fn write_yaml(value: &Value) -> Result<String, BadInput> {
    let mut options = SerializerOptions::default();
    (options.prefer_block_scalars, options.compact_list_indent) = (false, false);
    serde_saphyr::to_string_with_options(&Block(value), options)
        .map_err(|error| BadInput::new("YAML", format_args!("cannot be written: {error}")))
}

/// A duration in Go's syntax, to the millisecond.
pub fn format_duration(millis: i64) -> String {
    let (mut text, mut rest) = (String::new(), millis.max(0));
    for (size, unit) in [(3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")] {
        if rest >= size {
            text += &format!("{}{unit}", rest / size);
            rest %= size;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Number(text) => match (text.parse(), text.parse(), text.parse()) {
                (Ok(whole), ..) => serializer.serialize_i64(whole),
                (_, Ok(large), _) => serializer.serialize_u64(large),
                (.., Ok(real)) => serializer.serialize_f64(real),
                _ => serializer.serialize_str(text),
            },
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
        }
    }
}

/// Always on several lines.
struct Block<'a>(&'a Value);
/// On one line if it is short.
struct Compact<'a>(&'a Value);

impl Serialize for Block<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::List(items) => serializer.collect_seq(items.iter().map(Compact)),
            Value::Map(entries) => {
                serializer.collect_map(entries.iter().map(|(key, value)| (key, Compact(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

impl Serialize for Compact<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::List(_) if width(self.0) <= ONE_LINE_BYTES => {
                FlowSeq(self.0).serialize(serializer)
            }
            Value::Map(_) if width(self.0) <= ONE_LINE_BYTES => {
                FlowMap(self.0).serialize(serializer)
            }
            value => Block(value).serialize(serializer),
        }
    }
}

fn width(value: &Value) -> usize {
    2 + match value {
        Value::List(items) => items.iter().map(width).sum(),
        Value::Map(entries) => {
            entries.iter().map(|(key, value)| key.len() + 2 + width(value)).sum()
        }
        scalar => scalar.as_text().map_or(4, str::len),
    }
}

/// An amount of a resource as a Kubernetes quantity: exact, and as short as that allows.
pub fn format_quantity(resource: &str, amount: i128) -> String {
    let is_bytes = resource == "memory"
        || resource == "ephemeral-storage"
        || resource.starts_with("hugepages-");
    let unit = [(30, "Gi"), (20, "Mi"), (10, "Ki")]
        .into_iter()
        .find(|(shift, _)| amount > 0 && amount % (1 << shift) == 0);
    match unit {
        _ if resource == "cpu" && amount % 1000 == 0 => (amount / 1000).to_string(),
        _ if resource == "cpu" => format!("{amount}m"),
        Some((shift, unit)) if is_bytes => format!("{}{unit}", amount >> shift),
        _ => amount.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::{parse_document, parse_go_duration};

    #[test]
    fn text_of_any_kind_is_read_back_as_it_was() {
        let long = "word ".repeat(40);
        let texts = [
            "", "no", "null", "007", "1e3", "a: b", "x, y", "{", "#", "*a", "a\nb", " a", "\u{1b}",
            "<<", &long,
        ];
        for text in texts {
            let pair = Value::Map(vec![(text.into(), text.into())]);
            let value =
                Value::map([("short", pair.clone()), ("long", Value::List(vec![pair; 20]))]);
            let yaml = write_yaml(&value).unwrap();
            assert_eq!(parse_document("f", &yaml), Ok(value), "{yaml}");
        }
    }

    #[test]
    fn durations_are_exact() {
        assert_eq!([0, 90_000, 90_000_001].map(format_duration), ["0s", "1m30s", "25h1ms"]);
        assert_eq!(parse_go_duration(&format_duration(3_723_004)), Some(3_723_004));
    }
}
