//! Objects of any kind, for adapters that bring their own types. A path is given as its segments.

use ebbtide_remote::{Effect, Fault};
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Api;
use crate::api::{escaped, parse};

const PAGE_SIZE: u32 = 250;

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    metadata: PageMetadata,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

fn joined(path: &[&str]) -> String {
    path.iter().map(|segment| format!("/{}", escaped(segment))).collect()
}

impl Api {
    /// `None` if there is no such object.
    pub async fn read_object<T: DeserializeOwned>(
        &self,
        path: &[&str],
    ) -> Result<Option<T>, Fault> {
        match self.get_text(&joined(path)).await {
            Err(fault) if fault.status == Some(404) => Ok(None),
            reply => parse(&reply?).map(Some),
        }
    }

    pub async fn list_objects<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Vec<T>, Fault> {
        let (path, mut objects, mut next) = (joined(path), Vec::new(), String::new());
        loop {
            let target = format!("{path}?limit={PAGE_SIZE}&continue={}", escaped(&next));
            let page: Page<T> = parse(&self.get_text(&target).await?)?;
            objects.extend(page.items);
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// A JSON merge patch. If it names a `resourceVersion` that has passed, the fault is
    /// [`Effect::Deferred`].
    pub async fn patch_object(&self, path: &[&str], patch: &Value) -> Result<(), Fault> {
        self.write(Method::PATCH, &joined(path), patch).await.map_err(|mut fault| {
            if fault.status == Some(409) {
                fault.effect = Effect::Deferred;
            }
            fault
        })
    }
}
