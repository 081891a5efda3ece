//! Generates a seed's jobs, services and daemon, with rules that make pods hard to schedule or
//! evict.

use ebbtide_engine::model::{HOSTNAME_LABEL, SCALE_DOWN_TAINT, ZONE_LABEL};
use serde_json::{Value, json};

use super::LENGTH;
use super::groups::{DEDICATED, DEVICE, DRIVER, Group};
use super::rng::Rng;

/// The image whose pods take many minutes to stop.
pub(super) const SLOW_TO_STOP: &str = "slow-to-stop";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Jobs that arrive in bursts, so that the group scales up and down.
pub(super) fn jobs(rng: &mut Rng, group: &Group, has_driver: bool) -> Value {
    let bursts = (0..rng.within(1..=3)).map(|_| json!({"at": rng.seconds(0..=LENGTH - 300), "jobs": rng.within(2..=12), "over": rng.seconds(0..=120)}));
    let bursts = Vec::from_iter(bursts);
    let mut generate = json!({"bursts": bursts, "duration": {"uniform": ["20s", rng.seconds(60..=1200)]}, "cpu": {"choice": ["500m", 1, 3]}, "memory": "1Gi"});
    rng.add_some(&mut generate, 6, json!({"pods": {"choice": [1, 2, 3]}}));
    let mut template = json!({"metadata": {}, "spec": placement(rng, group, 16)});
    rng.add_some(&mut template["metadata"], 3, json!({"annotations": {SAFE_TO_EVICT: "false"}}));
    if has_driver {
        let volumes = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "disk"}}}}]);
        rng.add_some(&mut template["spec"], 2, json!({"volumes": volumes}));
    }
    json!({"name": format!("{}-job", group.name), "template": template, "generate": generate})
}

/// The group's workloads other than jobs, including unschedulable ones.
pub(super) fn services(rng: &mut Rng, group: &Group, has_driver: bool) -> Vec<Value> {
    let mut objects = Vec::new();
    if !rng.one_in(3) {
        objects.extend(web_service(rng, group, has_driver));
    }
    if rng.one_in(4) {
        objects.push(drain_blocker(rng, group));
    }
    if !group.zones.is_empty() && rng.one_in(3) {
        objects.extend(zonal_service(rng, group));
    }
    if rng.one_in(10) {
        objects.push(unschedulable_service(rng, group));
    }
    objects
}

pub(super) fn is_slow_to_stop(object: &Value) -> bool {
    object["spec"]["template"]["spec"]["containers"][0]["image"] == SLOW_TO_STOP
}

fn toleration_of(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

/// The part of a pod's spec that picks its nodes. One in `rarity` tolerates some of Ebbtide's taints.
fn placement(rng: &mut Rng, group: &Group, rarity: u32) -> Value {
    let mut spec = json!({"nodeSelector": {"pool": group.label}});
    // Every machine has this label, and no template mentions it.
    rng.add_some(&mut spec["nodeSelector"], 4, json!({"kubernetes.io/arch": "amd64"}));
    let mut tolerations = Vec::from_iter(group.is_dedicated.then(|| toleration_of(DEDICATED)));
    if rng.one_in(rarity) {
        let of_all = json!({"operator": "Exists"});
        let of_effect = json!({"operator": "Exists", "effect": "NoSchedule"});
        tolerations.push(rng.pick(&[of_all, of_effect, toleration_of(SCALE_DOWN_TAINT)]));
    }
    if !tolerations.is_empty() {
        spec["tolerations"] = tolerations.into();
    }
    spec
}

/// A Deployment with one replica, whose `app` label is the Deployment's name.
fn deployment(rng: &mut Rng, group: &Group, role: &str, cpu: &str) -> Value {
    let name = format!("{}-{role}", group.name);
    let mut spec = placement(rng, group, 6);
    spec["containers"] =
        json!([{"name": "main", "image": "web", "resources": {"requests": {"cpu": cpu}}}]);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": 1, "template": template}})
}

/// A service that usually has a PodDisruptionBudget, which may allow no disruption.
fn web_service(rng: &mut Rng, group: &Group, has_driver: bool) -> Vec<Value> {
    let mut service = deployment(rng, group, "web", "500m");
    let name = service["metadata"]["name"].clone();
    let selector = json!({"matchLabels": {"app": name}});
    service["spec"]["replicas"] = rng.within(1..=4).into();
    if has_driver && rng.one_in(2) {
        service["kind"] = "StatefulSet".into();
        service["spec"]["volumeClaimTemplates"] =
            json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "disk"}}]);
    }

    let pod = &mut service["spec"]["template"]["spec"];
    let by_zone = !group.zones.is_empty() && rng.one_in(2);
    let key = if by_zone { ZONE_LABEL } else { HOSTNAME_LABEL };
    match rng.within(1..=6) {
        1 => {
            let terms = json!([{"topologyKey": key, "labelSelector": selector}]);
            pod["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        }
        2 | 3 => {
            let mut spread = json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
            rng.add_some(&mut spread, 2, json!({"nodeTaintsPolicy": "Honor"}));
            pod["topologySpreadConstraints"] = json!([spread]);
        }
        _ => {}
    }
    if rng.one_in(6) {
        pod["terminationGracePeriodSeconds"] = rng.pick(&[200, 900, 3600]).into();
        pod["containers"][0]["image"] = SLOW_TO_STOP.into();
    }
    if group.has_device && rng.one_in(2) {
        pod["containers"][0]["resources"]["requests"][DEVICE] = 1.into();
    }

    if rng.one_in(4) {
        return vec![service];
    }
    let spec = json!({"selector": selector, "maxUnavailable": rng.pick(&[0, 1, 1])});
    vec![service, json!({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})]
}

/// A pod that no voluntary drain may evict. A large one leaves others little capacity on its node.
fn drain_blocker(rng: &mut Rng, group: &Group) -> Value {
    let cpu = rng.pick(&["200m", "3500m"]);
    let mut service = deployment(rng, group, "cache", cpu);
    let name = service["metadata"]["name"].clone();
    let pod = &mut service["spec"]["template"];
    match rng.within(1..=4) {
        1 => pod["metadata"]["annotations"] = json!({SAFE_TO_EVICT: "false"}),
        2 => pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"}),
        3 => pod["spec"]["volumes"] = json!([{"name": "cache", "emptyDir": {}}]),
        _ => return json!({"kind": "Pod", "metadata": {"name": name}, "spec": pod["spec"]}),
    }
    service
}

/// A pod whose volume is already in one of the group's zones. The cloud may launch in the others.
fn zonal_service(rng: &mut Rng, group: &Group) -> [Value; 3] {
    let mut service = deployment(rng, group, "db", "500m");
    let name = service["metadata"]["name"].clone();
    service["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    let in_zone = json!({"key": ZONE_LABEL, "operator": "In", "values": [rng.pick(group.zones)]});
    let volume = json!({
        "accessModes": ["ReadWriteOnce"], "csi": {"driver": DRIVER, "volumeHandle": name},
        "claimRef": {"namespace": "default", "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
    });
    let claim = json!({"volumeName": name, "accessModes": ["ReadWriteOnce"]});
    [
        json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume, "status": {"phase": "Bound"}}),
        json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": claim}),
        service,
    ]
}

/// A pod that no new node could run.
fn unschedulable_service(rng: &mut Rng, group: &Group) -> Value {
    let mut service = deployment(rng, group, "stuck", "3");
    let pod = &mut service["spec"]["template"]["spec"];
    match rng.within(1..=4) {
        1 => pod["containers"][0]["resources"]["requests"]["cpu"] = 500.into(),
        2 => pod["containers"][0]["resources"]["requests"]["example.com/missing"] = 1.into(),
        3 => pod["nodeSelector"]["example.com/missing"] = "true".into(),
        _ => pod["schedulingGates"] = json!([{"name": "example.com/quota"}]),
    }
    service
}

pub(super) fn daemon(rng: &mut Rng, has_driver: bool) -> Value {
    let container =
        json!({"name": "main", "image": "v1", "resources": {"requests": {"cpu": "100m"}}});
    let mut pod = json!({"priorityClassName": "system-node-critical", "containers": [container]});
    pod["tolerations"] = json!([toleration_of(DEDICATED)]);
    rng.add_some(&mut pod, 2, json!({"tolerations": [{"operator": "Exists"}]}));
    let canary = json!({"replicas": rng.within(1..=2), "duration": rng.seconds(120..=360), "noRestartsDuration": "1m", "autoFail": {"canaryTimeout": "20m"}});
    let rolling = json!({"maxUnavailable": rng.within(1..=2), "slowStartAdditiveIncrease": 3});
    let spec = json!({"strategy": {"canary": canary, "rollingUpdate": rolling}, "template": {"spec": pod}});
    let mut daemon =
        json!({"kind": "ExtendedDaemonSet", "metadata": {"name": "agent"}, "spec": spec});
    if has_driver {
        rng.add_some(
            &mut daemon["metadata"],
            2,
            json!({"annotations": {"ebbtide.io/csi-driver": DRIVER}}),
        );
    }
    daemon
}
