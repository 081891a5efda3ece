//! Where a pod may run.

use super::selectors::LABEL_SELECTOR;
use crate::crds::member::Kind::*;
use crate::crds::member::{Members, omitted, pointer, required};

pub(super) const AFFINITY: Members = &[
    pointer("nodeAffinity", Struct(NODE_AFFINITY)),
    pointer("podAffinity", Struct(POD_AFFINITY)),
    pointer("podAntiAffinity", Struct(POD_ANTI_AFFINITY)),
];

const NODE_AFFINITY: Members = &[
    pointer("requiredDuringSchedulingIgnoredDuringExecution", Struct(NODE_SELECTOR)),
    omitted(
        "preferredDuringSchedulingIgnoredDuringExecution",
        List(&Struct(PREFERRED_SCHEDULING_TERM)),
    ),
];

const NODE_SELECTOR: Members = &[required("nodeSelectorTerms", List(&Struct(NODE_SELECTOR_TERM)))];

const NODE_SELECTOR_TERM: Members = &[
    omitted("matchExpressions", List(&Struct(NODE_SELECTOR_REQUIREMENT))),
    omitted("matchFields", List(&Struct(NODE_SELECTOR_REQUIREMENT))),
];

const NODE_SELECTOR_REQUIREMENT: Members =
    &[required("key", Text), required("operator", Text), omitted("values", List(&Text))];

const PREFERRED_SCHEDULING_TERM: Members =
    &[required("weight", Int32), required("preference", Struct(NODE_SELECTOR_TERM))];

const POD_AFFINITY: Members = &[
    omitted("requiredDuringSchedulingIgnoredDuringExecution", List(&Struct(POD_AFFINITY_TERM))),
    omitted(
        "preferredDuringSchedulingIgnoredDuringExecution",
        List(&Struct(WEIGHTED_POD_AFFINITY_TERM)),
    ),
];

const POD_AFFINITY_TERM: Members = &[
    pointer("labelSelector", Struct(LABEL_SELECTOR)),
    omitted("namespaces", List(&Text)),
    required("topologyKey", Text),
    pointer("namespaceSelector", Struct(LABEL_SELECTOR)),
    omitted("matchLabelKeys", List(&Text)),
    omitted("mismatchLabelKeys", List(&Text)),
];

const WEIGHTED_POD_AFFINITY_TERM: Members =
    &[required("weight", Int32), required("podAffinityTerm", Struct(POD_AFFINITY_TERM))];

const POD_ANTI_AFFINITY: Members = &[
    omitted("requiredDuringSchedulingIgnoredDuringExecution", List(&Struct(POD_AFFINITY_TERM))),
    omitted(
        "preferredDuringSchedulingIgnoredDuringExecution",
        List(&Struct(WEIGHTED_POD_AFFINITY_TERM)),
    ),
];

pub(super) const TOLERATION: Members = &[
    omitted("key", Text),
    omitted("operator", Text),
    omitted("value", Text),
    omitted("effect", Text),
    pointer("tolerationSeconds", Int64),
];

pub(super) const TOPOLOGY_SPREAD_CONSTRAINT: Members = &[
    required("maxSkew", Int32),
    required("topologyKey", Text),
    required("whenUnsatisfiable", Text),
    pointer("labelSelector", Struct(LABEL_SELECTOR)),
    pointer("minDomains", Int32),
    pointer("nodeAffinityPolicy", Text),
    pointer("nodeTaintsPolicy", Text),
    omitted("matchLabelKeys", List(&Text)),
];
