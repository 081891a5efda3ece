//! A pod's scheduling needs as a pod template.

use std::collections::BTreeSet;

use ebbtide_engine::Span;
use ebbtide_engine::model::{
    Amount, HOSTNAME_LABEL, Labels, Name, NodeRules, Pod, PodTerm, Resources, SafeToEvict,
    Selector, StorageClass, Taint, Toleration, Volume,
};
use ebbtide_input::Value;

use super::{Writer, list, map, text};
use crate::evidence::{Evidence, GPU, is_pinned};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone, Copy)]
pub(super) struct Manner {
    /// Its size is in the trace.
    pub is_job: bool,
    pub keeps_peers: bool,
}

/// Exact, and as short as that allows.
pub(super) fn amount(resource: &str, amount: Amount) -> String {
    let is_bytes = resource == "memory"
        || resource == "ephemeral-storage"
        || resource.starts_with("hugepages-");
    let unit = [(30, "Gi"), (20, "Mi"), (10, "Ki")]
        .into_iter()
        .find(|(shift, _)| amount > 0 && amount % (1 << shift) == 0);
    match unit {
        _ if resource == "cpu" && amount % 1000 == 0 => (amount / 1000).to_string(),
        _ if resource == "cpu" => format!("{amount}m"),
        Some((shift, unit)) if is_bytes => format!("{}{unit}", amount >> shift),
        _ => amount.to_string(),
    }
}

pub(super) fn amounts(resources: &Resources) -> impl Iterator<Item = (&str, Value)> {
    resources.iter().map(|(name, own)| {
        let text = amount(name, own);
        (name, text.parse::<i64>().map_or_else(|_| text.into(), Value::from))
    })
}

pub(super) fn labels<'a>(pairs: impl Iterator<Item = (&'a Name, &'a Name)>) -> Value {
    map(pairs.map(|(key, value)| (&**key, text(value))))
}

pub(super) fn taint(taint: &Taint) -> Value {
    let value = Some(&*taint.value).filter(|value| !value.is_empty());
    map([
        ("key", text(&taint.key)),
        ("value", value.into()),
        ("effect", format!("{:?}", taint.effect).into()),
    ])
}

fn toleration(toleration: &Toleration) -> Value {
    map([
        ("key", toleration.key.as_deref().into()),
        ("operator", toleration.value.is_none().then_some("Exists").into()),
        ("value", toleration.value.as_deref().into()),
        ("effect", toleration.effect.map(|effect| format!("{effect:?}")).into()),
        ("tolerationSeconds", toleration.stay_for.map(|span| span.millis() / 1000).into()),
    ])
}

fn expressions(selector: &Selector) -> Value {
    let each = selector.0.iter().map(|own| {
        map([
            ("key", text(&own.key)),
            ("operator", format!("{:?}", own.operator).into()),
            ("values", list(own.values.iter().map(text))),
        ])
    });
    Value::map([("matchExpressions", list(each))])
}

fn pod_terms(terms: &[PodTerm]) -> Value {
    let each = terms.iter().map(|term| {
        map([
            ("topologyKey", text(&term.topology_key)),
            ("labelSelector", term.selector.as_ref().map(expressions).into()),
            ("namespaces", list(term.namespaces.iter().map(text))),
            ("namespaceSelector", term.namespace_selector.as_ref().map(expressions).into()),
        ])
    });
    map([(REQUIRED, list(each))])
}

impl Writer<'_> {
    /// With `pools`, the pod is tied to those.
    pub(super) fn template(
        &mut self,
        pod: &Pod,
        pools: Option<&BTreeSet<usize>>,
        manner: Manner,
    ) -> Value {
        let (rules, remarks) = (&pod.shape.rules, &mut self.evidence.remarks);
        rules
            .unmodelled
            .iter()
            .for_each(|what| remarks.leave_out(format_args!("kinds of pod with {what}"), 1));
        remarks.leave_out(
            "kinds of pod with preferences among nodes",
            usize::from(!rules.nodes.preferred.is_empty()),
        );
        remarks.leave_out(
            "kinds of pod with rules about other pods",
            usize::from(!manner.keeps_peers && rules.reads_other_pods()),
        );
        let (spread, affinity, anti_affinity) = match manner.keeps_peers {
            true => (&rules.spread[..], &rules.affinity[..], &rules.anti_affinity[..]),
            false => Default::default(),
        };
        let terms =
            affinity.iter().chain(anti_affinity).map(|term| (&term.topology_key, &term.selector));
        let peers = Vec::from_iter(
            terms.chain(spread.iter().map(|own| (&own.topology_key, &own.selector))),
        );
        self.wanted_labels.extend(peers.iter().map(|(key, _)| (*key).clone()));
        let is_selected = |key: &Name| {
            peers
                .iter()
                .flat_map(|(_, selector)| selector.iter().flat_map(|own| &own.0))
                .any(|own| own.key == *key)
        };
        let is_protected = rules.eviction.safe_to_evict == Some(SafeToEvict::No);
        let metadata = map([
            (
                "namespace",
                (manner.is_job && !peers.is_empty()).then(|| text(&pod.namespace)).into(),
            ),
            (
                "labels",
                labels(
                    pod.labels
                        .iter()
                        .filter(|(key, _)| is_selected(key) || **key == "ebbtide.io/gang"),
                ),
            ),
            (
                "annotations",
                map([(
                    "cluster-autoscaler.kubernetes.io/safe-to-evict",
                    is_protected.then_some("false").into(),
                )]),
            ),
        ]);
        let requests = map(amounts(&pod.shape.requests)
            .filter(|(name, _)| !manner.is_job || !["cpu", "memory", GPU].contains(name)));
        let ports = list(rules.ports.iter().map(|port| {
            map([
                ("hostPort", u32::from(port.port).into()),
                ("protocol", text(&port.protocol)),
                ("hostIP", port.address.as_deref().into()),
            ])
        }));
        let needs_one = !manner.is_job || requests != Value::Null || ports != Value::Null;
        let resources = map([("requests", requests)]);
        let container = map([("name", "main".into()), ("resources", resources), ("ports", ports)]);
        let spread = spread.iter().map(|own| {
            map([
                ("topologyKey", text(&own.topology_key)),
                ("maxSkew", own.max_skew.into()),
                ("minDomains", (own.min_domains > 1).then_some(own.min_domains).into()),
                ("whenUnsatisfiable", "DoNotSchedule".into()),
                ("labelSelector", own.selector.as_ref().map(expressions).into()),
                ("nodeAffinityPolicy", own.ignores_node_affinity.then_some("Ignore").into()),
                ("nodeTaintsPolicy", own.honours_taints.then_some("Honor").into()),
            ])
        });
        let [selector, required, tolerations] = match pools {
            Some(pools) if is_pinned(pod) => {
                let [selector, _, tolerations] = self.node_rules(&rules.nodes);
                [selector, self.terms_for(pools), tolerations]
            }
            Some(pools) => self.ties_to(pools),
            None => self.node_rules(&rules.nodes),
        };
        let node_affinity = map([(REQUIRED, map([("nodeSelectorTerms", required)]))]);
        let grace = Some(rules.eviction.grace)
            .filter(|&grace| grace != Span::from_secs(30) && pools.is_none());
        let spec = map([
            ("nodeSelector", selector),
            ("tolerations", tolerations),
            (
                "affinity",
                map([
                    ("nodeAffinity", node_affinity),
                    ("podAffinity", pod_terms(affinity)),
                    ("podAntiAffinity", pod_terms(anti_affinity)),
                ]),
            ),
            ("topologySpreadConstraints", list(spread)),
            ("priority", (rules.priority != 0).then_some(rules.priority).into()),
            ("preemptionPolicy", rules.never_preempts.then_some("Never").into()),
            ("terminationGracePeriodSeconds", grace.map(|grace| grace.millis() / 1000).into()),
            ("volumes", self.volumes(pod)),
            ("containers", list(needs_one.then_some(container))),
        ]);
        map([("metadata", metadata), ("spec", spec)])
    }

    /// The selector, the required terms and the tolerations.
    fn node_rules(&mut self, rules: &NodeRules) -> [Value; 3] {
        // The simulated nodes have other names.
        let selector: Labels = rules
            .selector
            .iter()
            .filter(|(key, _)| **key != HOSTNAME_LABEL)
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect();
        self.evidence
            .remarks
            .leave_out("ties to one node", usize::from(selector != rules.selector));
        let terms = Vec::from_iter(
            rules
                .required
                .iter()
                .flatten()
                .map(|term| &term.labels)
                .filter(|labels| !labels.0.is_empty()),
        );
        let keys = selector
            .iter()
            .map(|(key, _)| key)
            .chain(terms.iter().flat_map(|term| &term.0).map(|own| &own.key));
        self.wanted_labels.extend(keys.cloned());
        // The API server and the DaemonSet controller add these to every pod.
        let is_implied = |own: &&Toleration| {
            own.key.as_ref().is_some_and(|key| key.starts_with("node.kubernetes.io/"))
        };
        [
            labels(selector.iter()),
            list(terms.into_iter().map(expressions)),
            list(rules.tolerations.iter().filter(|own| !is_implied(own)).map(toleration)),
        ]
    }

    fn ties_to(&self, positions: &BTreeSet<usize>) -> [Value; 3] {
        let pools = Vec::from_iter(positions.iter().map(|&at| &self.pools[at]));
        let mut nodes =
            pools.iter().flat_map(|pool| &pool.nodes).map(|&at| &self.evidence.nodes[at].node);
        let is_tainted = nodes.any(|node| !node.template().taints.is_empty());
        let tolerations = list(is_tainted.then(|| map([("operator", "Exists".into())])));
        if let [only] = pools[..] {
            return [map([(&*only.label.0, text(&only.label.1))]), Value::Null, tolerations];
        }
        [Value::Null, self.terms_for(positions), tolerations]
    }

    fn terms_for(&self, pools: &BTreeSet<usize>) -> Value {
        let terms = pools.iter().map(|&at| &self.pools[at]).map(|pool| {
            let expression = map([
                ("key", text(&pool.label.0)),
                ("operator", "In".into()),
                ("values", list([text(&pool.label.1)])),
            ]);
            map([("matchExpressions", list([expression]))])
        });
        list(terms)
    }

    /// Each claim becomes a disk of the pod's own, which takes a slot as the claim did.
    fn volumes(&mut self, pod: &Pod) -> Value {
        let Evidence { claims, classes, volume_drivers, remarks, .. } = &mut self.evidence;
        let mut disks = Vec::new();
        for volume in &pod.shape.rules.volumes {
            let claim = pod.claim_key(volume).and_then(|key| claims.get(&key));
            let spec = match volume {
                Volume::Ephemeral { spec, .. } => Some(spec),
                _ => claim.map(|claim| &claim.spec),
            };
            let spec = spec.filter(|spec| !spec.spans_nodes());
            let stated = spec.and_then(|spec| match &spec.class {
                Some(name) => classes.get(name),
                None => classes.values().find(|class| class.is_default),
            });
            // A volume that was made by hand has no class, so one is made for its driver.
            let class = stated.filter(|class| class.provisions()).cloned().or_else(|| {
                let driver = volume_drivers.get(spec.and(claim)?.volume.as_ref()?)?;
                let mut class = StorageClass::default();
                (class.name, class.provisioner) = (driver.clone(), driver.clone());
                Some(classes.entry(driver.clone()).or_insert(class.into()).clone())
            });
            let Some((spec, class)) = spec.zip(class) else {
                remarks.leave_out(
                    "volumes that are shared, or whose claim or class is not in the source",
                    1,
                );
                continue;
            };
            let claim = map([
                ("storageClassName", text(&class.name)),
                ("accessModes", list(["ReadWriteOnce".into()])),
                (
                    "resources",
                    map([("requests", map([("storage", amount("memory", spec.bytes).into())]))]),
                ),
            ]);
            let ephemeral = map([("volumeClaimTemplate", map([("spec", claim)]))]);
            disks.push(map([
                ("name", format!("disk-{}", disks.len() + 1).into()),
                ("ephemeral", ephemeral),
            ]));
        }
        list(disks)
    }
}
