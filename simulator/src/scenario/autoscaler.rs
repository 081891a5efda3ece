//! Which program scales a scenario's groups, and the settings of the models of other autoscalers.

use std::collections::BTreeMap;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Config, Span};
use ebbtide_formats::input::{BadInput, Field};
use ebbtide_formats::schema::Embedded;
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::Files;
use super::{cluster_autoscaler, karpenter};
use crate::autoscaler_kind::AutoscalerKind;

#[derive(Deserialize, JsonSchema)]
pub(super) struct AutoscalerKeys {
    /// What scales the node groups: Ebbtide's engine, or a model of another program.
    #[serde(default)]
    autoscaler: AutoscalerKind,
    /// By node group, the settings of its NodePool.
    #[serde(default)]
    karpenter: BTreeMap<Name, karpenter::NodePool>,
    /// The flags of Karpenter's controller.
    #[serde(default)]
    karpenter_flags: karpenter::Flags,
    /// Cluster Autoscaler's flags.
    cluster_autoscaler: Embedded<cluster_autoscaler::Flags>,
}

/// Those of both models are read and checked, so that one scenario serves all three autoscalers.
#[derive(Clone, Debug)]
pub(crate) struct AutoscalerSettings {
    pub kind: AutoscalerKind,
    pub node_pools: BTreeMap<Name, karpenter::NodePool>,
    pub karpenter: karpenter::Flags,
    pub cluster_autoscaler: cluster_autoscaler::Settings,
}

impl AutoscalerKeys {
    pub(super) fn build(
        self,
        root: Field<'_>,
        configs: &[&Config],
        files: &Files<'_>,
    ) -> Result<AutoscalerSettings, BadInput> {
        let groups = configs.iter().flat_map(|config| &config.groups);
        let names = Vec::from_iter(groups.map(|group| &*group.name));
        if self.autoscaler.is_model() && names.is_empty() {
            let needs = "a config with the node groups that the `autoscaler` is to scale";
            return Err(root.get("config").expected(needs));
        }
        let pools = root.get("karpenter").only(&names)?;
        for (name, field) in pools.entries()? {
            self.karpenter.get(name).map_or(Ok(()), |pool| pool.check(field))?;
        }
        self.karpenter_flags.check(root.get("karpenter_flags"))?;
        Ok(AutoscalerSettings {
            kind: self.autoscaler,
            node_pools: self.karpenter,
            karpenter: self.karpenter_flags,
            cluster_autoscaler: cluster_autoscaler::read(files.field(&self.cluster_autoscaler))?,
        })
    }
}

impl AutoscalerSettings {
    pub(super) fn not_modelled(&self) -> Vec<Name> {
        match self.kind {
            AutoscalerKind::Ebbtide => Vec::new(),
            AutoscalerKind::Karpenter => {
                let of_pools = self.node_pools.values().flat_map(karpenter::NodePool::not_modelled);
                of_pools.chain(self.karpenter.not_modelled()).collect()
            }
            AutoscalerKind::ClusterAutoscaler => self.cluster_autoscaler.not_modelled.clone(),
        }
    }

    /// The longest that a model can do nothing for a pending pod, and then still help it.
    pub(crate) fn longest_wait(&self) -> Option<Span> {
        let flags = &self.cluster_autoscaler.flags;
        match self.kind {
            AutoscalerKind::Ebbtide => None,
            AutoscalerKind::Karpenter => {
                let emptied = self.node_pools.values().filter_map(|pool| pool.consolidate_after);
                Some(Span::from_secs(30 * 60) + emptied.max().unwrap_or_default())
            }
            AutoscalerKind::ClusterAutoscaler => Some(
                flags.max_node_provision_time
                    + flags.max_node_group_backoff_duration
                    + flags.new_pod_scale_up_delay
                    + flags.scale_down_delay_after_add
                    + flags.scale_down_unneeded_time
                    + flags.scan_interval,
            ),
        }
    }
}
