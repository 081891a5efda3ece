//! Any sequence of events, over few enough names that objects keep meeting.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{Object, ObjectKey, Pod, Volume, VolumeSource};
use ebbtide_engine::placement::{Change, Filters, Probe, Retry, Survey};
use ebbtide_engine::{Cluster, NodeView};
use proptest::prelude::*;

use crate::memory::seeded;
use crate::story::objects;

const EBS: &str = "ebs.csi.aws.com";
const PORTWORX: &str = "pxd.portworx.com";

/// The text with each `<a|b>` replaced by one of its choices.
fn any_of(pattern: &str) -> BoxedStrategy<String> {
    let Some((before, rest)) = pattern.split_once('<') else {
        return Just(pattern.to_owned()).boxed();
    };
    let ((choices, after), before) = (rest.split_once('>').unwrap(), before.to_owned());
    let choice = prop::sample::select(choices.split('|').map(str::to_owned).collect::<Vec<_>>());
    (choice, any_of(after))
        .prop_map(move |(choice, after)| format!("{before}{choice}{after}"))
        .boxed()
}

fn any_pod(name: &str, node: &str) -> BoxedStrategy<String> {
    let volume = "<|{persistentVolumeClaim: {claimName: c1}},|{persistentVolumeClaim: {claimName: c2}},|{persistentVolumeClaim: {claimName: c3}},\
                  |{name: v, ephemeral: {volumeClaimTemplate: {}}},|{awsElasticBlockStore: {volumeID: 'aws://z/vol-1'}},|>";
    let term = "requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: a}}}]";
    any_of(&format!(
        "{{kind: Pod, metadata: {{name: {name}, labels: {{app: <a|b>}}, <|||deletionTimestamp: now>}},
          spec: {{nodeName: '{node}', volumes: [{volume} {volume}],
            containers: [{{resources: {{requests: {{cpu: <1|2>}}}}, ports: [<||{{hostPort: 80}}>]}}],
            <||affinity: {{podAffinity: {{{term}}}}}|affinity: {{podAntiAffinity: {{{term}}}}}|topologySpreadConstraints:
              [{{topologyKey: zone, maxSkew: 1, labelSelector: {{matchLabels: {{app: a}}}}}}]>}},
          status: {{phase: <Running|Running|Running|Succeeded>}}}}"
    ))
}

/// An object, and whether it is removed rather than put.
fn any_event() -> impl Strategy<Value = (Object, bool)> {
    let yaml = prop_oneof![
        3 => any_of("{kind: Node, metadata: {name: <n1|n2|n3>, labels: {zone: <x|y>}}, status: {allocatable: {cpu: <3|6>}}}"),
        6 => any_pod("<p1|p2|p3|p4|p5>", "<|n1|n1|n2|n3>"),
        2 => any_of("{kind: CSINode, metadata: {name: <n1|n2|n3>,
              annotations: {storage.alpha.kubernetes.io/migrated-plugins: '<|kubernetes.io/portworx-volume>'}},
              spec: {drivers: [{name: <ebs.csi.aws.com|pxd.portworx.com>, allocatable: {count: <0|1|2>}}]}}"),
        4 => any_of("{kind: PersistentVolumeClaim, metadata: {name: <c1|c2|c3|p1-v>, ownerReferences: [{name: <p1|p1|p2>, controller: true}]},
              spec: {storageClassName: <s1|s2>, volumeName: '<||v1|v2>', accessModes: [<ReadWriteOnce|ReadWriteOncePod>]}}"),
        2 => any_of("{kind: PersistentVolume, metadata: {name: <v1|v2>}, spec: {<csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}\
              |csi: {driver: ebs.csi.aws.com, volumeHandle: vol-2}|awsElasticBlockStore: {volumeID: vol-1}|portworxVolume: {volumeID: x}|nfs: {}>}}"),
        2 => any_of("{kind: StorageClass, metadata: {name: <s1|s2>}, volumeBindingMode: WaitForFirstConsumer,
              provisioner: <ebs.csi.aws.com|kubernetes.io/aws-ebs|kubernetes.io/portworx-volume>}"),
        2 => any_of("{kind: VolumeAttachment, metadata: {name: <a1|a2>},
              spec: {nodeName: <n1|n2>, attacher: <ebs.csi.aws.com|pxd.portworx.com>, source: {persistentVolumeName: <v1|v2>}}}"),
    ];
    (yaml, prop::bool::weighted(0.2)).prop_map(|(yaml, gone)| (objects(&yaml).remove(0), gone))
}

fn apply(cluster: &mut Cluster, (object, gone): &(Object, bool)) -> Option<Object> {
    if *gone { cluster.remove(&object.key()) } else { cluster.put(object.clone()) }
}

/// A node's volumes by driver, from the objects alone.
fn recount(all: &BTreeMap<ObjectKey, Object>, node: &str) -> BTreeMap<String, u32> {
    let migrated = matches!(all.get(&ObjectKey::CsiNode(node.into())), Some(Object::CsiNode(csi)) if !csi.migrated_plugins.is_empty());
    let source = |name| {
        if let Some(Object::Volume(volume)) = all.get(&ObjectKey::Volume(name)) {
            Some(&volume.source)
        } else {
            None
        }
    };
    let of_pod = |pod: &Pod, volume: &Volume| -> Option<(String, String)> {
        let Some(key) = pod.claim_key(volume) else { return Some((EBS.into(), "vol-1".into())) };
        let Object::Claim(claim) = all.get(&ObjectKey::Claim(key))? else { return None };
        if matches!(volume, Volume::Ephemeral { .. }) && claim.owner.as_ref() != Some(&pod.uid) {
            return None;
        }
        match claim.volume.clone().and_then(source) {
            Some(VolumeSource::Csi(id)) => Some((EBS.into(), id.handle.to_string())),
            Some(VolumeSource::AwsEbs { id }) => Some((EBS.into(), id.to_string())),
            Some(VolumeSource::Portworx { id }) if migrated => {
                Some((PORTWORX.into(), id.to_string()))
            }
            Some(_) => None,
            None => match all.get(&ObjectKey::Class(claim.spec.class.clone()?))? {
                Object::Class(class) if class.provisioner.contains("ebs") => {
                    Some((EBS.into(), claim.key.to_string()))
                }
                _ => migrated.then(|| (PORTWORX.into(), claim.key.to_string())),
            },
        }
    };
    let mut volumes = BTreeSet::new();
    for object in all.values() {
        match object {
            Object::Pod(pod) if pod.host().is_some_and(|host| host == node) => {
                volumes.extend(
                    pod.shape.rules.volumes.iter().filter_map(|volume| of_pod(pod, volume)),
                );
            }
            Object::Attachment(attachment) if attachment.node == node => {
                if let Some(VolumeSource::Csi(id)) = attachment.volume.clone().and_then(source) {
                    volumes.insert((attachment.attacher.to_string(), id.handle.to_string()));
                }
            }
            _ => {}
        }
    }
    let mut counts = BTreeMap::new();
    volumes.into_iter().for_each(|(driver, _)| *counts.entry(driver).or_default() += 1);
    counts
}

fn kept(view: &NodeView) -> BTreeMap<String, u32> {
    view.drivers()
        .iter()
        .filter(|slots| slots.used > 0)
        .map(|slots| (slots.driver.to_string(), slots.used))
        .collect()
}

fn candidate() -> impl Strategy<Value = Pod> {
    any_pod("candidate", "").prop_map(|yaml| match objects(&yaml).remove(0) {
        Object::Pod(pod) => Pod::clone(&pod),
        other => panic!("{other:?}"),
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn kept_counts_equal_a_recount(events in prop::collection::vec(any_event(), 1..70), pod in candidate()) {
        let (mut cluster, mut all) = (Cluster::default(), BTreeMap::new());
        for event in &events {
            let old = if event.1 { all.remove(&event.0.key()) } else { all.insert(event.0.key(), event.0.clone()) };
            prop_assert_eq!(apply(&mut cluster, event), old);
            for (_, view) in cluster.nodes() {
                let name = &view.node().name;
                prop_assert_eq!(kept(view), recount(&all, name));
                let residents = cluster.pods().filter(|pod| pod.host() == Some(name));
                prop_assert_eq!(view.requested().cpu, residents.map(|pod| pod.shape.requests.cpu).sum::<i128>());
            }
            // Ports, disks, faults and peers show through verdicts.
            let mut rebuilt = Cluster::default();
            all.values().rev().for_each(|object| drop(rebuilt.put(object.clone())));
            prop_assert_eq!(Survey::new(&cluster, &pod), Survey::new(&rebuilt, &pod));
        }
    }

    #[test]
    fn no_change_that_helps_a_pod_goes_without_a_retry(events in prop::collection::vec(any_event(), 1..90), pod in candidate()) {
        let mut cluster = Cluster::default();
        for event in &events {
            let mut rejected_by = Filters::default();
            let verdicts: Vec<_> = cluster.nodes().map(|(_, view)| Probe::new(&cluster, &pod).check(view)).collect();
            verdicts.iter().filter_map(|verdict| verdict.err()).for_each(|filter| rejected_by.add(filter));
            let old = apply(&mut cluster, event);
            let change = Change { old: old.as_ref(), new: (!event.1).then_some(&event.0) };
            let probe = Probe::new(&cluster, &pod);
            for (_, view) in cluster.nodes().filter(|(_, view)| verdicts.iter().all(Result::is_err) && probe.fits(view)) {
                let retry = change.retry(&cluster, &pod, rejected_by);
                prop_assert!([Retry::Everywhere, Retry::OnNode(&view.node().name)].contains(&retry), "{change:?}: {verdicts:?}");
            }
        }
    }
}
