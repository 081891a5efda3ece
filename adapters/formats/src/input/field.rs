//! Typed reading of a [`Value`], with errors that name the key.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};
use std::ops::RangeInclusive;

use crate::input::{BadInput, Decimal, Value, did_you_mean, quoted};
use crate::input::{parse_duration, parse_go_duration, parse_rfc3339};

/// A value with the name that messages give it: a file, or an object in one.
#[derive(Clone, Debug)]
pub struct Document {
    name: String,
    value: Value,
}

impl Document {
    pub fn new(name: impl Into<String>, value: Value) -> Self {
        Self { name: name.into(), value }
    }

    pub fn root(&self) -> Field<'_> {
        Field { document: self, value: &self.value, missing_key: None }
    }

    /// The value, to override parts of it before it is read.
    pub fn value_mut(&mut self) -> &mut Value {
        &mut self.value
    }
}

/// A place in a [`Document`], which may be absent. A null counts as absent.
///
/// It carries no path: one is searched for only when a message needs it.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    document: &'a Document,
    /// With `missing_key`, the nearest parent that exists.
    value: &'a Value,
    missing_key: Option<&'a str>,
}

impl<'a> Field<'a> {
    /// The value, if present.
    pub fn value(self) -> Option<&'a Value> {
        (self.missing_key.is_none() && *self.value != Value::Null).then_some(self.value)
    }

    pub fn is_present(self) -> bool {
        self.value().is_some()
    }

    /// `None` if the field is absent or is no text.
    pub fn as_text(self) -> Option<&'a str> {
        self.value().and_then(Value::as_text)
    }

    /// Whether the field is this text.
    pub fn is(self, text: &str) -> bool {
        self.as_text() == Some(text)
    }

    pub fn is_map(self) -> bool {
        matches!(self.value(), Some(Value::Map(_)))
    }

    pub fn is_list(self) -> bool {
        matches!(self.value(), Some(Value::List(_)))
    }

    /// The field under `key`. Check that this one is a map first, by [`Self::map`] or [`Self::only`].
    #[must_use]
    pub fn get(self, key: &'a str) -> Self {
        match self.value().and_then(|value| value.get(key)) {
            Some(value) => self.child(value),
            None => Self { missing_key: self.missing_key.or(Some(key)), ..self },
        }
    }

    fn child(self, value: &'a Value) -> Self {
        Self { value, missing_key: None, ..self }
    }

    /// A copy of this field as a document of its own, named after its place.
    pub fn detached(self) -> Document {
        let name = format!("{}: `{}`", self.document.name, self.path());
        Document::new(name, self.value().cloned().unwrap_or_default())
    }

    /// This field, if it is a map or absent.
    pub fn map(self) -> Result<Self, BadInput> {
        if self.is_present() && !self.is_map() { Err(self.expected("a map")) } else { Ok(self) }
    }

    /// A map's entries in order; none if absent.
    pub fn entries(self) -> Result<impl Iterator<Item = (&'a str, Self)>, BadInput> {
        let entries = match self.map()?.value() {
            Some(Value::Map(entries)) => entries.as_slice(),
            _ => &[],
        };
        Ok(entries.iter().map(move |(key, value)| (key.as_str(), self.child(value))))
    }

    /// A list's items; none if absent.
    pub fn items(self) -> Result<impl Iterator<Item = Self>, BadInput> {
        let items = match self.value() {
            Some(Value::List(items)) => items.as_slice(),
            Some(_) => return Err(self.expected("a list")),
            None => &[],
        };
        Ok(items.iter().map(move |item| self.child(item)))
    }

    /// Reads each item of a list.
    pub fn each<T>(
        self,
        read: impl FnMut(Self) -> Result<T, BadInput>,
    ) -> Result<Vec<T>, BadInput> {
        self.items()?.map(read).collect()
    }

    /// Reads the field if it is present.
    pub fn optional<T>(
        self,
        read: impl FnOnce(Self) -> Result<T, BadInput>,
    ) -> Result<Option<T>, BadInput> {
        self.is_present().then(|| read(self)).transpose()
    }

    /// Reads the field, or gives `default` if it is absent.
    pub fn or<T>(
        self,
        default: T,
        read: impl FnOnce(Self) -> Result<T, BadInput>,
    ) -> Result<T, BadInput> {
        Ok(self.optional(read)?.unwrap_or(default))
    }

    /// This map, if it has no key outside `known` and none twice.
    pub fn only(self, known: &[&str]) -> Result<Self, BadInput> {
        self.stray_keys(known)?.into_iter().next().map_or(Ok(self), Err)
    }

    /// This map, unless a key is one typo away from one in `known`. Other keys may be anything.
    pub fn without_typos(self, known: &[&str]) -> Result<Self, BadInput> {
        for (key, field) in
            self.entries()?.filter(|(key, _)| !known.contains(key) && key.len() < 64)
        {
            let key = key.to_lowercase().replace(['_', '-'], "");
            if let Some(near) =
                known.iter().find(|known| strsim::osa_distance(&key, &known.to_lowercase()) <= 1)
            {
                return Err(field.error(format_args!("is not a known key; did you mean `{near}`?")));
            }
        }
        Ok(self)
    }

    /// This map, if no key stands twice in it.
    pub fn distinct(self) -> Result<Self, BadInput> {
        let keys: Vec<&str> = self.entries()?.map(|(key, _)| key).collect();
        self.only(&keys)
    }

    /// A message for each key of this map that is outside `known` or repeated.
    pub fn stray_keys(self, known: &[&str]) -> Result<Vec<BadInput>, BadInput> {
        /// Each message searches the document, so their number is bounded.
        const MAX_MESSAGES: usize = 100;
        let allowed: BTreeSet<&str> = known.iter().copied().collect();
        let mut seen = BTreeSet::new();
        let stray = self.entries()?.filter_map(|(key, field)| {
            if !seen.insert(key) {
                return Some(field.error("is given twice"));
            }
            (!allowed.contains(key)).then(|| match did_you_mean(key, known.iter().copied()) {
                Some(near) => field.error(format!("is not a known key; did you mean `{near}`?")),
                None => field.error(format!("is not a known key; expected {}", listed(known))),
            })
        });
        Ok(stray.take(MAX_MESSAGES).collect())
    }

    /// Reads a scalar by `parse`, which gives `None` for text that is not `expected`.
    pub fn parse<T>(
        self,
        expected: impl Display,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T, BadInput> {
        self.as_text().and_then(parse).ok_or_else(|| self.expected(expected))
    }

    pub fn text(self) -> Result<&'a str, BadInput> {
        self.parse("text", Some)
    }

    /// Text that is not empty.
    pub fn name(self) -> Result<&'a str, BadInput> {
        self.parse("a name", |text| (!text.is_empty()).then_some(text))
    }

    /// A switch, in any spelling of YAML 1.1, which Kubernetes' tools follow.
    pub fn flag(self) -> Result<bool, BadInput> {
        self.parse("true or false", |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Some(true),
            "false" | "no" | "n" | "off" => Some(false),
            _ => None,
        })
    }

    /// A whole number within `range`.
    pub fn integer<T>(self, range: RangeInclusive<T>) -> Result<T, BadInput>
    where
        T: std::str::FromStr + PartialOrd + Display,
    {
        self.parse(
            format_args!("a whole number from {} to {}", range.start(), range.end()),
            |text| text.parse().ok().filter(|number| range.contains(number)),
        )
    }

    /// A number within `range`.
    pub fn number(self, range: RangeInclusive<f64>) -> Result<f64, BadInput> {
        self.parse(format_args!("a number from {} to {}", range.start(), range.end()), |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    /// One of the named `choices`.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, BadInput> {
        let text = self.value().and_then(Value::as_text);
        let chosen = choices.iter().find(|(name, _)| Some(*name) == text).map(|(_, value)| *value);
        chosen.ok_or_else(|| self.expected(listed(&Vec::from_iter(choices.iter().map(|c| c.0)))))
    }

    /// A Kubernetes quantity × `factor`, rounded up.
    pub fn quantity(self, factor: u64) -> Result<i64, BadInput> {
        self.parse("a quantity that is 0 or more, such as 500m, 2 or 4Gi", |text| {
            Decimal::parse_quantity(text.trim())?.ceil_times(factor)
        })
    }

    /// A duration in milliseconds, by [`parse_duration`].
    pub fn duration(self) -> Result<i64, BadInput> {
        self.parse("a duration with a unit, such as 90s, 1h30m or 7d", parse_duration)
    }

    /// A duration in milliseconds, by [`parse_go_duration`].
    pub fn go_duration(self) -> Result<i64, BadInput> {
        self.parse("a duration in ms, s, m or h, such as 90s or 1h30m", parse_go_duration)
    }

    /// An instant in Unix milliseconds.
    pub fn instant(self) -> Result<i64, BadInput> {
        self.parse("an RFC 3339 time, such as 2026-03-02T09:00:00Z", parse_rfc3339)
    }

    /// "`key` is 7; expected ...".
    pub fn expected(self, what: impl Display) -> BadInput {
        let found =
            if self.missing_key.is_some() { "missing".into() } else { self.value.describe() };
        self.error(format!("is {found}; expected {what}"))
    }

    /// A message whose subject is this field: `predicate` starts with a verb.
    pub fn error(self, predicate: impl Display) -> BadInput {
        let path = self.path();
        let subject = if path.is_empty() { "the document".into() } else { format!("`{path}`") };
        BadInput::new(&self.document.name, format!("{subject} {predicate}"))
    }

    fn path(self) -> String {
        let mut path = String::new();
        find_path(&self.document.value, self.value, &mut path);
        if let Some(key) = self.missing_key {
            push_key(&mut path, key);
        }
        path
    }
}

fn listed(names: &[&str]) -> String {
    match names {
        [] => "nothing".to_owned(),
        [only] => format!("`{only}`"),
        [most @ .., last] => format!("`{}` or `{last}`", most.join("`, `")),
    }
}

fn push_key(path: &mut String, key: &str) {
    if !path.is_empty() {
        path.push('.');
    }
    let escaped = quoted(key);
    path.push_str(escaped.strip_prefix('"').and_then(|k| k.strip_suffix('"')).unwrap_or(&escaped));
}

fn find_path(value: &Value, target: &Value, path: &mut String) -> bool {
    let length = path.len();
    let mut descend = |child: &Value, step: &dyn Fn(&mut String)| {
        step(path);
        let found = find_path(child, target, path);
        if !found {
            path.truncate(length);
        }
        found
    };
    std::ptr::eq(value, target)
        || match value {
            Value::Map(entries) => {
                entries.iter().any(|(key, child)| descend(child, &|path| push_key(path, key)))
            }
            Value::List(items) => items.iter().enumerate().any(|(index, child)| {
                descend(child, &|path| write!(path, "[{index}]").unwrap_or_default())
            }),
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::parse_document;

    fn document(text: &str) -> Document {
        Document::new("f.yaml", parse_document("f.yaml", text).unwrap())
    }

    #[test]
    fn errors_name_the_file_key_value_and_what_is_accepted() {
        let document = document("pools: [{size: 1}, {size: many}]");
        let error = document.root().get("pools").each(|pool| pool.get("size").integer(0..=9));
        assert_eq!(
            error.unwrap_err().to_string(),
            "f.yaml: `pools[1].size` is \"many\"; expected a whole number from 0 to 9"
        );
        let error = document.root().get("a").get("b").name().unwrap_err();
        assert_eq!(error.to_string(), "f.yaml: `a` is missing; expected a name");
    }

    #[test]
    fn unknown_and_repeated_keys_are_reported() {
        let document = document("sede: 1\nseed: 1\nseed: 2\nzzz: 3");
        let stray = document.root().stray_keys(&["seed", "start"]).unwrap();
        assert_eq!(
            stray.iter().map(ToString::to_string).collect::<Vec<_>>(),
            [
                "f.yaml: `sede` is not a known key; did you mean `seed`?",
                "f.yaml: `seed` is given twice",
                "f.yaml: `zzz` is not a known key; expected `seed` or `start`",
            ]
        );
    }

    #[test]
    fn scalars_take_the_type_that_the_reader_asks_for() {
        let document = document("{a: no, b: 7, c: 0.1, d: 007, 8: x}");
        let root = document.root();
        assert_eq!((root.get("a").text(), root.get("a").flag()), (Ok("no"), Ok(false)));
        assert_eq!((root.get("b").text(), root.get("d").text()), (Ok("7"), Ok("007")));
        assert_eq!(root.get("c").quantity(1000), Ok(100));
        assert_eq!(root.get("8").text(), Ok("x"));
    }
}
