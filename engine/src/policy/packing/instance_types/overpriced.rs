//! A type that was launched for an unusual job may cost far more than the usual jobs need to. They
//! would keep such a node running for good, so it stays tainted. It is untainted only for a job that
//! has no cheaper type, or that adds little to its life.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::choice::Market;
use super::oversized::added_share;
use crate::lifecycle::NodeState;
use crate::model::{INSTANCE_TYPE_LABEL, Labelled, Name};
use crate::policy::packing::PackingGroup;
use crate::policy::packing::batches::Batch;
use crate::policy::packing::node_entry::NodeEntry;
use crate::policy::packing::planner::Planner;
use crate::{Reason, Span};

/// A smaller saving may be only the chance mix of the last jobs.
const LEAST_SAVING_PERCENT: i64 = 15;

impl PackingGroup<'_> {
    /// Finds the overpriced among the types that the group has had, if it has learned anything new.
    pub(in crate::policy::packing) fn compare_prices(&mut self) {
        // No event marks the end of a back-off, so the review after one must compare too.
        let is_backed_off = self.own().types.active_back_offs(self.now.instant).next().is_some();
        if !core::mem::replace(&mut self.own_mut().types.must_compare_prices, is_backed_off) {
            return;
        }
        let overpriced = match self.packing.empty_after {
            None => self.overpriced_types(),
            Some(_) => BTreeMap::new(),
        };
        if !overpriced.keys().eq(self.own().types.overpriced.keys()) {
            for id in Vec::from_iter(self.table.of_group(self.position).filter_map(|own| own.id)) {
                self.table.mark_stale(id);
            }
        }
        self.own_mut().types.overpriced = overpriced;
    }

    fn overpriced_types(&mut self) -> BTreeMap<Name, (Name, u32)> {
        let offerings = self.offerings_for(&BTreeSet::new());
        let is_for_any_pod = |index| {
            offerings.types.iter().any(|own| own.index == index && own.caveats.is_empty())
                && (0..offerings.places.len()).any(|place| offerings.is_available(index, place))
        };
        let usual = [false, true].map(|has_accelerators| {
            offerings.likely_type(&offerings.usual_pods.median(has_accelerators)?, is_for_any_pod)
        });
        let run_time = self.own().history.run_times.mean();
        let launch = self.timing().cost_of_a_launch();
        let types = self.own().types.observed.keys().filter_map(|name| {
            let index = offerings.catalog.index_of(name)?;
            let usual = usual[usize::from(offerings.has_accelerators(index))]?;
            let percent = offerings.saving_percent(index, usual);
            (percent >= LEAST_SAVING_PERCENT && run_time.times(percent, 100) > launch).then(|| {
                (name.clone(), (offerings.instance_type(usual).name.clone(), percent as u32))
            })
        });
        types.collect()
    }

    /// Set if the node is overpriced.
    pub(super) fn cheaper_type_for(&self, node: &NodeEntry) -> Option<Reason> {
        let name =
            node.is_overpriced.then(|| self.node(&node.name).label(INSTANCE_TYPE_LABEL))??;
        let (instance_type, saving_percent) = self.own().types.overpriced.get(name)?.clone();
        Some(Reason::Overpriced { instance_type, saving_percent })
    }
}

impl Planner<'_> {
    /// Takes those overpriced nodes out of `nodes` on which a job of the batch would lose more than
    /// a launch costs.
    pub(super) fn leave_out_overpriced(&self, nodes: &mut Vec<usize>, batch: &Batch) {
        let mut instead = BTreeMap::new();
        nodes.retain(|&index| {
            let node = &self.table.nodes[index];
            let input =
                self.input_of(node).filter(|_| node.is_overpriced && node.is(NodeState::Tainted));
            let Some(at) = input else { return true };
            let new_type = *instead.entry(at).or_insert_with(|| self.type_to_launch(at, batch));
            new_type.and_then(|new_type| self.is_launch_cheaper(at, node, new_type, batch))
                != Some(true)
        });
    }

    /// `None` if the group of this input can launch nothing for the batch.
    fn type_to_launch(&self, at: usize, batch: &Batch) -> Option<usize> {
        let (mut market, need) = Market::for_one(self, batch);
        let reach = self.best_reaches(&mut market, batch).swap_remove(at)?;
        let usable = BTreeSet::from_iter(self.usable_types(&market, at, &reach, &need));
        market.of(at).likely_type(&batch.need, |index| usable.contains(&index))
    }

    fn is_launch_cheaper(
        &self,
        at: usize,
        node: &NodeEntry,
        new_type: usize,
        batch: &Batch,
    ) -> Option<bool> {
        let input = &self.inputs[at];
        let offerings = &input.types.as_ref()?.offerings;
        let name = self.trial.cluster().node_at(node.id?)?.label(INSTANCE_TYPE_LABEL)?;
        let old_type = offerings.catalog.index_of(name)?;
        let used = self.table.sums(input.position).used;
        let timing = self.memory.timing(self.config, input.position, used, self.now)?;
        let run_time = timing.history.run_times.of_new(&batch.pods[0]);
        let added_life = Span::from_millis(added_share(run_time.millis(), run_time, node));
        let percent = offerings.saving_percent(old_type, new_type);
        let cost = |time: Span, index| {
            i128::from(time.millis()) * i128::from(offerings.instance_type(index).price.0)
        };
        Some(
            percent >= LEAST_SAVING_PERCENT / 2
                && cost(added_life.times(percent, 100), old_type)
                    > cost(timing.cost_of_a_launch(), new_type),
        )
    }
}
