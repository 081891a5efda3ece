//! Objects of any kind, as JSON. Adapters that bring their own types give a path as its segments.

use ebbtide_engine::model::{Object, Uid};
use ebbtide_remote::{Effect, Fault};
use kube::api::{
    DeleteParams, DynamicObject, GetParams, ListParams, Patch, PatchParams, PostParams,
    Preconditions, Request,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::{if_found, parse};
use crate::pages::{PAGE_SIZE, Pages};
use crate::{Api, Kind};

fn requests_at(path: &[&str]) -> Request {
    let escaped =
        |segment: &str| String::from_iter(form_urlencoded::byte_serialize(segment.as_bytes()));
    Request::new(String::from_iter(path.iter().map(|segment| format!("/{}", escaped(segment)))))
}

fn parent_and_name<'a>(path: &[&'a str]) -> (Request, &'a str) {
    let (name, parent) = path.split_last().unwrap_or((&"", &[]));
    (requests_at(parent), name)
}

/// A patch that conflicts has named an old resourceVersion, and may succeed with a new one.
pub(crate) fn defer_conflict(mut fault: Fault) -> Fault {
    if fault.status == Some(409) {
        fault.effect = Effect::Deferred;
    }
    fault
}

/// Deletes an object only if it has this UID.
pub(crate) fn if_uid_is(uid: &Uid) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: Some(uid.to_string()), resource_version: None })
}

impl Api {
    /// `namespace` is `None` for a kind that has no namespaces.
    pub(crate) fn dynamic(&self, kind: Kind, namespace: Option<&str>) -> kube::Api<DynamicObject> {
        match namespace {
            Some(namespace) => {
                kube::Api::namespaced_with(self.client.clone(), namespace, &kind.resource())
            }
            None => kube::Api::all_with(self.client.clone(), &kind.resource()),
        }
    }

    /// `None` if there is no such object.
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        requests: Request,
        name: &str,
    ) -> Result<Option<T>, Fault> {
        let reply = self.read(self.raw(requests.get(name, &GetParams::default()))).await;
        if_found(reply)?.map(|text| parse(&text)).transpose()
    }

    /// `None` if there is no such object.
    pub(crate) async fn fetch(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, Fault> {
        self.get(kind.requests(Some(namespace)), name).await
    }

    /// Lists one namespace, or all. `labels` is a label selector.
    pub(crate) async fn list(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Object>, Fault> {
        let params = ListParams::default().labels(labels).limit(PAGE_SIZE);
        Pages::new(self, kind.requests(namespace), params, move |item| kind.read(&parse(item)?))
            .all()
            .await
    }

    /// Sends `object` as it is. It comes from a user's template, which the API server must judge.
    pub(crate) async fn create(
        &self,
        kind: Kind,
        namespace: &str,
        params: &PostParams,
        object: &Value,
    ) -> Result<(), Fault> {
        self.write(
            self.raw(kind.requests(Some(namespace)).create(params, object.to_string().into())),
        )
        .await
    }

    /// Applies a JSON merge patch. A conflict is [`Effect::Deferred`].
    pub(crate) async fn patch(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        name: &str,
        patch: &Value,
    ) -> Result<(), Fault> {
        let objects = self.dynamic(kind, namespace);
        self.write(objects.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
            .await
            .map_err(defer_conflict)
    }

    /// [`Self::patch`] for the `status` subresource.
    pub(crate) async fn patch_status(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> Result<(), Fault> {
        let objects = self.dynamic(kind, Some(namespace));
        self.write(objects.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)))
            .await
            .map_err(defer_conflict)
    }

    /// `None` if there is no such object.
    pub async fn read_object<T: DeserializeOwned>(
        &self,
        path: &[&str],
    ) -> Result<Option<T>, Fault> {
        let (requests, name) = parent_and_name(path);
        self.get(requests, name).await
    }

    pub async fn list_objects<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Vec<T>, Fault> {
        let params = ListParams::default().limit(PAGE_SIZE);
        Pages::new(self, requests_at(path), params, |item| parse(item)).all().await
    }

    /// `path` is that of the collection.
    pub async fn create_object(&self, path: &[&str], object: &Value) -> Result<(), Fault> {
        let request = requests_at(path).create(&PostParams::default(), object.to_string().into());
        self.write(self.raw(request)).await
    }

    /// An object that is gone is a success. One with another UID or version is [`Effect::Deferred`].
    pub async fn delete_object(
        &self,
        path: &[&str],
        uid: &str,
        resource_version: Option<&str>,
    ) -> Result<(), Fault> {
        let (requests, name) = parent_and_name(path);
        let preconditions = Preconditions {
            uid: Some(uid.into()),
            resource_version: resource_version.map(Into::into),
        };
        let request = requests.delete(name, &DeleteParams::default().preconditions(preconditions));
        if_found(self.write(self.raw(request)).await).map(drop).map_err(defer_conflict)
    }

    /// Applies a JSON merge patch. A conflict is [`Effect::Deferred`].
    pub async fn patch_object(&self, path: &[&str], patch: &Value) -> Result<(), Fault> {
        let (requests, name) = parent_and_name(path);
        let request = requests.patch(name, &PatchParams::default(), &Patch::Merge(patch));
        self.write(self.raw(request)).await.map_err(defer_conflict)
    }
}
