//! Writes what the engine reads of a pod as the `metadata` and `spec` of a manifest.

use ebbtide_engine::model::{
    EvictionTerms, NodeTerm, Pod, PodTerm, Resources, Rules, SafeToEvict, Spread, Taint, Toleration,
};
use ebbtide_formats::input::Value;
use ebbtide_formats::manifests::{Preferences, Runtime, write_quantity};

use super::labels::Wanted;
use super::manifest::{Entries, expressions, labels, requirements};
use super::storage::pod_volume;
use super::{duration, list, map, text};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn amounts(resources: &Resources) -> impl Iterator<Item = (&str, Value)> {
    resources.iter().map(|(name, amount)| (name, write_quantity(name, amount)))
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

fn node_term(term: &NodeTerm) -> Value {
    Value::map([
        ("matchExpressions", requirements(&term.labels)),
        ("matchFields", requirements(&term.name)),
    ])
}

fn pod_term(term: &PodTerm) -> Value {
    map([
        ("topologyKey", text(&term.topology_key)),
        ("labelSelector", term.selector.as_ref().map(expressions).into()),
        ("namespaces", list(term.namespaces.iter().map(text))),
        ("namespaceSelector", term.namespace_selector.as_ref().map(expressions).into()),
    ])
}

fn pod_terms(required: &[PodTerm], preferred: &[(u32, PodTerm)]) -> Value {
    let weighted = |(weight, term): &(u32, _)| {
        map([("weight", (*weight).into()), ("podAffinityTerm", pod_term(term))])
    };
    map([
        (REQUIRED, list(required.iter().map(pod_term))),
        (PREFERRED, list(preferred.iter().map(weighted))),
    ])
}

fn affinity(rules: &Rules, preferences: &Preferences) -> Value {
    let required = rules.nodes.required.as_ref().map(|terms| {
        map([("nodeSelectorTerms", Value::List(terms.iter().map(node_term).collect()))])
    });
    let preferred = rules.nodes.preferred.iter();
    let preferred = preferred
        .map(|(weight, term)| map([("weight", (*weight).into()), ("preference", node_term(term))]));
    let affinity = map([
        ("nodeAffinity", map([(REQUIRED, required.into()), (PREFERRED, list(preferred))])),
        ("podAffinity", pod_terms(&rules.affinity, &preferences.affinity)),
        ("podAntiAffinity", pod_terms(&rules.anti_affinity, &preferences.anti_affinity)),
    ]);
    // Even an empty section keeps a pod out of the group named `default`.
    if affinity == Value::Null && rules.declares_affinity {
        return map([("nodeAffinity", Value::Map(Vec::new()))]);
    }
    affinity
}

fn spread(constraint: &Spread, when_unsatisfiable: &str) -> Value {
    map([
        ("topologyKey", text(&constraint.topology_key)),
        ("maxSkew", constraint.max_skew.into()),
        ("minDomains", (constraint.min_domains > 1).then_some(constraint.min_domains).into()),
        ("whenUnsatisfiable", when_unsatisfiable.into()),
        ("labelSelector", constraint.selector.as_ref().map(expressions).into()),
        ("nodeAffinityPolicy", constraint.ignores_node_affinity.then_some("Ignore").into()),
        ("nodeTaintsPolicy", constraint.honours_taints.then_some("Honor").into()),
    ])
}

fn annotations(terms: &EvictionTerms, runtime: &Runtime) -> Value {
    let safe_to_evict = terms.safe_to_evict.map(|safe| match safe {
        SafeToEvict::Yes => "true",
        SafeToEvict::OnCompletion => "on-completion",
        _ => "false",
    });
    let undisturbed = terms.undisturbed_for.map(|period| match period.millis() {
        i64::MAX => "true".into(),
        millis => duration(millis),
    });
    let cost = Some(runtime.deletion_cost).filter(|&cost| cost != 0);
    map([
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", safe_to_evict.into()),
        (
            "cluster-autoscaler.kubernetes.io/daemonset-pod",
            terms.acts_as_daemon.then_some("true").into(),
        ),
        (
            "cluster-autoscaler.kubernetes.io/enable-ds-eviction",
            terms.stays_to_the_end.then_some("false").into(),
        ),
        ("karpenter.sh/do-not-disrupt", undisturbed.into()),
        ("controller.kubernetes.io/pod-deletion-cost", cost.map(|cost| cost.to_string()).into()),
        ("ebbtide.io/duration", runtime.duration.map(|span| duration(span.millis())).into()),
    ])
}

pub(super) fn metadata(pod: &Pod, runtime: &Runtime, wanted: &Wanted) -> Entries {
    vec![
        ("labels", labels(&wanted.among(&pod.labels))),
        ("annotations", annotations(&pod.shape.rules.eviction, runtime)),
    ]
}

fn containers(pod: &Pod) -> Value {
    let ports = list(pod.shape.rules.ports.iter().map(|port| {
        map([
            ("hostPort", u32::from(port.port).into()),
            ("protocol", text(&port.protocol)),
            ("hostIP", port.address.as_deref().into()),
        ])
    }));
    let resources = map([("requests", map(amounts(&pod.shape.requests)))]);
    let is_needed = resources != Value::Null || ports != Value::Null;
    let container = map([("name", "main".into()), ("resources", resources), ("ports", ports)]);
    list(is_needed.then_some(container))
}

pub(super) fn spec(pod: &Pod, runtime: &Runtime) -> Entries {
    let rules = &pod.shape.rules;
    let named = |name: &str| map([("name", name.into())]);
    let has_unmodelled = |what: &str| rules.unmodelled.iter().any(|known| known == what);
    let has_priority = runtime.has_priority || rules.priority != 0;
    let grace = Some(rules.eviction.grace).filter(|&grace| grace != EvictionTerms::default().grace);
    let local_volume = rules.eviction.local_volume.as_ref();
    let local_volume =
        local_volume.map(|name| map([("name", text(name)), ("emptyDir", Value::Map(Vec::new()))]));
    let hard = rules.spread.iter().map(|own| spread(own, "DoNotSchedule"));
    let soft = runtime.preferences.spread.iter().map(|own| spread(own, "ScheduleAnyway"));
    vec![
        ("nodeSelector", labels(&rules.nodes.selector)),
        ("tolerations", list(rules.nodes.tolerations.iter().map(toleration))),
        ("affinity", affinity(rules, &runtime.preferences)),
        ("topologySpreadConstraints", list(hard.chain(soft))),
        ("priority", has_priority.then_some(rules.priority).into()),
        ("priorityClassName", runtime.priority_class.as_deref().filter(|_| !has_priority).into()),
        ("preemptionPolicy", rules.never_preempts.then_some("Never").into()),
        ("terminationGracePeriodSeconds", grace.map(|grace| grace.millis() / 1000).into()),
        ("schedulingGates", list(rules.gated.then(|| named("gate")))),
        ("schedulerName", has_unmodelled("schedulerName").then_some("other").into()),
        ("resourceClaims", list(has_unmodelled("resourceClaims").then(|| named("claim")))),
        ("volumes", list(rules.volumes.iter().map(pod_volume).chain(local_volume))),
        ("containers", containers(pod)),
    ]
}
