//! What Ebbtide needs of a cloud: groups that it can scale up, and whose machines it can terminate.
//!
//! A [`Cloud`] makes single attempts. [`resize`], [`launch`] and [`remove`] turn those into writes that are
//! safe to repeat, in the same way for every cloud. [`Launches`] tells the machines that those
//! writes launched from all others.

pub mod aws;
pub mod cluster_api;
pub mod gce;
pub mod karpenter;
mod launches;
pub mod metadata;
mod none;
mod reads;
mod writes;

use std::collections::BTreeSet;

use async_trait::async_trait;
use ebbtide_engine::model::{CloudGroup, Name};
use ebbtide_engine::{Launch, UnattachedMachines, WallTime};
use ebbtide_formats::manifests::Settings;
use ebbtide_remote::Fault;

pub use launches::Launches;
pub use none::NoCloud;
pub use reads::{Reading, describe_all};
pub use writes::{
    describe_one, launch, launch_with, new_token, remove, remove_all, resize, resize_with,
};

/// A group as it was just read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    pub report: CloudGroup,
    /// The provider IDs of the machines that `report.launched` counts.
    pub machines: BTreeSet<Name>,
    /// Those of `machines` that Ebbtide launched for this cluster and that have never had a Node,
    /// where the cloud knows it. Otherwise [`Launches`] works it out.
    pub own_launches: Option<BTreeSet<Name>>,
    /// What is wrong with how the group is set up, and what to do about it.
    pub warnings: Vec<String>,
    /// Whether [`Cloud::reconcile`] has work to do that should not wait for the next poll.
    pub needs_reconcile: bool,
    /// Why the group cannot be scaled at all, and what to do about it. See [`Group::freeze`].
    pub unusable: Option<String>,
}

impl Group {
    /// Pins the group's limits to its present size. The other groups are still scaled.
    pub fn freeze(&mut self, cause: String) {
        (self.report.min, self.report.max) = (self.report.desired, self.report.desired);
        self.warnings.push(format!("it is not scaled: {cause}"));
        self.unusable = Some(cause);
    }
}

#[async_trait]
pub trait Cloud: Send + Sync {
    /// The cloud's name, as given to `--cloud-provider`.
    fn name(&self) -> &'static str;

    /// Where groups are looked for, and how to look elsewhere.
    fn whereabouts(&self) -> String;

    fn configure(&self, _settings: &Settings) {}

    /// Reads the groups, and leaves out those that do not exist.
    async fn describe(&self, names: &[Name]) -> Result<Vec<Group>, Fault>;

    /// Raises the desired size. Every attempt at one scale-up has the same `token`.
    async fn grow(&self, group: &Group, to: u32, token: u128) -> Result<(), Fault>;

    /// How many of the launch's machines an earlier attempt has made.
    async fn launched_by(&self, _group: &Group, _launch: &Launch) -> Result<u32, Fault> {
        Ok(0)
    }

    /// Launches machines of one offering, and raises the desired size by as many. Attempts with
    /// one `launch.id` make `launch.count` machines in all.
    async fn launch(&self, _group: &Group, _launch: &Launch) -> Result<(), Fault> {
        Err(Fault::refused("this cloud cannot choose an instance type"))
    }

    /// Lowers the desired size, without terminating any of `group.machines`.
    async fn cancel(&self, group: &Group, to: u32) -> Result<(), Fault>;

    /// Terminates one of `group.machines`, and lowers the desired size by one.
    async fn terminate(&self, group: &Group, provider_id: &str) -> Result<(), Fault>;

    /// How many machines one call to the cloud can terminate.
    fn max_terminated_at_once(&self) -> usize {
        1
    }

    /// [`Cloud::terminate`] for up to [`Cloud::max_terminated_at_once`] machines.
    async fn terminate_all(&self, group: &Group, provider_ids: &[&str]) -> Result<(), Fault> {
        for provider_id in provider_ids {
            self.terminate(group, provider_id).await?;
        }
        Ok(())
    }

    /// Whether a machine whose termination was accepted is kept running, as by a lifecycle hook
    /// that a pod on its Node may have to complete.
    async fn is_kept_running(&self, _provider_id: &str) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Whether a machine that is not among `group.machines` has ended or is ending. If not, it
    /// belongs to something else.
    async fn has_ended(&self, group: &Group, provider_id: &str) -> Result<bool, Fault>;

    /// Finishes what earlier writes began, also those of another process. Only the leader calls
    /// it. `joined` has the provider IDs of the cluster's Nodes.
    async fn reconcile(&self, _group: &Group, _joined: &BTreeSet<Name>) -> Result<(), Fault> {
        Ok(())
    }

    /// The group's machines that [`Cloud::reconcile`] has been unable to attach to it, if any.
    fn unattached(&self, _group: &Group) -> Option<UnattachedMachines> {
        None
    }

    /// Terminates machines from [`Cloud::unattached`], except those that are in a group by now.
    async fn terminate_unattached(&self, _group: &Name, _machines: &[Name]) -> Result<(), Fault> {
        Err(Fault::refused("this cloud launches no machine outside its group"))
    }

    /// When the machine was launched; `None` if the cloud does not say.
    async fn launch_time(&self, _provider_id: &str) -> Result<Option<WallTime>, Fault> {
        Ok(None)
    }
}
