//! What the API server adds to a new pod: the priority of its class.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, Pod, Shape, Shared};
use ebbtide_formats::manifests::{PriorityClass, Runtime};
use foldhash::HashMap;

use super::World;

const BUILT_IN: [(&str, i32); 2] =
    [("system-node-critical", 2_000_001_000), ("system-cluster-critical", 2_000_000_000)];

#[derive(Default)]
pub(super) struct Priorities {
    classes: BTreeMap<Name, PriorityClass>,
    /// Shapes as they are under a value and a policy, so that pods go on sharing them.
    shapes: HashMap<(Shared<Shape>, i32, bool), Shared<Shape>>,
}

impl Priorities {
    /// Whether there was such a class.
    pub(super) fn set(&mut self, name: &Name, class: Option<PriorityClass>) -> bool {
        match class {
            Some(class) => self.classes.insert(name.clone(), class).is_some(),
            None => self.classes.remove(name).is_some(),
        }
    }
}

impl World<'_> {
    pub(super) fn admit(&mut self, pod: &mut Pod, runtime: &Runtime) {
        let Priorities { classes, shapes } = &mut self.priorities;
        let of_class = |class: &PriorityClass| (class.value, class.never_preempts);
        let found = match &runtime.priority_class {
            _ if runtime.has_priority => return,
            None => classes.values().find(|class| class.is_default).map(of_class),
            Some(name) => {
                let built_in =
                    BUILT_IN.iter().find(|(own, _)| name == own).map(|&(_, value)| (value, false));
                let found = classes.get(name).map(of_class).or(built_in);
                if found.is_none() {
                    self.notes.add(format!(
                        "There is no PriorityClass {name}, so its pods have priority 0."
                    ));
                }
                found
            }
        };
        if let Some((value, never)) = found {
            let change = || {
                pod.shape.with_rules(|rules| {
                    (rules.priority, rules.never_preempts) = (value, rules.never_preempts || never)
                })
            };
            pod.shape =
                shapes.entry((pod.shape.clone(), value, never)).or_insert_with(change).clone();
        }
    }
}
