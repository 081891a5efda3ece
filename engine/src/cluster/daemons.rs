//! Daemons, their revisions and their Settings, and native DaemonSets, each by `namespace/name`.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use super::Cluster;
use crate::model::{Daemon, DaemonSet, DaemonSetting, Name, Revision};

#[derive(Clone, Debug, Default)]
pub(super) struct Daemons {
    pub all: BTreeMap<Name, Arc<Daemon>>,
    pub revisions: BTreeMap<Name, Arc<Revision>>,
    pub settings: BTreeMap<Name, Arc<DaemonSetting>>,
    pub native: BTreeMap<Name, Arc<DaemonSet>>,
}

impl Cluster {
    /// The daemons, in order of `namespace/name`. Revisions and Settings have the same order.
    pub fn daemons(&self) -> impl Iterator<Item = &Arc<Daemon>> {
        self.daemons.all.values()
    }

    pub fn daemon(&self, key: &str) -> Option<&Arc<Daemon>> {
        self.daemons.all.get(key)
    }

    pub fn revisions(&self) -> impl Iterator<Item = &Arc<Revision>> {
        self.daemons.revisions.values()
    }

    pub fn revisions_of<'a>(
        &'a self,
        daemon: &'a Daemon,
    ) -> impl Iterator<Item = &'a Arc<Revision>> {
        self.revisions().filter(|revision| revision.belongs_to(daemon))
    }

    pub fn settings(&self) -> impl Iterator<Item = &Arc<DaemonSetting>> {
        self.daemons.settings.values()
    }

    pub fn daemon_sets(&self) -> impl Iterator<Item = &Arc<DaemonSet>> {
        self.daemons.native.values()
    }

    pub(crate) fn settings_in<'a>(
        &'a self,
        namespace: &'a Name,
    ) -> impl Iterator<Item = &'a Arc<DaemonSetting>> {
        self.settings().filter(move |setting| setting.meta.namespace == *namespace)
    }
}
