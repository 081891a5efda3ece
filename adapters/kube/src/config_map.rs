//! A ConfigMap that a process keeps some state in.

use std::collections::BTreeMap;
use std::fmt;

use ebbtide_remote::Fault;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;

use crate::Api;
use crate::api::if_found;
use crate::objects::defer_conflict;

pub struct ConfigMap {
    api: Api,
    namespace: String,
    name: String,
}

impl ConfigMap {
    pub fn new(api: Api, namespace: &str, name: &str) -> Self {
        Self { api, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// Returns the data, which is empty if the ConfigMap does not exist.
    pub async fn read(&self) -> Result<BTreeMap<String, String>, Fault> {
        let maps = self.api.namespaced::<core::ConfigMap>(&self.namespace);
        let map = if_found(self.api.read(maps.get(&self.name)).await)?;
        Ok(map.and_then(|map| map.data).unwrap_or_default())
    }

    /// Sets these keys, deletes those with no value, and leaves all others. Creates the ConfigMap if
    /// it does not exist.
    pub async fn write(&self, data: &BTreeMap<String, Option<String>>) -> Result<(), Fault> {
        let maps = self.api.namespaced::<core::ConfigMap>(&self.namespace);
        let patch = Patch::Merge(json!({"data": data}));
        let patched = self.api.write(maps.patch(&self.name, &PatchParams::default(), &patch)).await;
        if if_found(patched).map_err(defer_conflict)?.is_some() {
            return Ok(());
        }
        let mut map = core::ConfigMap::default();
        map.metadata.name = Some(self.name.clone());
        map.data = Some(
            data.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect(),
        );
        self.api.write(maps.create(&PostParams::default(), &map)).await
    }
}

impl fmt::Display for ConfigMap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "ConfigMap {}/{}", self.namespace, self.name)
    }
}
