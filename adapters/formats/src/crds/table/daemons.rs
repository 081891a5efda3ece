//! The three resources of `datadoghq.com/v1alpha1`.
//!
//! The strategy has no defaults here: the controller writes them, and some depend on others.

use super::container::RESOURCE_REQUIREMENTS;
use super::pod::POD_TEMPLATE_SPEC;
use super::selectors::LABEL_SELECTOR;
use crate::crds::member::Kind::*;
use crate::crds::member::{Member, Members, always, embedded, omitted, pointer, required};

pub(crate) const DAEMON: Members = &[
    always("spec", Struct(DAEMON_SPEC)).about("The pod to run, and how to roll it out."),
    always("status", Struct(DAEMON_STATUS)).about("How far the roll-out has come."),
];

const DAEMON_SPEC: Members = &[
    embedded(POD_AND_NODES),
    required("strategy", Struct(STRATEGY)).about("How a new template replaces the old one."),
];

const POD_AND_NODES: Members = &[
    pointer("selector", Struct(LABEL_SELECTOR))
        .about("Selects nodes, not pods. Without it, every node that fits gets a pod."),
    required("template", Struct(POD_TEMPLATE_SPEC)).about("The pod to run on each node."),
];

const STRATEGY: Members = &[
    always("rollingUpdate", Struct(ROLLING_UPDATE)).about("The pace of a roll-out."),
    pointer("canary", Struct(CANARY)).about("Tries a new template on a few nodes first."),
    pointer("reconcileFrequency", Text)
        .about("The least time between passes over a replica set. Default 10s."),
];

const ROLLING_UPDATE: Members = &[
    pointer("maxUnavailable", IntOrText)
        .about("Nodes that may lack a ready pod, as a count or percentage. Default 1."),
    pointer("maxPodSchedulerFailure", IntOrText)
        .about("Stuck pods that do not count as unavailable, as a count or percentage. Default 0."),
    pointer("maxParallelPodCreation", Int32).about("The most pods made in a pass. Default 250."),
    pointer("slowStartIntervalDuration", Text)
        .about("How often the number of pods made in a pass grows. Default 1m."),
    pointer("slowStartAdditiveIncrease", IntOrText)
        .about("How much that number grows each time, as a count or percentage. Default 1."),
];

const CANARY: Members = &[
    pointer("replicas", IntOrText).about("Canary nodes, as a count or percentage. Default 1."),
    pointer("duration", Text).about("How long the canary runs in auto mode. Default 10m."),
    pointer("nodeSelector", Struct(LABEL_SELECTOR)).about("The nodes that may be canaries."),
    omitted("nodeAntiAffinityKeys", Set(&Text))
        .about("Node labels whose values the canaries are spread over."),
    pointer("autoPause", Struct(AUTO_PAUSE)).about("When the canary pauses by itself."),
    pointer("autoFail", Struct(AUTO_FAIL)).about("When the canary fails and is rolled back."),
    pointer("noRestartsDuration", Text)
        .about("The time since the last restart that promotion needs in auto mode. Default 5m."),
    omitted("validationMode", Choice(&["auto", "manual"]))
        .about("Whether time or a person promotes the canary."),
];

const AUTO_PAUSE: Members = &[
    pointer("enabled", Flag).about("Whether to pause at all. Default true."),
    pointer("maxRestarts", Int32).about("Pause when a pod restarts more often. Default 2."),
    pointer("maxSlowStartDuration", Text).about("Pause when a pod takes longer to start."),
];

const AUTO_FAIL: Members = &[
    pointer("enabled", Flag).about("Whether to fail at all. Default true."),
    pointer("maxRestarts", Int32).about("Fail when a pod restarts more often. Default 5."),
    pointer("maxRestartsDuration", Text).about("Fail when restarts go on for longer."),
    pointer("canaryTimeout", Text).about("Fail when the canary lasts longer."),
];

const DAEMON_STATUS: Members = &[
    embedded(COUNTS),
    required("upToDate", Int32).about("Pods of the canary replica set, else of the active one."),
    UNRESPONSIVE,
    omitted("state", Text).about("Running, or what holds the roll-out up."),
    required("activeReplicaSet", Text).about("The replica set of all nodes but the canaries."),
    pointer("canary", Struct(CANARY_STATUS)).about("The canary, while one runs."),
    omitted("reason", Text).about("Why the canary is paused or has failed."),
    CONDITIONS,
];

const COUNTS: Members = &[
    required("desired", Int32).about("Nodes that should have a pod."),
    required("current", Int32).about("Pods that exist."),
    required("ready", Int32).about("Pods that are ready."),
    required("available", Int32).about("The same as ready."),
];

const UNRESPONSIVE: Member = required("ignoredUnresponsiveNodes", Int32)
    .about("Nodes passed over because their pod is stuck unscheduled or terminating.");

const CANARY_STATUS: Members = &[
    required("replicaSet", Text).about("The replica set on trial."),
    omitted("nodes", Set(&Text)).about("The nodes that it runs on."),
];

const CONDITIONS: Member =
    omitted("conditions", Keyed(CONDITION, &["type"])).about("What has been observed, by type.");

const CONDITION: Members = &[
    required("type", Text).about("What the condition is about."),
    required("status", Text).about("True, False or Unknown."),
    always("lastTransitionTime", Time).about("When the status last changed."),
    always("lastUpdateTime", Time).about("When the condition was last written."),
    omitted("reason", Text).about("The cause, for programs."),
    omitted("message", Text).about("The cause, for people."),
];

pub(crate) const REVISION: Members = &[
    always("spec", Struct(REVISION_SPEC)).about("One version of the pod template."),
    always("status", Struct(REVISION_STATUS)).about("This version's role and pods."),
];

const REVISION_SPEC: Members = &[
    embedded(POD_AND_NODES),
    omitted("templateGeneration", Text).about("The template's hash, which its pods carry."),
];

const REVISION_STATUS: Members = &[
    required("status", Text).about("active, canary, canary-failed, or unknown once retired."),
    embedded(COUNTS),
    UNRESPONSIVE,
    CONDITIONS,
];

pub(crate) const SETTING: Members = &[
    always("spec", Struct(SETTING_SPEC)).about("The resources to use, and where."),
    always("status", Struct(SETTING_STATUS)).about("Whether the setting applies."),
];

const SETTING_SPEC: Members = &[
    required("reference", Struct(REFERENCE)).about("The ExtendedDaemonSet, in this namespace."),
    required("nodeSelector", Struct(LABEL_SELECTOR)).about("The nodes that this applies to."),
    omitted("containers", Keyed(CONTAINER_SETTING, &["name"])).about("The containers to change."),
];

const REFERENCE: Members = &[
    required("kind", Text).about("Not read."),
    required("name", Text).about("The ExtendedDaemonSet's name."),
    omitted("apiVersion", Text).about("Not read."),
];

const CONTAINER_SETTING: Members = &[
    required("name", Text).about("A container of the template."),
    required("resources", Struct(RESOURCE_REQUIREMENTS)).about("Replaces all of its resources."),
];

const SETTING_STATUS: Members = &[
    required("status", Text).about("valid or error."),
    omitted("error", Text).about("Why the setting does not apply."),
];
