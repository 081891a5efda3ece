//! Objects as an API server sends them. Nobody is there to fix one that cannot be read, so as
//! much of it is kept as safety needs.

use std::sync::Arc;

use ebbtide_engine::model::{Object, ObjectKey};

use crate::input::{BadInput, Document, Value};
use crate::manifests::ManifestKey;
use crate::manifests::dump::read_object;
use crate::manifests::pod::read_pod_outline;

#[derive(Debug)]
#[non_exhaustive]
pub struct Stored {
    pub key: Option<ObjectKey>,
    /// After a fault, a pod still holds its node, though it requests nothing.
    pub object: Option<Object>,
    pub fault: Option<BadInput>,
}

/// The caller gives `kind`, because the items of a list do not name it.
pub fn read_stored(kind: &str, value: Value) -> Stored {
    let in_metadata =
        |key| value.get("metadata").and_then(|meta| meta.get(key)?.as_text()).unwrap_or("");
    let name = ManifestKey::new(kind, in_metadata("namespace"), in_metadata("name"));
    let document = Document::new(name.to_string(), value);
    let (object, fault) = match read_object(kind, document.root()) {
        Ok(object) => (object, None),
        Err(fault) => {
            let outline = (kind == "Pod").then(|| read_pod_outline(document.root()).ok());
            (outline.flatten().map(|pod| Object::Pod(Arc::new(pod))), Some(fault))
        }
    };
    Stored { key: object.as_ref().map(Object::key).or_else(|| name.object_key()), object, fault }
}
