//! The Priority admission plugin, which gives a new pod the priority of its class.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, Pod, Shape, Shared};
use ebbtide_formats::manifests::{PriorityClass, Runtime};
use foldhash::HashMap;

use crate::report::Notes;

const BUILT_IN: [(&str, i32); 2] =
    [("system-node-critical", 2_000_001_000), ("system-cluster-critical", 2_000_000_000)];

#[derive(Default)]
pub(crate) struct Admission {
    classes: BTreeMap<Name, PriorityClass>,
    /// Each shape under a priority and a preemption policy, so that pods go on sharing shapes.
    shapes: HashMap<(Shared<Shape>, i32, bool), Shared<Shape>>,
}

impl Admission {
    pub(crate) fn apply_class(&mut self, name: &Name, class: PriorityClass) {
        self.classes.insert(name.clone(), class);
    }

    /// Returns whether there was such a class.
    pub(crate) fn delete_class(&mut self, name: &Name) -> bool {
        self.classes.remove(name).is_some()
    }

    pub(crate) fn admit(&mut self, pod: &mut Pod, runtime: &Runtime, notes: &mut Notes) {
        let of_class = |class: &PriorityClass| (class.value, class.never_preempts);
        let found = match &runtime.priority_class {
            _ if runtime.has_priority => return,
            None => self.classes.values().find(|class| class.is_default).map(of_class),
            Some(name) => {
                let built_in =
                    BUILT_IN.iter().find(|(own, _)| name == own).map(|&(_, value)| (value, false));
                let found = self.classes.get(name).map(of_class).or(built_in);
                if found.is_none() {
                    notes.add(format!(
                        "There is no PriorityClass {name}, so its pods have priority 0."
                    ));
                }
                found
            }
        };
        if let Some((priority, never_preempts)) = found {
            let admitted = || {
                pod.shape.with_rules(|rules| {
                    rules.priority = priority;
                    rules.never_preempts |= never_preempts;
                })
            };
            let key = (pod.shape.clone(), priority, never_preempts);
            pod.shape = self.shapes.entry(key).or_insert_with(admitted).clone();
        }
    }
}
