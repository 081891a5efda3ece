//! Objects of any kind. Adapters that bring their own types give a path as its segments.

use ebbtide_engine::model::Object;
use ebbtide_remote::{Effect, Fault};
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::{escaped, parse};
use crate::{Api, Kind};

const PAGE_SIZE: u32 = 250;

#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    pub metadata: PageMetadata,
}

#[derive(Deserialize)]
pub(crate) struct PageMetadata {
    #[serde(default, rename = "continue")]
    pub next: String,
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
        self.list_at(&joined(path), "").await
    }

    async fn list_at<T: DeserializeOwned>(
        &self,
        path: &str,
        labels: &str,
    ) -> Result<Vec<T>, Fault> {
        let (labels, mut objects, mut next) = (escaped(labels), Vec::new(), String::new());
        loop {
            let target = format!(
                "{path}?limit={PAGE_SIZE}&labelSelector={labels}&continue={}",
                escaped(&next)
            );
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
        self.patch_at(&joined(path), patch).await
    }

    pub(crate) async fn patch_at(&self, path: &str, patch: &Value) -> Result<(), Fault> {
        self.write(Method::PATCH, path, patch).await.map_err(|mut fault| {
            if fault.status == Some(409) {
                fault.effect = Effect::Deferred;
            }
            fault
        })
    }

    /// Of a namespace, or of all. `labels` is a label selector.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Object>, Fault> {
        let path = namespace.map_or_else(|| kind.path(), |namespace| kind.path_in(namespace));
        self.list_at(&path, labels).await?.iter().map(|raw| kind.read(raw)).collect()
    }

    /// `None` if there is no such object.
    pub async fn fetch(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, Fault> {
        self.get(&kind.path_of(namespace, name)).await
    }

    /// [`Self::patch_object`], where `path` is a name and any subresource.
    pub async fn amend(
        &self,
        kind: Kind,
        namespace: &str,
        path: &[&str],
        patch: &Value,
    ) -> Result<(), Fault> {
        self.patch_at(&(kind.path_in(namespace) + &joined(path)), patch).await
    }
}
