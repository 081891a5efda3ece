//! A ConfigMap that a process keeps some state in.

use std::collections::BTreeMap;
use std::fmt;

use ebbtide_remote::Fault;
use http::Method;
use serde::Deserialize;
use serde_json::json;

use crate::Api;
use crate::api::escaped;

pub struct ConfigMap {
    api: Api,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct Contents {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl ConfigMap {
    pub fn new(api: Api, namespace: &str, name: &str) -> Self {
        Self { api, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    fn path(&self) -> [&str; 6] {
        ["api", "v1", "namespaces", &self.namespace, "configmaps", &self.name]
    }

    /// Its data, which is empty if it does not exist.
    pub async fn read(&self) -> Result<BTreeMap<String, String>, Fault> {
        let contents = self.api.read_object::<Contents>(&self.path()).await?;
        Ok(contents.map(|contents| contents.data).unwrap_or_default())
    }

    /// Sets these keys, deletes those with no value, and leaves all others. It is created if it
    /// does not exist.
    pub async fn write(&self, data: &BTreeMap<String, Option<String>>) -> Result<(), Fault> {
        match self.api.patch_object(&self.path(), &json!({"data": data})).await {
            Err(fault) if fault.status == Some(404) => {
                let data = BTreeMap::from_iter(data.iter().filter(|(_, value)| value.is_some()));
                let object = json!({"metadata": {"name": self.name}, "data": data});
                let path = format!("/api/v1/namespaces/{}/configmaps", escaped(&self.namespace));
                self.api.write(Method::POST, &path, &object).await
            }
            result => result,
        }
    }
}

impl fmt::Display for ConfigMap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "ConfigMap {}/{}", self.namespace, self.name)
    }
}
