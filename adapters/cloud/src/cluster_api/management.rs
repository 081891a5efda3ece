//! The calls to the management cluster.

use std::collections::BTreeMap;

use ebbtide_kube::Api;
use ebbtide_remote::{Fault, wall_time};
use serde::Deserialize;
use serde_json::json;

use crate::cluster_api::names::{GroupName, Kind};
use crate::cluster_api::resources::{MARK, Machine, Scalable, our_mark};
use crate::cluster_api::snapshot::Snapshot;

const API_GROUP: &str = "cluster.x-k8s.io";
/// The versions of Cluster API that can be read, the preferred one first.
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];

pub(crate) struct Management(pub Api);

#[derive(Deserialize)]
struct Discovery {
    versions: Vec<Served>,
}

#[derive(Deserialize)]
struct Served {
    version: String,
}

fn path<'a>(version: &'a str, namespace: &'a str, rest: &[&'a str]) -> Vec<&'a str> {
    [&["apis", API_GROUP, version, "namespaces", namespace], rest].concat()
}

impl Management {
    /// The version is looked up at every read, since Cluster API may be upgraded under a running controller.
    async fn version(&self) -> Result<&'static str, Fault> {
        let discovery: Option<Discovery> = self.0.read_object(&["apis", API_GROUP]).await?;
        let served = discovery.map(|discovery| discovery.versions).unwrap_or_default();
        VERSIONS.into_iter().find(|known| served.iter().any(|s| s.version == *known)).ok_or_else(|| {
            Fault::refused(format_args!(
                "{} does not serve {API_GROUP} {}; pass the management cluster as --clusterapi-kubeconfig",
                self.0.url(),
                VERSIONS.join(" or ")
            ))
        })
    }

    /// One answer for each of `names`, which is `None` if there is no such group.
    pub(crate) async fn read(&self, names: Vec<GroupName>) -> Result<Vec<Option<Snapshot>>, Fault> {
        let version = self.version().await?;
        // The groups come first, so that a change while the Machines are read fails the next write.
        let mut groups = Vec::new();
        for name in names {
            let path = path(version, &name.namespace, &[name.kind.plural(), &name.name]);
            groups.push(self.0.read_object::<Scalable>(&path).await?.map(|object| (name, object)));
        }
        let mut contents: BTreeMap<String, (Vec<Scalable>, Vec<Machine>)> = BTreeMap::new();
        for (GroupName { namespace, .. }, _) in groups.iter().flatten() {
            if !contents.contains_key(namespace) {
                let sets =
                    self.0.list_objects(&path(version, namespace, &[Kind::Set.plural()])).await?;
                let machines =
                    self.0.list_objects(&path(version, namespace, &["machines"])).await?;
                contents.insert(namespace.clone(), (sets, machines));
            }
        }
        let snapshot = |group: Option<(GroupName, Scalable)>| {
            let (name, object) = group?;
            let (sets, machines) = contents.get(&name.namespace)?;
            Some(Snapshot::new(name, version, object, sets, machines))
        };
        Ok(groups.into_iter().map(snapshot).collect())
    }

    pub(crate) async fn scale(&self, group: &Snapshot, replicas: u32) -> Result<(), Fault> {
        let GroupName { kind, namespace, name } = &group.name;
        let metadata = json!({"resourceVersion": group.object.metadata.resource_version});
        let path = path(group.version, namespace, &[kind.plural(), name, "scale"]);
        self.0
            .patch_object(&path, &json!({"metadata": metadata, "spec": {"replicas": replicas}}))
            .await
    }

    pub(crate) async fn mark(&self, group: &Snapshot, machine: &Machine) -> Result<(), Fault> {
        self.annotate(group, machine, Some(our_mark(wall_time()))).await
    }

    pub(crate) async fn unmark(&self, group: &Snapshot, machine: &Machine) -> Result<(), Fault> {
        self.annotate(group, machine, None).await
    }

    async fn annotate(
        &self,
        group: &Snapshot,
        machine: &Machine,
        mark: Option<String>,
    ) -> Result<(), Fault> {
        let (name, seen) = (&machine.metadata.name, &machine.metadata.resource_version);
        let patch = json!({"metadata": {"resourceVersion": seen, "annotations": {MARK: mark}}});
        self.0
            .patch_object(&path(group.version, &group.name.namespace, &["machines", name]), &patch)
            .await
    }
}
