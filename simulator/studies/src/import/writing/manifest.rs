//! The parts that manifests of every kind share.

use ebbtide_engine::model::{Labels, Selector};
use ebbtide_formats::input::Value;

use super::{list, map, text};

pub(super) type Entries = Vec<(&'static str, Value)>;

pub(super) fn object(
    version: &str,
    kind: &str,
    metadata: Entries,
    body: impl IntoIterator<Item = (&'static str, Value)>,
) -> Value {
    let head = [("apiVersion", version.into()), ("kind", kind.into()), ("metadata", map(metadata))];
    map(head.into_iter().chain(body))
}

pub(super) fn labels(labels: &Labels) -> Value {
    map(labels.iter().map(|(key, value)| (&**key, text(value))))
}

pub(super) fn requirements(selector: &Selector) -> Value {
    list(selector.0.iter().map(|requirement| {
        map([
            ("key", text(&requirement.key)),
            ("operator", format!("{:?}", requirement.operator).into()),
            ("values", list(requirement.values.iter().map(text))),
        ])
    }))
}

pub(super) fn expressions(selector: &Selector) -> Value {
    Value::map([("matchExpressions", requirements(selector))])
}
