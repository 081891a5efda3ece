//! Label selectors and references to other objects.

use crate::crds::member::Kind::*;
use crate::crds::member::{Members, always, omitted, required};

pub(super) const LABEL_SELECTOR: Members = &[
    omitted("matchLabels", Map(&Text)),
    omitted("matchExpressions", List(&Struct(LABEL_SELECTOR_REQUIREMENT))),
];

const LABEL_SELECTOR_REQUIREMENT: Members =
    &[required("key", Text), required("operator", Text), omitted("values", List(&Text))];

pub(super) const LOCAL_OBJECT_REFERENCE: Members = &[omitted("name", Text).or("")];

pub(super) const OBJECT_FIELD_SELECTOR: Members =
    &[omitted("apiVersion", Text), required("fieldPath", Text)];

pub(super) const RESOURCE_FIELD_SELECTOR: Members =
    &[omitted("containerName", Text), required("resource", Text), always("divisor", Quantity)];
