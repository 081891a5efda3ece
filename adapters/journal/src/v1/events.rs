//! Events and the objects in them. Version 1 gained fields over time, and left out empty ones.

use serde_json::{Value, json};

use super::config;
use super::json::{at, fill};

pub(super) fn event(event: &mut Value) {
    at(event, "Config", config::upgrade);
    at(event, "Seen", object);
    at(event, "CloudGroup", cloud_group);
}

pub(super) fn object(object: &mut Value) {
    at(object, "Node", node);
    for path in ["Pod", "DaemonSet.pod", "Daemon.template.pod", "Revision.template.pod"] {
        at(object, path, pod);
    }
}

fn node(node: &mut Value) {
    fill(node, json!({"notices": [], "boot_id": "", "has_attachments": false, "overrides": {}}));
}

pub(super) fn pod(pod: &mut Value) {
    fill(pod, json!({"ready": false}));
    at(pod, "shape", shape);
}

pub(super) fn shape(shape: &mut Value) {
    at(shape, "rules", |rules| {
        let terms = json!({"grace": 30_000, "acts_as_daemon": false, "stays_to_the_end": false});
        fill(rules, json!({"eviction": terms}));
    });
}

pub(super) fn node_template(template: &mut Value) {
    at(template, "daemons.*", pod);
}

pub(super) fn cloud_group(group: &mut Value) {
    fill(
        group,
        json!({"unjoined": [], "own_launches": [], "launch_times": {}, "replaces_on_advice": false}),
    );
    at(group, "templates.*", node_template);
}
