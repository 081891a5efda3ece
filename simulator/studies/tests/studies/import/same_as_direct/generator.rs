//! Generates clusters with many features that an import could lose.
//!
//! A group's last node is its newest and has no quirk, since a direct simulation launches copies of
//! that one.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::import::kit::*;

/// Placed wherever a cluster may have text that no rule reads.
pub(super) const SECRET: &str = "hunter2";
const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";
const NOW: &str = "2026-03-01T12:00:00Z";
const NOW_SECONDS: i64 = 1_772_366_400;

pub(super) struct Cluster {
    random: ChaCha8Rng,
    pub groups: Vec<Value>,
    pub objects: Vec<Value>,
    /// The objects that an import leaves out.
    pub control_plane: Vec<Value>,
    hosts: Vec<Host>,
}

#[derive(Clone)]
struct Host {
    name: String,
    pool: String,
    zone: &'static str,
    free_millicores: u32,
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

impl Cluster {
    pub(super) fn generate(seed: u64) -> Self {
        let mut cluster = Self {
            random: ChaCha8Rng::seed_from_u64(seed),
            groups: Vec::new(),
            objects: Vec::new(),
            control_plane: Vec::new(),
            hosts: Vec::new(),
        };
        cluster.objects.extend([
            json!({"kind": "StorageClass", "metadata": {"name": "disk"}, "provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer"}),
            json!({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}),
            json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"tier": "front", "note": SECRET}}}),
            pod("clock", "", "", "0", json!({"metadata": {"creationTimestamp": NOW}})),
        ]);
        for number in 0..=cluster.below(3) {
            cluster.add_group(number);
        }
        if cluster.one_in(3) {
            cluster.add_node("loose".into(), "", json!({}));
        }
        cluster.add_daemon();
        for number in 0..2 + cluster.below(8) {
            cluster.add_application(&format!("app{number}"));
        }
        let role = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
        if cluster.one_in(2) {
            cluster.control_plane =
                vec![node("cp", "", role), pod("etcd-cp", "cp", "Node", "2", json!({}))];
        }
        cluster
    }

    fn below(&mut self, count: usize) -> usize {
        self.random.next_u32() as usize % count
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Includes each of the options with a probability of one in `count`.
    fn some_of(&mut self, count: usize, options: impl IntoIterator<Item = Value>) -> Value {
        options.into_iter().filter(|_| self.one_in(count)).fold(json!({}), merged)
    }

    fn add_group(&mut self, number: usize) {
        let name = format!("g{number}");
        let policy = self.pick(&[packing(&name), packing(&name), thresholds(&name)]);
        let options = [
            json!({"min_nodes": 1}),
            json!({"drain_after": "10m"}),
            json!({"max_node_age": "13h"}),
        ];
        let mut group = merged(policy, self.some_of(3, options));
        if number == 0 && self.one_in(3) {
            group["name"] = "default".into();
        }
        let shares_a_label = number == 1 && self.one_in(3);
        if shares_a_label {
            group["label_value"] = "g0".into();
        }
        self.groups.push(group);
        if shares_a_label {
            return;
        }
        let own = [json!({"key": "own", "effect": "NoSchedule"})];
        let taints = if self.one_in(4) { own.to_vec() } else { Vec::new() };
        let tainted = |key: &str, value: String| {
            let more = [json!({"key": key, "value": value, "effect": "NoSchedule"})];
            json!({"spec": {"taints": ([&taints[..], &more].concat())}})
        };
        let count = 1 + self.below(4);
        for position in 1..=count {
            let stamp = NOW_SECONDS - self.pick(&[30, 3000, 7000]);
            let quirks = [
                json!({"status": {"allocatable": {"cpu": 8}}}),
                json!({"status": {"allocatable": {"example.com/fpga": 2}}}),
                json!({"metadata": {"labels": {"disk": "ssd"}}}),
                json!({"spec": {"unschedulable": true}}),
                tainted("atlassian.com/escalator", stamp.to_string()),
                tainted("repair", String::new()),
                annotated("atlassian.com/no-delete", SECRET),
                annotated(
                    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
                    self.pick(&["true", SECRET]),
                ),
                annotated("karpenter.sh/do-not-disrupt", "true"),
                annotated("delay-deletion.cluster-autoscaler.kubernetes.io/backup", SECRET),
            ];
            let quirks = if position < count { self.some_of(9, quirks) } else { json!({}) };
            let usual = json!({
                "metadata": {"creationTimestamp": format!("2026-03-01T0{position}:00:00Z")},
                "spec": {"taints": taints},
            });
            self.add_node(format!("{name}-n{position}"), &name, merged(usual, quirks));
        }
    }

    fn add_node(&mut self, name: String, pool: &str, more: Value) {
        let zone = self.pick(&["a", "b"]);
        let labels = json!({"metadata": {"labels": {ZONE: zone, "note": SECRET}}});
        let node = node(&name, pool, merged(labels, more));
        let cores = node["status"]["allocatable"]["cpu"].as_u64().unwrap() as u32;
        let drivers = json!([{"name": "ebs.csi.aws.com", "allocatable": {"count": 2}}]);
        self.objects.push(node);
        self.objects.push(
            json!({"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}),
        );
        self.hosts.push(Host {
            name,
            pool: pool.into(),
            zone,
            free_millicores: cores * 1000 - 600,
        });
    }

    fn add_daemon(&mut self) {
        let spec = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
        let stays = annotated("cluster-autoscaler.kubernetes.io/enable-ds-eviction", "false");
        let spec = merged(spec, self.some_of(2, [stays]));
        // Without its DaemonSet, only an import gives a daemon to a group that has no node yet.
        let has_an_empty_group = self.groups.get(1).is_some_and(|own| own["label_value"] == "g0");
        let is_everywhere = has_an_empty_group || self.one_in(2);
        for host in self.hosts.iter().filter(|host| is_everywhere || host.pool == "g0") {
            self.objects.push(pod(
                &format!("agent-{}", host.name),
                &host.name,
                "DaemonSet",
                "500m",
                spec.clone(),
            ));
        }
        if has_an_empty_group || (is_everywhere && self.one_in(2)) {
            let template =
                json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "500m"}}}]}});
            let spec = json!({"template": merged(template, spec)});
            self.objects
                .push(json!({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec}));
        }
        if self.one_in(3) {
            let host = &self.hosts[0].name;
            self.objects.push(pod(&format!("proxy-{host}"), host, "Node", "100m", json!({})));
        }
    }

    fn pod_options(&mut self, name: &str, home: &Host) -> Value {
        let selector = json!({"matchLabels": {"app": name}});
        let in_zone =
            json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [home.zone]}]});
        let apart = |term| json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}});
        let scratch = json!({"volumeClaimTemplate": {"spec": {"storageClassName": "disk"}}});
        let volume = self.pick(&[
            json!({"name": "tmp", "emptyDir": {}}),
            json!({"name": "tmp", "emptyDir": {"medium": "Memory"}}),
            json!({"name": "logs", "hostPath": {"path": SECRET}}),
            json!({"name": "scratch", "ephemeral": scratch}),
        ]);
        let options = [
            annotated(
                "cluster-autoscaler.kubernetes.io/safe-to-evict",
                self.pick(&["true", "false", "on-completion"]),
            ),
            annotated("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "tmp"),
            annotated("cluster-autoscaler.kubernetes.io/daemonset-pod", "true"),
            annotated("karpenter.sh/do-not-disrupt", self.pick(&["true", "13h", SECRET])),
            json!({"spec": {"terminationGracePeriodSeconds": self.pick(&[0, 600])}}),
            json!({"spec": {"volumes": [volume]}}),
            json!({"spec": {"priorityClassName": "urgent"}}),
            json!({"spec": {"priority": -5, "preemptionPolicy": "Never"}}),
            json!({"spec": {"nodeSelector": {HOSTNAME: home.name}}}),
            json!({"spec": {"nodeSelector": {"disk": "ssd"}}}),
            json!({"spec": {"affinity": {"podAffinity": {}}}}),
            json!({"spec": {"affinity": required(json!([in_zone]))}}),
            json!({"spec": {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": in_zone}]}}}}),
            json!({"spec": {"topologySpreadConstraints": [{"topologyKey": ZONE, "maxSkew": 1, "labelSelector": selector}]}}),
            json!({"spec": {"schedulerName": SECRET}}),
            apart(json!({"topologyKey": HOSTNAME, "labelSelector": selector})),
            apart(
                json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "app0"}}, "namespaceSelector": {"matchLabels": {"tier": "front"}}}),
            ),
        ];
        let mut options = self.some_of(12, options);
        if !home.pool.is_empty() && !self.one_in(3) {
            let tolerations = json!([{"key": "own", "operator": "Exists"}]);
            options = merged(
                options,
                json!({"spec": {"nodeSelector": {"pool": home.pool}, "tolerations": tolerations}}),
            );
        }
        options
    }

    /// The pods of one owner, with its controller, budget and claims if it has any.
    fn add_application(&mut self, name: &str) {
        let owner = self.pick(&[
            "ReplicaSet",
            "ReplicaSet",
            "ReplicaSet",
            "StatefulSet",
            "Job",
            "Rollout",
            "",
        ]);
        let namespace = self.pick(&["default", "shop", "shop", "kube-system"]);
        let millicores = self.pick(&[100, 300, 500, 1500, 3000]);
        let home = self.pick(&self.hosts.clone());
        let mut container = json!({"image": SECRET, "env": [{"name": "KEY", "value": SECRET}], "resources": {"requests": {"cpu": format!("{millicores}m")}}});
        container = merged(
            container,
            self.some_of(
                12,
                [
                    json!({"ports": [{"hostPort": 80}]}),
                    json!({"resources": {"requests": {"example.com/fpga": 1}}}),
                ],
            ),
        );
        let mut template = merged(
            json!({"metadata": {"labels": {"app": name, "note": SECRET}}, "spec": {"containers": [container]}}),
            self.pod_options(name, &home),
        );
        if owner == "Job" {
            template =
                merged(template, annotated("ebbtide.io/duration", self.pick(&["90m", "4h"])));
        }
        let replicas = 1 + self.below(4);
        let has_claims = owner == "StatefulSet" && self.one_in(2);
        for number in 0..replicas {
            let pod_name = format!("{name}-{number}");
            let wanted = self.below(self.hosts.len());
            let fits = |host: &Host| host.pool == home.pool && host.free_millicores >= millicores;
            let found = (0..self.hosts.len())
                .map(|at| (at + wanted) % self.hosts.len())
                .find(|&at| fits(&self.hosts[at]));
            let host = found.filter(|_| !self.one_in(8)).map(|at| {
                self.hosts[at].free_millicores -= millicores;
                self.hosts[at].clone()
            });
            let since = self.pick(&["2026-03-01T05:00:00Z", "2026-03-01T11:30:00Z"]);
            let own = json!({
                "metadata": {"namespace": namespace, "creationTimestamp": since},
                "status": {"startTime": host.as_ref().map(|_| since)},
            });
            let mut own = merged(template.clone(), own);
            if has_claims {
                own["spec"]["volumes"] =
                    self.add_claim(namespace, &format!("data-{pod_name}"), host.as_ref());
            }
            self.objects.push(pod(
                &pod_name,
                &host.map(|host| host.name).unwrap_or_default(),
                owner,
                "0",
                own,
            ));
        }
        let metadata = json!({"name": name, "namespace": namespace});
        if ["ReplicaSet", "StatefulSet", "Job"].contains(&owner) && self.one_in(2) {
            let claims = has_claims.then(
                || json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "disk"}}]),
            );
            let spec = match owner {
                "Job" => {
                    json!({"parallelism": replicas, "completions": replicas + 1, "template": template})
                }
                _ => {
                    json!({"replicas": replicas, "template": template, "volumeClaimTemplates": claims})
                }
            };
            let kind = if owner == "ReplicaSet" { "Deployment" } else { owner };
            self.objects.push(json!({"kind": kind, "metadata": metadata, "spec": spec}));
        }
        if self.one_in(4) {
            let limit = self.pick(&[
                json!({"maxUnavailable": 0}),
                json!({"maxUnavailable": 1}),
                json!({"minAvailable": "60%"}),
            ]);
            let spec = merged(limit, json!({"selector": {"matchLabels": {"app": name}}}));
            self.objects
                .push(json!({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}));
        }
    }

    /// Returns the pod's `volumes`.
    fn add_claim(&mut self, namespace: &str, name: &str, host: Option<&Host>) -> Value {
        let spec = json!({"storageClassName": "disk", "volumeName": host.map(|_| name)});
        self.objects.push(json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": namespace}, "spec": spec}));
        if let Some(host) = host {
            let (key, value) = self.pick(&[(ZONE, host.zone), (HOSTNAME, &host.name)]);
            let term =
                json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
            let spec = json!({
                "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": format!("{SECRET}-{name}")},
                "claimRef": {"name": name, "namespace": namespace},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            });
            self.objects.push(
                json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}),
            );
        }
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}])
    }
}
