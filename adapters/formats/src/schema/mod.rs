//! Reads and writes a file by the JSON Schema that schemars derives from its serde type, much as
//! an API server does with a custom resource. The file is checked against the schema, so that an
//! error names its key and value, and only then decoded.
//!
//! A scalar takes the type that the schema asks for: `7` may be a label's value, and `yes` a
//! switch. A null counts as absent. A `u32` goes up to `i32::MAX` unless it has a range. An unknown
//! key is an error in and below a type with `deny_unknown_fields`, and elsewhere a warning.
//!
//! | keyword | meaning |
//! |---|---|
//! | `format` | The file's own [`ReadFormat`] reads the value, such as `90s` as milliseconds. |
//! | `x-may-be-empty` | `""` counts as absent, as it does in Escalator. |
//! | `x-off` | This word stands for `None`. |
//! | `x-default-variant` | The variant of a flattened enum, where the file has no tag. |
//! | `x-default-with` | The key's default under each of those variants. |
//! | `x-only-with` | The key is ignored unless this variant is chosen, or this other key is set. |
//! | `x-written-with` | The key is written even at its default, if this other key is written. |

mod node;
mod publish;
mod read;
mod write;

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;

use crate::input::{BadInput, Field, Value};
pub(crate) use node::Node;
pub use read::Checked;

/// Reads a field that has the named `format` and range, into what its serde type expects.
pub type ReadFormat =
    fn(&str, Field<'_>, RangeInclusive<i64>) -> Result<serde_json::Value, BadInput>;

/// The inverse of a [`ReadFormat`].
pub type WriteFormat = fn(&str, &Value) -> Value;

/// The keys of one kind of file.
pub struct Schema {
    pub(crate) root: Node,
    read_format: ReadFormat,
    write_format: WriteFormat,
}

impl Schema {
    pub fn of<T: JsonSchema>(read_format: ReadFormat, write_format: WriteFormat) -> Self {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<T>();
        let root =
            Node::deserialize(schema.as_value()).expect("`Node` takes what schemars derives");
        Self { root, read_format, write_format }
    }

    /// The keys at the top level.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.root.properties.keys().map(String::as_str)
    }
}

/// A key whose value has a reader of its own, such as Kubernetes objects. `T` only tells editors
/// what it holds. [`Checked::field`] gives the value, which may be absent.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub struct Embedded<T> {
    position: usize,
    #[serde(skip)]
    content: PhantomData<T>,
}

impl<T: JsonSchema> JsonSchema for Embedded<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Embedded{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        let mut schema = generator.subschema_for::<T>();
        schema.insert("x-embedded".into(), true.into());
        schema
    }
}
