//! One group with its Machines, as just read, and what Cluster API would make of a write to it.

use crate::Group;
use ebbtide_engine::model::Name;
use ebbtide_remote::{Effect, Fault};

use crate::cluster_api::names::{GroupName, Kind};
use crate::cluster_api::resources::{MARK, Machine, Scalable};

const LIMIT_PREFIX: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group";
const CANNOT_TARGET: &str = "this MachinePool has no Machines, so no node of it can be removed by name; use a provider with MachinePool Machines, or a MachineDeployment";
/// A MachinePool's provider picks the victims of a lower `replicas`, and these are known to pick
/// the marked Machines. Others, such as AWS's, leave the choice to the cloud.
const POOLS_THAT_HONOUR_MARKS: [&str; 2] = ["AzureMachinePool", "DockerMachinePool"];
const REPLICAS_MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";

pub(crate) struct Snapshot {
    pub name: GroupName,
    /// The version of Cluster API.
    pub version: &'static str,
    pub object: Scalable,
    /// The Machines that are not being deleted.
    pub machines: Vec<Machine>,
    pub deleting: Vec<Machine>,
    is_rolling_out: bool,
}

impl Snapshot {
    /// `sets` and `machines` are those of the whole namespace. Owners tell which are the group's,
    /// since a label may hold only a hash of its name.
    pub(crate) fn new(
        name: GroupName,
        version: &'static str,
        object: Scalable,
        sets: &[Scalable],
        machines: &[Machine],
    ) -> Self {
        let owners = match name.kind {
            Kind::Deployment => {
                sets.iter().filter(|set| set.metadata.is_owned_by(&object.metadata)).collect()
            }
            Kind::Set | Kind::Pool => vec![&object],
        };
        let owns =
            |owner: &Scalable, machine: &Machine| machine.metadata.is_owned_by(&owner.metadata);
        let own = machines.iter().filter(|machine| owners.iter().any(|owner| owns(owner, machine)));
        let (deleting, machines): (_, Vec<_>) =
            own.cloned().partition(|m| m.metadata.is_deleting());
        let in_use = owners
            .iter()
            .filter(|set| set.spec.replicas > 0 || machines.iter().any(|m| owns(set, m)));
        // A MachineSet replaces nothing by itself, however old its Machines are.
        let is_rolling_out =
            in_use.count() > 1 || name.kind != Kind::Set && object.reports_a_rollout();
        Self { name, version, object, machines, deleting, is_rolling_out }
    }

    pub(crate) fn replicas(&self) -> u32 {
        self.object.spec.replicas
    }

    fn marked(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.is_marked())
    }

    fn surplus(&self) -> usize {
        self.machines.len().saturating_sub(self.replicas() as usize)
    }

    /// Whether `replicas` has been lowered for every marked Machine, so that Cluster API is about to
    /// delete them. A rollout has a surplus of its own, which proves nothing.
    pub(crate) fn marks_are_due(&self) -> bool {
        !self.is_rolling_out && (1..=self.surplus()).contains(&self.marked().count())
    }

    /// Our marks that `replicas` was not lowered for.
    pub(crate) fn idle_marks(&self) -> impl Iterator<Item = &Machine> {
        let may_be_due = self.surplus() > 0 && !self.is_rolling_out;
        self.marked().filter(move |machine| !may_be_due && machine.marked_at().is_some())
    }

    pub(crate) fn is_ending(&self, provider_id: &str) -> bool {
        let is_it = |machine: &Machine| machine.provider_id() == provider_id;
        self.deleting.iter().any(is_it) || self.marks_are_due() && self.marked().any(is_it)
    }

    fn lacks_machines(&self) -> bool {
        self.machines.is_empty()
            && self.deleting.is_empty()
            && !self.object.spec.provider_ids.is_empty()
    }

    /// Why a lower `replicas` could end any of its Machines, marked or not.
    fn ignores_marks(&self) -> Option<String> {
        let kind = self.object.infrastructure_kind();
        (self.name.kind == Kind::Pool && !POOLS_THAT_HONOUR_MARKS.contains(&kind)).then(|| {
            format!(
                "it is not scaled down, because a MachinePool of the kind {kind:?} is not known to honour {MARK}, and a busy node could be terminated; use a MachineDeployment"
            )
        })
    }

    /// Passes only if a lower `replicas` would end the marked Machines, and no other.
    pub(crate) fn check_shrinking(&self) -> Result<(), Fault> {
        let (count, replicas) = (self.machines.len(), self.replicas());
        if self.lacks_machines() {
            Err(Fault::refused(CANNOT_TARGET))
        } else if let Some(cause) = self.ignores_marks() {
            Err(Fault::refused(cause))
        } else if self.is_rolling_out {
            Err(Fault::refused(
                "a rollout is under way, so Cluster API could delete another Machine; scale-down waits for its end",
            ))
        } else if self.object.is_paused() {
            Err(Fault::refused("it is paused, so Cluster API would delete nothing; resume it"))
        } else if self.object.has_unseen_change() || count != replicas as usize {
            Err(Fault::new(
                Effect::Deferred,
                format_args!(
                    "Cluster API has not caught up with its last change ({count} Machines for {replicas} replicas); if that lasts, check its controllers"
                ),
            ))
        } else {
            Ok(())
        }
    }

    /// Refuses if someone else's mark could take the place of one of `victims`.
    pub(crate) fn check_marks(&self, victims: &[&Machine]) -> Result<(), Fault> {
        let mut foreign = self.marked().filter(|machine| machine.marked_at().is_none());
        match foreign.find(|machine| !machine.is_among(victims)) {
            Some(rival) => Err(Fault::refused(format_args!(
                "Machine {} has the annotation {MARK} from someone else, and could be deleted instead; delete it or remove the annotation",
                rival.metadata.name
            ))),
            None => Ok(()),
        }
    }

    fn limits(&self) -> Result<(u32, u32), String> {
        let metadata = &self.object.metadata;
        if let Some(owner) =
            metadata.owner_references.iter().find(|o| o.kind == "MachineDeployment")
        {
            return Err(format!(
                "its MachineDeployment would undo every change; name {}/{} instead",
                self.name.namespace, owner.name
            ));
        }
        // Cluster API takes any value but this one for true.
        if let Some(manager) =
            metadata.annotations.get(REPLICAS_MANAGED_BY).filter(|v| *v != "false")
        {
            return Err(format!(
                "the annotation {REPLICAS_MANAGED_BY} is {manager:?}, so its provider would undo every change of replicas; remove the annotation"
            ));
        }
        let limit = |end| {
            let key = format!("{LIMIT_PREFIX}-{end}-size");
            let text = metadata.annotations.get(&key);
            let text = text.ok_or_else(|| {
                format!("the annotation {key} is missing; set it to a number of machines")
            })?;
            text.parse::<u32>().map_err(|_| {
                format!("the annotation {key} is {text:?}; expected a number of machines")
            })
        };
        match (limit("min")?, limit("max")?) {
            (min, max) if min <= max => Ok((min, max)),
            (min, max) => Err(format!(
                "the annotation {LIMIT_PREFIX}-min-size is {min}; expected at most the max-size, {max}"
            )),
        }
    }

    pub(crate) fn group(&self, name: &Name) -> Group {
        let (mut group, marks_are_due) = (Group::default(), self.marks_are_due());
        let staying =
            self.machines.iter().filter(|machine| !(marks_are_due && machine.is_marked()));
        let (launched, missing): (Vec<_>, Vec<_>) = staying.partition(|m| m.is_launched());
        group.machines = launched.iter().map(|machine| machine.provider_id().into()).collect();
        if self.lacks_machines() {
            group.machines =
                self.object.spec.provider_ids.iter().map(|id| Name::from(&**id)).collect();
            group.warnings.push(CANNOT_TARGET.to_owned());
        }
        let report = &mut group.report;
        (report.name, report.desired) = (name.clone(), self.replicas());
        report.launched = group.machines.len() as u32;
        report.templates = self.object.marks().templates(&mut group.warnings);
        report.launch_failure = missing.iter().find_map(|machine| {
            let cause = format!("Machine {}: {}", machine.metadata.name, machine.failure()?);
            Some(Fault::refused(cause).to_string().into())
        });
        match self.limits() {
            Ok(limits) => (report.min, report.max) = limits,
            Err(cause) => group.freeze(cause),
        }
        if let Some(cause) = self.ignores_marks() {
            // At its minimum, no node is drained for a removal that would be refused.
            let report = &mut group.report;
            report.min = report.desired.clamp(report.min, report.max);
            group.warnings.push(cause);
        }
        group
    }
}
