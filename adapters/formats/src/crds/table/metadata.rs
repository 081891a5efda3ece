//! The metadata of a template: the part of `ObjectMeta` that means something there.

use crate::crds::member::Kind::*;
use crate::crds::member::{Members, blanked, embedded, nullable, omitted};

pub(super) const OBJECT_META: Members = &[omitted("name", Text), embedded(AFTER_NAME)];

pub(super) const TEMPLATE_META: Members = &[blanked("name", Text), embedded(AFTER_NAME)];

const AFTER_NAME: Members = &[
    omitted("generateName", Text),
    omitted("namespace", Text),
    // Go writes this null up to k8s.io/api 0.33, so stored templates and their hashes have it.
    nullable("creationTimestamp", Time),
    omitted("labels", Map(&Text)),
    omitted("annotations", Map(&Text)),
    omitted("finalizers", List(&Text)),
];
