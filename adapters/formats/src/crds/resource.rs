//! The three kinds, and what they are called.

use crate::crds::member::Members;
use crate::crds::{check, table};
use crate::input::{BadInput, Field};

pub const GROUP_VERSION: &str = "datadoghq.com/v1alpha1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    /// An ExtendedDaemonSet.
    Daemon,
    /// An ExtendedDaemonSetReplicaSet: one version of a daemon's template.
    Revision,
    /// An ExtendedDaemonsetSetting: other resources for a daemon on some nodes.
    Setting,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Daemon, Self::Revision, Self::Setting];

    pub const fn kind(self) -> &'static str {
        match self {
            Self::Daemon => "ExtendedDaemonSet",
            Self::Revision => "ExtendedDaemonSetReplicaSet",
            // The small `s` in "set" is upstream's.
            Self::Setting => "ExtendedDaemonsetSetting",
        }
    }

    pub const fn plural(self) -> &'static str {
        match self {
            Self::Daemon => "extendeddaemonsets",
            Self::Revision => "extendeddaemonsetreplicasets",
            Self::Setting => "extendeddaemonsetsettings",
        }
    }

    /// The first fault that the API server's strict validation would find in `object`, without
    /// looking into its `metadata` or `status`.
    ///
    /// Scalars are read as leniently as in other files, and a null counts as absent.
    pub fn check(self, object: Field<'_>) -> Result<(), BadInput> {
        check::check_object(self.members(), object)
    }

    /// `spec` and `status`.
    pub(crate) const fn members(self) -> Members {
        match self {
            Self::Daemon => table::DAEMON,
            Self::Revision => table::REVISION,
            Self::Setting => table::SETTING,
        }
    }
}
