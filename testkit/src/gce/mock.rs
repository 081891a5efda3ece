//! A mock of managed instance groups that follows the Compute API's reference: short pages, slow
//! operations, request ids, stock-outs, and a resize that picks its own instances to delete.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Call, PROJECT, REGION, Reply, ZONE, refusal};

const INSTANCES_IN_A_PAGE: usize = 2;
const SECOND_ZONE: &str = "us-central1-b";

#[derive(Default)]
pub struct Mock {
    pub groups: BTreeMap<String, MockGroup>,
    /// In the order in which they were requested.
    pub instances: Vec<MockInstance>,
    /// While this is set, every launch fails with this message.
    pub shortage: Option<&'static str>,
    /// The next operation does nothing, and ends with this error code.
    pub operation_error: Option<&'static str>,
    /// The shortage ends just before the next deletion.
    pub launches_land_late: bool,
    names_given: usize,
    /// Each operation by request id, with its error code and how often it has been waited for.
    operations: BTreeMap<String, (Option<&'static str>, u32)>,
}

#[derive(Default)]
pub struct MockGroup {
    pub size: u32,
    pub is_regional: bool,
    pub redistributes: bool,
    /// The mode of the group's autoscaler, which has the group's name.
    pub autoscaler: Option<&'static str>,
    /// The number of instances beyond `size`, which are `SUSPENDED`.
    pub suspended: u32,
}

pub struct MockInstance {
    pub name: String,
    pub zone: &'static str,
    pub group: String,
    /// The `currentAction`. An instance that is `DELETING` stays listed.
    pub action: &'static str,
    /// Empty while the instance does not exist.
    pub status: &'static str,
    /// The instance is listed without a URL.
    pub is_queued: bool,
}

impl MockGroup {
    fn refuses_resize(&self) -> bool {
        self.is_regional && self.autoscaler.is_some_and(|mode| mode != "OFF")
    }
}

impl MockInstance {
    pub(super) fn runs(&self) -> bool {
        self.action == "NONE" && self.status != "SUSPENDED"
    }

    fn fills(&self, group: &str) -> bool {
        self.group == group && self.action != "DELETING" && self.status != "SUSPENDED"
    }

    fn partial_url(&self) -> String {
        format!("zones/{}/instances/{}", self.zone, self.name)
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

impl Mock {
    pub fn group(&mut self, name: &str) -> &mut MockGroup {
        self.groups.get_mut(name).unwrap()
    }

    /// Brings each group to its size. A lower size deletes the oldest instances.
    pub(super) fn launch(&mut self) {
        for (name, group) in &self.groups {
            let count = self.instances.iter().filter(|instance| instance.fills(name)).count();
            let members = self.instances.iter_mut().filter(|instance| instance.fills(name));
            members
                .take(count.saturating_sub(group.size as usize))
                .for_each(|i| i.action = "DELETING");
            for _ in count..group.size as usize {
                self.names_given += 1;
                let is_second = group.is_regional && self.names_given.is_multiple_of(2);
                self.instances.push(MockInstance {
                    name: format!("{name}-{:04}", self.names_given),
                    zone: if is_second { SECOND_ZONE } else { ZONE },
                    group: name.clone(),
                    action: "CREATING",
                    status: "",
                    is_queued: false,
                });
            }
        }
        if self.shortage.is_none() {
            for instance in self.instances.iter_mut().filter(|i| i.action == "CREATING") {
                instance.action = "NONE";
                instance.status = "RUNNING";
                instance.is_queued = false;
            }
        }
    }

    pub(super) fn answer(&mut self, path: &str, call: &Call) -> Reply {
        let within = path.strip_prefix(&format!("/compute/v1/projects/{PROJECT}/")).unwrap_or("");
        let holds = |scope, place, group: &MockGroup| {
            (scope, place) == if group.is_regional { ("regions", REGION) } else { ("zones", ZONE) }
        };
        let found = match Vec::from_iter(within.split('/'))[..] {
            [scope, place, "instanceGroupManagers", name, ..]
                if self.groups.get(name).is_some_and(|group| holds(scope, place, group)) =>
            {
                match &*call.action {
                    "get" => Some(self.describe(name)),
                    "listManagedInstances" => Some(self.list(name, call)),
                    "resize" if self.groups[name].refuses_resize() => {
                        return refusal(412, "conditionNotMet", "it is autoscaled");
                    }
                    "resize" | "deleteInstances" | "patch" => match call.query.get("requestId") {
                        Some(id) if is_uuid(id) => Some(self.begin(name, id, call)),
                        _ => return refusal(400, "invalid", "requestId must be a UUID"),
                    },
                    _ => None,
                }
            }
            [scope, place, "operations", name, "wait"]
                if self.groups.values().any(|group| holds(scope, place, group)) =>
            {
                self.wait(name)
            }
            [scope, place, "autoscalers", name] => {
                let group = self.groups.get(name).filter(|group| holds(scope, place, group));
                let mode = group.and_then(|group| group.autoscaler);
                mode.map(|mode| json!({"autoscalingPolicy": {"mode": mode}}))
            }
            ["zones", _, "instances", _] => {
                let exists = self
                    .instances
                    .iter()
                    .any(|i| i.partial_url() == within && !i.status.is_empty());
                exists.then(|| json!({"creationTimestamp": "2025-01-01T00:00:00.000-08:00"}))
            }
            _ => None,
        };
        let missing = || refusal(404, "notFound", &format!("The resource '{path}' was not found"));
        found.map_or_else(missing, |body| (StatusCode::OK, body.to_string()))
    }

    fn describe(&self, name: &str) -> Value {
        let group = &self.groups[name];
        let mut manager =
            json!({"name": name, "targetSize": group.size, "status": {"isStable": true}});
        if group.is_regional {
            let kind = if group.redistributes { "PROACTIVE" } else { "NONE" };
            manager["updatePolicy"] = json!({"instanceRedistributionType": kind});
        }
        if group.autoscaler.is_some() {
            manager["status"]["autoscaler"] =
                json!(format!("projects/{PROJECT}/autoscalers/{name}"));
        }
        manager["targetSuspendedSize"] = json!(group.suspended);
        manager
    }

    fn list(&self, group: &str, call: &Call) -> Value {
        // A token is opaque, and has characters that need escaping.
        let token = call.query.get("pageToken").map(|token| token.strip_prefix("+&=").unwrap());
        let skipped = token.map_or(0, |count| count.parse().unwrap());
        let rest = Vec::from_iter(self.instances.iter().filter(|i| i.group == group).skip(skipped));
        let mut page = json!({});
        if !rest.is_empty() {
            page["managedInstances"] =
                rest.iter().take(INSTANCES_IN_A_PAGE).map(|i| self.entry(i)).collect();
        }
        if rest.len() > INSTANCES_IN_A_PAGE {
            page["nextPageToken"] = json!(format!("+&={}", skipped + INSTANCES_IN_A_PAGE));
        }
        page
    }

    fn entry(&self, instance: &MockInstance) -> Value {
        let mut entry = json!({"name": instance.name, "currentAction": instance.action});
        if !instance.is_queued {
            let project = format!("https://www.googleapis.com/compute/v1/projects/{PROJECT}");
            entry["instance"] = json!(format!("{project}/{}", instance.partial_url()));
        }
        if !instance.status.is_empty() {
            entry["instanceStatus"] = json!(instance.status);
        }
        if let Some(message) = self.shortage.filter(|_| instance.action.contains("CREATING")) {
            let errors = [json!({"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": message})];
            entry["lastAttempt"] = json!({"errors": {"errors": errors}});
        }
        entry
    }

    fn begin(&mut self, group: &str, id: &str, call: &Call) -> Value {
        if !self.operations.contains_key(id) {
            let error = self.operation_error.take().or_else(|| self.change(group, call).err());
            self.operations.insert(id.to_owned(), (error, 0));
            self.launch();
        }
        json!({"name": id, "status": "PENDING"})
    }

    fn change(&mut self, group: &str, call: &Call) -> Result<(), &'static str> {
        if call.action == "patch" {
            let kind = &call.body["updatePolicy"]["instanceRedistributionType"];
            self.group(group).redistributes = kind != "NONE";
            return Ok(());
        }
        if call.action == "resize" {
            self.group(group).size = call.query["size"].parse().unwrap();
            return Ok(());
        }
        if std::mem::take(&mut self.launches_land_late) {
            self.shortage = None;
            self.launch();
        }
        let named: Vec<String> = serde_json::from_value(call.body["instances"].clone()).unwrap();
        let urls = named.iter().filter(|name| name.contains('/')).count();
        let is_named = |i: &&mut MockInstance| {
            i.fills(group)
                && named.contains(&if i.is_queued { i.name.clone() } else { i.partial_url() })
        };
        let victims = Vec::from_iter(self.instances.iter_mut().filter(is_named));
        let count = victims.len();
        let skips = call.body["skipInstancesOnValidationError"] == true;
        if named.len() > 1000 || (1..named.len()).contains(&urls) || count < named.len() && !skips {
            return Err("INVALID_FIELD_VALUE");
        }
        victims.into_iter().for_each(|victim| victim.action = "DELETING");
        self.group(group).size -= count as u32;
        Ok(())
    }

    /// The first wait for an operation returns before it is done.
    fn wait(&mut self, name: &str) -> Option<Value> {
        let (error, waits) = self.operations.get_mut(name)?;
        *waits += 1;
        let mut operation =
            json!({"name": name, "status": if *waits > 1 { "DONE" } else { "RUNNING" }});
        if let Some(code) = error.filter(|_| *waits > 1) {
            operation["error"] = json!({"errors": [{"code": code, "message": "it failed"}]});
        }
        Some(operation)
    }
}
