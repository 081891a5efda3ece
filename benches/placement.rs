//! One pod against every node of the largest cluster that Kubernetes supports.

use std::fmt::Write;

use criterion::Criterion;
use ebbtide_engine::Cluster;
use ebbtide_engine::placement::Probe;
use ebbtide_formats::manifests::Dump;

const NODES: usize = 5000;
const PODS_PER_NODE: usize = 30;
/// Of which each has a claim of its own.
const STATEFUL_PODS_PER_NODE: usize = 5;
const APPS: usize = 1000;
const ZONE: &str = "topology.kubernetes.io/zone";

fn add(cluster: &mut Cluster, json: &str) {
    let mut dump = Dump::default();
    dump.add("bench", json).expect("the objects are valid");
    dump.objects().for_each(|object| drop(cluster.put(object)));
}

fn rules_of(app: &str) -> String {
    let own = format!(r#""labelSelector": {{"matchLabels": {{"app": "{app}"}}}}"#);
    format!(
        r#""topologySpreadConstraints": [{{"topologyKey": "{ZONE}", "maxSkew": 50, {own}}}],
        "affinity": {{"podAntiAffinity": {{"requiredDuringSchedulingIgnoredDuringExecution":
          [{{"topologyKey": "kubernetes.io/hostname", {own}}}]}}}},"#
    )
}

fn pod(name: &str, app: &str, spec: &str) -> String {
    format!(
        r#"{{"kind": "Pod", "metadata": {{"name": "{name}", "uid": "{name}", "labels": {{"app": "{app}", "pod": "{name}"}}}},
        "spec": {{{spec} "nodeSelector": {{"pool": "main"}},
          "containers": [{{"resources": {{"requests": {{"cpu": "500m", "memory": "1Gi"}}}}}}]}}}}"#
    )
}

fn claim(name: &str, volume: &str) -> String {
    format!(
        r#"{{"kind": "PersistentVolumeClaim", "metadata": {{"name": "{name}"}}, "spec": {{"storageClassName": "gp3", "volumeName": "{volume}"}}}}"#
    )
}

fn bound_claim(name: &str, zones: &str) -> String {
    let term = format!(
        r#"{{"matchExpressions": [{{"key": "{ZONE}", "operator": "In", "values": [{zones}]}}]}}"#
    );
    claim(name, name)
        + &format!(
            r#"{{"kind": "PersistentVolume", "metadata": {{"name": "{name}"}}, "spec": {{"claimRef": {{"name": "{name}"}},
            "csi": {{"driver": "ebs.csi.aws.com", "volumeHandle": "vol-{name}"}},
            "nodeAffinity": {{"required": {{"nodeSelectorTerms": [{term}]}}}}}}}}"#
        )
}

/// Half of the nodes hold a pod of `web`, and a tenth of the other apps have its rules too.
fn cluster() -> Cluster {
    let mut cluster = Cluster::default();
    for node in 0..NODES {
        let (name, zone) =
            (format!("ip-10-0-{}-{}.eu-west-1.compute.internal", node / 250, node % 250), node % 3);
        let mut json = format!(
            r#"{{"kind": "Node", "metadata": {{"name": "{name}", "labels": {{"pool": "main", "{ZONE}": "zone-{zone}",
              "kubernetes.io/hostname": "{name}", "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
              "node.kubernetes.io/instance-type": "m6i.8xlarge", "topology.kubernetes.io/region": "eu-west-1"}}}},
              "status": {{"allocatable": {{"cpu": "32", "memory": "128Gi", "pods": "110"}}}}}}
            {{"kind": "CSINode", "metadata": {{"name": "{name}"}},
              "spec": {{"drivers": [{{"name": "ebs.csi.aws.com", "allocatable": {{"count": 25}}}}]}}}}"#
        );
        for slot in 0..PODS_PER_NODE {
            let (own, number) =
                (format!("pod-{node}-{slot}"), (node * PODS_PER_NODE + slot) % APPS);
            let app = if slot == PODS_PER_NODE - 1 && node % 2 == 0 {
                "web".into()
            } else {
                format!("app-{number}")
            };
            let mut spec = format!(r#""nodeName": "{name}","#);
            if slot < STATEFUL_PODS_PER_NODE {
                json += &bound_claim(&own, &format!(r#""zone-{zone}""#));
                write!(
                    spec,
                    r#""volumes": [{{"persistentVolumeClaim": {{"claimName": "{own}"}}}}],"#
                )
                .expect("a string takes it");
            } else if app == "web" || number % 10 == 9 {
                spec += &rules_of(&app);
            }
            json += &pod(&own, &app, &spec);
        }
        add(&mut cluster, &json);
    }
    cluster
}

pub(crate) fn one_pod_against_all_nodes(criterion: &mut Criterion) {
    let mut cluster = None;
    let volumes = r#""volumes": [{"persistentVolumeClaim": {"claimName": "old"}}, {"persistentVolumeClaim": {"claimName": "new"}}],"#;
    let storage = r#"{"kind": "StorageClass", "metadata": {"name": "gp3"}, "provisioner": "ebs.csi.aws.com",
        "volumeBindingMode": "WaitForFirstConsumer"}"#;
    let mut group = criterion.benchmark_group("placement");
    for (name, app, spec, fitting) in [
        ("plain", "job", "", NODES),
        ("volumes", "db", volumes, NODES / 3),
        ("spread_and_anti_affinity", "web", &rules_of("web"), NODES / 2),
    ] {
        group.bench_function(name, |bencher| {
            let cluster = cluster.get_or_insert_with(self::cluster);
            add(
                cluster,
                &[
                    storage,
                    &claim("new", ""),
                    &bound_claim("old", r#""zone-2""#),
                    &pod("candidate", app, spec),
                ]
                .concat(),
            );
            let candidate = cluster.pod(&"candidate".into()).expect("it was just added");
            bencher.iter(|| {
                let probe = Probe::new(cluster, candidate);
                assert_eq!(cluster.nodes().filter(|(_, view)| probe.fits(view)).count(), fitting);
            });
        });
    }
}
