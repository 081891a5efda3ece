//! A seed's jobs, services and daemon, with the rules that make pods hard to place or to move.

use ebbtide_engine::model::{HOSTNAME_LABEL, SCALE_DOWN_TAINT, ZONE_LABEL};
use serde_json::{Value, json};

use super::dice::Dice;
use super::draw::LENGTH;
use super::groups::{DEDICATED, DEVICE, DRIVER, Group};

/// The image whose pods take many minutes to stop.
pub(super) const SLOW_TO_STOP: &str = "slow-to-stop";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// In bursts, so that the pool grows and shrinks.
pub(super) fn jobs(dice: &mut Dice, group: &Group, has_driver: bool) -> Value {
    let bursts = (0..dice.within(1..=3)).map(|_| json!({"at": dice.seconds(0..=LENGTH - 300), "jobs": dice.within(2..=12), "over": dice.seconds(0..=120)}));
    let bursts = Vec::from_iter(bursts);
    let mut generate = json!({"bursts": bursts, "duration": {"uniform": ["20s", dice.seconds(60..=1200)]}, "cpu": {"choice": ["500m", 1, 3]}, "memory": "1Gi"});
    dice.add_some(&mut generate, 6, json!({"pods": {"choice": [1, 2, 3]}}));
    let mut template = json!({"metadata": {}, "spec": placement(dice, group, 16)});
    dice.add_some(&mut template["metadata"], 3, json!({"annotations": {SAFE_TO_EVICT: "false"}}));
    if has_driver {
        let volumes = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "disk"}}}}]);
        dice.add_some(&mut template["spec"], 2, json!({"volumes": volumes}));
    }
    json!({"name": format!("{}-job", group.name), "template": template, "generate": generate})
}

/// All else that runs in the group, or would like to.
pub(super) fn services(dice: &mut Dice, group: &Group, has_driver: bool) -> Vec<Value> {
    let mut objects = Vec::new();
    if !dice.one_in(3) {
        objects.extend(web_service(dice, group, has_driver));
    }
    if dice.one_in(4) {
        objects.push(drain_blocker(dice, group));
    }
    if !group.zones.is_empty() && dice.one_in(3) {
        objects.extend(zonal_service(dice, group));
    }
    if dice.one_in(10) {
        objects.push(unschedulable_service(dice, group));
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
fn placement(dice: &mut Dice, group: &Group, rarity: u32) -> Value {
    let mut spec = json!({"nodeSelector": {"pool": group.label}});
    // Every machine has this label, and no template mentions it.
    dice.add_some(&mut spec["nodeSelector"], 4, json!({"kubernetes.io/arch": "amd64"}));
    let mut tolerations = Vec::from_iter(group.is_dedicated.then(|| toleration_of(DEDICATED)));
    if dice.one_in(rarity) {
        let of_all = json!({"operator": "Exists"});
        let of_effect = json!({"operator": "Exists", "effect": "NoSchedule"});
        tolerations.push(dice.pick(&[of_all, of_effect, toleration_of(SCALE_DOWN_TAINT)]));
    }
    if !tolerations.is_empty() {
        spec["tolerations"] = tolerations.into();
    }
    spec
}

/// One replica, whose pod has the label `app` with the Deployment's name.
fn deployment(dice: &mut Dice, group: &Group, role: &str, cpu: &str) -> Value {
    let name = format!("{}-{role}", group.name);
    let mut spec = placement(dice, group, 6);
    spec["containers"] =
        json!([{"name": "main", "image": "web", "resources": {"requests": {"cpu": cpu}}}]);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": 1, "template": template}})
}

/// Most have a disruption budget, which may allow nothing.
fn web_service(dice: &mut Dice, group: &Group, has_driver: bool) -> Vec<Value> {
    let mut service = deployment(dice, group, "web", "500m");
    let name = service["metadata"]["name"].clone();
    let selector = json!({"matchLabels": {"app": name}});
    service["spec"]["replicas"] = dice.within(1..=4).into();
    if has_driver && dice.one_in(2) {
        service["kind"] = "StatefulSet".into();
        service["spec"]["volumeClaimTemplates"] =
            json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "disk"}}]);
    }

    let pod = &mut service["spec"]["template"]["spec"];
    let by_zone = !group.zones.is_empty() && dice.one_in(2);
    let key = if by_zone { ZONE_LABEL } else { HOSTNAME_LABEL };
    match dice.within(1..=6) {
        1 => {
            let terms = json!([{"topologyKey": key, "labelSelector": selector}]);
            pod["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        }
        2 | 3 => {
            let mut spread = json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
            dice.add_some(&mut spread, 2, json!({"nodeTaintsPolicy": "Honor"}));
            pod["topologySpreadConstraints"] = json!([spread]);
        }
        _ => {}
    }
    if dice.one_in(6) {
        pod["terminationGracePeriodSeconds"] = dice.pick(&[200, 900, 3600]).into();
        pod["containers"][0]["image"] = SLOW_TO_STOP.into();
    }
    if group.has_device && dice.one_in(2) {
        pod["containers"][0]["resources"]["requests"][DEVICE] = 1.into();
    }

    if dice.one_in(4) {
        return vec![service];
    }
    let spec = json!({"selector": selector, "maxUnavailable": dice.pick(&[0, 1, 1])});
    vec![service, json!({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})]
}

/// A pod that no voluntary drain may evict. A large one leaves others little capacity on its node.
fn drain_blocker(dice: &mut Dice, group: &Group) -> Value {
    let cpu = dice.pick(&["200m", "3500m"]);
    let mut service = deployment(dice, group, "cache", cpu);
    let name = service["metadata"]["name"].clone();
    let pod = &mut service["spec"]["template"];
    match dice.within(1..=4) {
        1 => pod["metadata"]["annotations"] = json!({SAFE_TO_EVICT: "false"}),
        2 => pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"}),
        3 => pod["spec"]["volumes"] = json!([{"name": "cache", "emptyDir": {}}]),
        _ => return json!({"kind": "Pod", "metadata": {"name": name}, "spec": pod["spec"]}),
    }
    service
}

/// A pod whose volume is in one of the group's zones already. The cloud may launch in the others.
fn zonal_service(dice: &mut Dice, group: &Group) -> [Value; 3] {
    let mut service = deployment(dice, group, "db", "500m");
    let name = service["metadata"]["name"].clone();
    service["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    let in_zone = json!({"key": ZONE_LABEL, "operator": "In", "values": [dice.pick(group.zones)]});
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

/// A pod that no launch helps.
fn unschedulable_service(dice: &mut Dice, group: &Group) -> Value {
    let mut service = deployment(dice, group, "stuck", "3");
    let pod = &mut service["spec"]["template"]["spec"];
    match dice.within(1..=4) {
        1 => pod["containers"][0]["resources"]["requests"]["cpu"] = 500.into(),
        2 => pod["containers"][0]["resources"]["requests"]["example.com/missing"] = 1.into(),
        3 => pod["nodeSelector"]["example.com/missing"] = "true".into(),
        _ => pod["schedulingGates"] = json!([{"name": "example.com/quota"}]),
    }
    service
}

pub(super) fn daemon(dice: &mut Dice, has_driver: bool) -> Value {
    let container =
        json!({"name": "main", "image": "v1", "resources": {"requests": {"cpu": "100m"}}});
    let mut pod = json!({"priorityClassName": "system-node-critical", "containers": [container]});
    pod["tolerations"] = json!([toleration_of(DEDICATED)]);
    dice.add_some(&mut pod, 2, json!({"tolerations": [{"operator": "Exists"}]}));
    let canary = json!({"replicas": dice.within(1..=2), "duration": dice.seconds(120..=360), "noRestartsDuration": "1m", "autoFail": {"canaryTimeout": "20m"}});
    let rolling = json!({"maxUnavailable": dice.within(1..=2), "slowStartAdditiveIncrease": 3});
    let spec = json!({"strategy": {"canary": canary, "rollingUpdate": rolling}, "template": {"spec": pod}});
    let mut daemon =
        json!({"kind": "ExtendedDaemonSet", "metadata": {"name": "agent"}, "spec": spec});
    if has_driver {
        dice.add_some(
            &mut daemon["metadata"],
            2,
            json!({"annotations": {"ebbtide.io/csi-driver": DRIVER}}),
        );
    }
    daemon
}
