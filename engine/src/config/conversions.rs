//! How the engine's types are written in a config.

use alloc::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use crate::model::{Name, Price};
use crate::{Span, WallTime};

macro_rules! scalar_schemas {
    ($($scalar:ident: $schema:tt),*) => {$(
        impl JsonSchema for $scalar {
            fn schema_name() -> Cow<'static, str> {
                stringify!($scalar).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

scalar_schemas! {
    Name: {"type": "string", "minLength": 1},
    Price: {"type": "integer", "format": "price"},
    Span: {"type": "integer", "format": "duration", "examples": ["90s", "1h30m"]},
    WallTime: {"type": "integer", "format": "instant", "examples": ["2026-03-02T09:00:00Z"]}
}

/// Escalator turns a feature off with a value of 0 or less.
pub(super) fn off_unless_positive<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default + Ord,
{
    Ok(Option::deserialize(deserializer)?.filter(|value| *value > T::default()))
}

/// A group's own limits. Both at 0 means that it has none.
pub(super) mod limits {
    use schemars::JsonSchema;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::Limits;

    #[derive(Default, Serialize, Deserialize, JsonSchema)]
    #[serde(default)]
    pub(crate) struct Keys {
        /// The fewest nodes that the group keeps.
        min_nodes: u32,
        /// The most nodes that the group has. With both at 0, the cloud group's limits apply.
        max_nodes: u32,
    }

    pub(crate) fn serialize<S: Serializer>(own: &Option<Limits>, to: S) -> Result<S::Ok, S::Error> {
        let keys = own.map(|limits| Keys { min_nodes: limits.min, max_nodes: limits.max });
        keys.unwrap_or_default().serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Limits>, D::Error> {
        let Keys { min_nodes: min, max_nodes: max } = Keys::deserialize(from)?;
        Ok((min > 0 || max > 0).then_some(Limits { min, max }))
    }
}
