//! Reads scalars by their kind, and spells them as Go's `encoding/json` does.

use std::ops::RangeInclusive;

use crate::crds::member::Kind;
use crate::crds::quantity::canonical_quantity;
use crate::input::{BadInput, Field, Value, format_rfc3339};

const INT32: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

/// The JSON of a field that is present. A `kind` that is no scalar reads as text.
pub(crate) fn scalar_json(kind: Kind, field: Field<'_>) -> Result<String, BadInput> {
    Ok(match kind {
        Kind::Flag => field.flag()?.to_string(),
        Kind::Int32 => integer_json(field, INT32)?,
        Kind::Int64 => integer_json(field, i64::MIN..=i64::MAX)?,
        // Go keeps the two apart: the port "80" is a name.
        Kind::IntOrText => match field.value() {
            Some(Value::Number(_)) => integer_json(field, INT32)?,
            _ => text_json(field.parse("a whole number or text", Some)?),
        },
        Kind::Quantity => {
            text_json(&field.parse("a quantity, such as 500m, 2 or 4Gi", canonical_quantity)?)
        }
        Kind::Time => text_json(&format_rfc3339(field.instant()?.div_euclid(1000) * 1000)),
        Kind::Choice(names) => {
            text_json(field.choice(&Vec::from_iter(names.iter().map(|&name| (name, name))))?)
        }
        _ => text_json(field.text()?),
    })
}

/// The JSON of a default in the table.
pub(crate) fn default_json(kind: Kind, default: &str) -> String {
    if matches!(kind, Kind::Text) { text_json(default) } else { default.to_owned() }
}

fn integer_json(field: Field<'_>, range: RangeInclusive<i64>) -> Result<String, BadInput> {
    let expected = format_args!("a whole number from {} to {}", range.start(), range.end());
    field.parse(expected, |text| {
        // kubectl reads YAML 1.1, where the file mode 0644 is octal.
        let radix = if text.starts_with('0') { 8 } else { 10 };
        let number = i64::from_str_radix(text, radix).or_else(|_| text.parse()).ok()?;
        range.contains(&number).then(|| number.to_string())
    })
}

/// Go escapes what serde_json does, and also what would be unsafe in a web page.
pub(crate) fn text_json(text: &str) -> String {
    let mut json = String::with_capacity(text.len() + 2);
    for character in serde_json::Value::from(text).to_string().chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                json += &format!("\\u{:04x}", u32::from(character));
            }
            _ => json.push(character),
        }
    }
    json
}
