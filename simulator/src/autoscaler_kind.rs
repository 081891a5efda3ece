//! The programs that can scale a simulated cluster.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum AutoscalerKind {
    #[default]
    Ebbtide,
    Karpenter,
    ClusterAutoscaler,
}

/// How far a model was from the real program in the worst of its recorded runs, in percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ModelError {
    pub cost_percent: u32,
    pub mean_wait_percent: u32,
}

impl AutoscalerKind {
    /// Its name in a scenario.
    pub fn code(self) -> &'static str {
        self.into()
    }

    pub fn is_model(self) -> bool {
        self != Self::Ebbtide
    }

    /// `None` for Ebbtide, whose own engine runs. A test holds these to the recordings.
    pub fn model_error(self) -> Option<ModelError> {
        let (cost_percent, mean_wait_percent) = match self {
            Self::Ebbtide => return None,
            Self::Karpenter => (12, 4),
            Self::ClusterAutoscaler => (8, 3),
        };
        Some(ModelError { cost_percent, mean_wait_percent })
    }
}

impl fmt::Display for AutoscalerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ebbtide => "Ebbtide",
            Self::Karpenter => "Karpenter",
            Self::ClusterAutoscaler => "Cluster Autoscaler",
        })
    }
}
