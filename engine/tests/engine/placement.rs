//! What the recorded verdicts leave out: later releases, imagined nodes, trials and retries.

use ebbtide_engine::model::{NodeTemplate, Object, ObjectKey, Pod};
use ebbtide_engine::placement::{
    Change, Copies, Filter, Filters, Immovable, Probe, Retry, Signature, Survey, Trial,
};
use ebbtide_engine::{Cluster, NodeView};

use crate::story::*;

pub(crate) const CLASS: &str = "{kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer}";

pub(crate) fn csi_node(name: &str, limit: u32) -> String {
    format!(
        "{{kind: CSINode, metadata: {{name: {name}}}, spec: {{drivers: [{{name: ebs.csi.aws.com, allocatable: {{count: {limit}}}}}]}}}}"
    )
}

pub(crate) fn claim(name: &str) -> String {
    format!(
        "{{kind: PersistentVolumeClaim, metadata: {{name: {name}}}, spec: {{storageClassName: gp3}}}}"
    )
}

pub(crate) fn uses(claims: &[&str]) -> String {
    let volumes: Vec<_> = claims
        .iter()
        .map(|name| format!("{{persistentVolumeClaim: {{claimName: {name}}}}}"))
        .collect();
    format!("volumes: [{}]", volumes.join(", "))
}

fn zoned(name: &str, zone: &str) -> String {
    format!(
        "{{kind: Node, metadata: {{name: {name}, labels: {{zone: {zone}, host: {name}}}}}, status: {{allocatable: {{cpu: 4, memory: 4Gi}}}}}}"
    )
}

fn web(name: &str, spec: &str) -> String {
    format!(
        "{{kind: Pod, metadata: {{name: {name}, labels: {{app: web, own: {name}}}}}, spec: {{{spec}}}}}"
    )
}

const SPREAD: &str = "topologySpreadConstraints: [{topologyKey: zone, maxSkew: 1, labelSelector: {matchLabels: {app: web}}}]";
const ONE_A_HOST: &str =
    "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
    [{topologyKey: host, labelSelector: {matchLabels: {app: web}}}]}}";

fn object(yaml: &str) -> Object {
    objects(yaml).remove(0)
}

fn cluster(all: &[&str]) -> Cluster {
    let mut cluster = Cluster::default();
    all.iter().for_each(|yaml| drop(cluster.put(object(yaml))));
    cluster
}

fn get(cluster: &Cluster, name: &str) -> Pod {
    Pod::clone(cluster.pod(&format!("default/{name}").as_str().into()).unwrap())
}

fn template(volume_limit: u32) -> NodeTemplate {
    let mut cluster = cluster(&[&zoned("t", "x"), &csi_node("t", volume_limit)]);
    cluster.put(Object::Pod(daemon("agent", "cpu: 1", "t").into()));
    cluster.node("t").unwrap().template(&cluster)
}

#[test]
fn a_driver_that_asks_for_it_must_be_installed() {
    let driver = |required| {
        format!(
            "{{kind: CSIDriver, metadata: {{name: ebs.csi.aws.com}}, spec: {{preventPodSchedulingIfMissing: {required}}}}}"
        )
    };
    let summary = |required| {
        let nodes = [
            zoned("has-it", "x"),
            csi_node("has-it", 9),
            zoned("no-csi-node", "x"),
            zoned("no-driver", "x"),
        ];
        let rest = [
            "{kind: CSINode, metadata: {name: no-driver}}",
            CLASS,
            &claim("c"),
            &web("p", &uses(&["c"])),
            &driver(required),
        ];
        let cluster = cluster(&[&nodes.each_ref().map(String::as_str)[..], &rest].concat());
        Survey::new(&cluster, &get(&cluster, "p")).summary
    };
    assert_eq!(
        summary(true),
        "1/3 nodes are available: 2 ebs.csi.aws.com CSI driver is not installed on the node."
    );
    assert_eq!(summary(false), "3/3 nodes are available.");
}

#[test]
fn a_template_carries_its_volume_limit_and_daemons() {
    let cluster = cluster(&[
        CLASS,
        &claim("c"),
        &claim("d"),
        &web("two", &uses(&["c", "d"])),
        &web("big", &container("cpu: 4")),
    ]);
    let check = |name, limit| {
        Probe::new(&cluster, &get(&cluster, name))
            .check(&NodeView::fresh(&cluster, &template(limit)))
    };
    assert_eq!(check("two", 2), Ok(()));
    assert_eq!(check("two", 1), Err(Filter::NodeVolumeLimits));
    assert_eq!(check("big", 2), Err(Filter::NodeResourcesFit));
}

#[test]
fn a_trial_fills_a_new_node_and_leaves_no_trace() {
    let mut cluster = cluster(&[
        CLASS,
        &claim("c"),
        &claim("d"),
        &web("p", &uses(&["c"])),
        &web("q", &uses(&["d"])),
    ]);
    let (before, p, q): (Vec<Object>, _, _) =
        (cluster.objects().collect(), get(&cluster, "p"), get(&cluster, "q"));
    let mut trial = Trial::new(&mut cluster);
    let node = trial.add_node(&template(1));
    let empty = trial.mark();
    assert_eq!(
        (trial.place(&p, &node), trial.place(&q, &node)),
        (Ok(()), Err(Filter::NodeVolumeLimits))
    );
    trial.undo_to(empty);
    assert_eq!(trial.place(&q, &node), Ok(()));
    drop(trial);
    assert_eq!(cluster.objects().collect::<Vec<_>>(), before);
}

#[test]
fn a_trials_node_never_takes_the_place_of_a_real_one() {
    let name = Trial::new(&mut Cluster::default()).add_node(&template(1));
    let mut cluster = cluster(&[&zoned(&name, "x")]);
    assert_ne!(Trial::new(&mut cluster).add_node(&template(1)), name);
    assert!(cluster.node(&name).is_some());
}

#[test]
fn a_pod_that_is_not_modelled_is_never_movable() {
    let pods = [
        web("plain", "nodeName: a"),
        web("dra", "nodeName: a, resourceClaims: [{name: gpu}]"),
        web("stuck", "nodeName: a, nodeSelector: {zone: x}"),
    ];
    let mut cluster = cluster(&[&zoned("a", "x"), &zoned("b", "y"), &pods[0], &pods[1], &pods[2]]);
    let mut trial = Trial::new(&mut cluster);
    let mut relocate = |uid: &str| trial.relocate(&uid.into(), |_| true);
    assert_eq!(relocate("default/plain"), Ok("b".into()));
    assert_eq!(relocate("default/dra"), Err(Immovable::NotModelled("resourceClaims".into())));
    assert_eq!(relocate("default/stuck"), Err(Immovable::FitsNoOtherNode));
    assert_eq!(trial.cluster().node("a").unwrap().pods(), 2);
}

#[test]
fn copies_obey_each_other() {
    let count = |spec: &str| {
        let mut cluster = cluster(&[
            &zoned("a", "x"),
            &zoned("b", "x"),
            &zoned("c", "y"),
            &web("p", &format!("{spec}, {}", container("cpu: 1"))),
        ]);
        let pod = get(&cluster, "p");
        let copies = Copies::count(&mut cluster, &pod, 10);
        (copies.count, copies.at_least)
    };
    assert_eq!(
        [count("priority: 0"), count(SPREAD), count(ONE_A_HOST)],
        [(10, true), (9, false), (3, false)]
    );
}

#[test]
fn pods_share_a_signature_unless_a_volume_or_a_label_that_matters_differs() {
    let scratch =
        "volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: gp3}}}}]";
    let made_for = |pod: &str, more: &str| {
        format!(
            "{{kind: PersistentVolumeClaim, metadata: {{name: {pod}-v, ownerReferences: [{{name: {pod}, controller: true}}]}}, spec: {{storageClassName: gp3, {more}}}}}"
        )
    };
    let cluster = cluster(&[
        &web("p", &format!("{SPREAD}, volumes: [{{configMap: {{name: one}}}}]")),
        &web("q", &format!("{SPREAD}, volumes: [{{secret: {{secretName: other}}}}]")),
        &web("other-app", SPREAD).replacen("app: web", "app: db", 1),
        &web("with-c", &uses(&["c"])),
        &web("with-d", &uses(&["d"])),
        &web("e", scratch),
        &made_for("e", ""),
        &web("f", scratch),
        &made_for("f", ""),
        &web("bound", scratch),
        &made_for("bound", "volumeName: pv"),
    ]);
    let same = |a, b| {
        Signature::of(&cluster, &get(&cluster, a)) == Signature::of(&cluster, &get(&cluster, b))
    };
    assert!(same("p", "q") && same("e", "f"));
    assert!(!same("p", "other-app") && !same("with-c", "with-d") && !same("e", "bound"));
}

#[test]
fn a_pod_over_the_volume_limit_is_retried_only_on_cause() {
    let cluster = cluster(&[&zoned("a", "x"), CLASS, &claim("own"), &web("p", &uses(&["own"]))]);
    let (mut rejected_by, node) = (Filters::default(), "a".into());
    rejected_by.add(Filter::NodeVolumeLimits);
    let attachment = "{kind: VolumeAttachment, metadata: {name: va}, spec: {nodeName: a, attacher: ebs.csi.aws.com}}".to_owned();
    let resident = web("r", &format!("nodeName: a, {}", uses(&["other"])));
    let none = String::new;
    for (old, new, expected) in [
        (none(), csi_node("a", 1), Retry::OnNode(&node)),
        (csi_node("a", 1), csi_node("a", 2), Retry::OnNode(&node)),
        (csi_node("a", 2), csi_node("a", 1), Retry::Nowhere),
        (resident.clone(), none(), Retry::OnNode(&node)),
        (none(), resident, Retry::Nowhere),
        (web("no-volumes", "nodeName: a"), none(), Retry::Nowhere),
        (web("unbound", &uses(&["other"])), none(), Retry::Nowhere),
        (none(), claim("own"), Retry::Everywhere),
        (none(), claim("other"), Retry::Nowhere),
        (attachment.clone(), none(), Retry::OnNode(&node)),
        (none(), attachment, Retry::Nowhere),
    ] {
        let [before, after] = [&old, &new].map(|yaml| objects(yaml).pop());
        let change = Change { old: before.as_ref(), new: after.as_ref() };
        assert_eq!(
            change.retry(&cluster, &get(&cluster, "p"), rejected_by),
            expected,
            "{old} to {new}"
        );
    }
}

#[test]
fn a_resident_of_a_node_that_is_gone_repels_nobody() {
    let mut cluster = cluster(&[
        &zoned("a", "x"),
        &zoned("b", "x"),
        &web("r", "nodeName: a"),
        &web("p", &ONE_A_HOST.replace("host", "zone")),
    ]);
    assert!(Survey::new(&cluster, &get(&cluster, "p")).fits.is_empty());
    cluster.remove(&ObjectKey::Node("a".into()));
    assert_eq!(Survey::new(&cluster, &get(&cluster, "p")).fits, ["b"]);
}
