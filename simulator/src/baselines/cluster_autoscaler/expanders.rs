//! Which of the groups that could help is scaled up. None of the expanders looks at price.

use super::estimator::{Estimate, share};
use super::{ClusterAutoscaler, Group};
use crate::baselines::state::State;
use crate::scenario::cluster_autoscaler::Expander;

impl ClusterAutoscaler<'_> {
    /// Each expander keeps its best options for the next, and chance picks among those left.
    pub(super) fn expand(
        &mut self,
        state: &State<'_>,
        mut options: Vec<(Group, Estimate)>,
    ) -> Option<(Group, Estimate)> {
        for expander in self.settings.expanders.iter().take_while(|own| **own != Expander::Random) {
            let scores = Vec::from_iter(
                options.iter().map(|(group, own)| self.score(state, *expander, *group, own)),
            );
            let best = scores.iter().copied().fold(f64::MIN, f64::max);
            let mut scores = scores.into_iter();
            options.retain(|_| scores.next() == Some(best));
        }
        let count = options.len() as u64;
        (count > 0).then(|| options.swap_remove((self.chance.bits() % count) as usize))
    }

    /// The highest wins.
    fn score(
        &self,
        state: &State<'_>,
        expander: Expander,
        group: Group,
        estimate: &Estimate,
    ) -> f64 {
        match expander {
            Expander::LeastWaste => {
                let capacity = &state.pools[group.pool].types[group.instance_type].capacity;
                share(&estimate.placed.resources, capacity) / f64::from(estimate.nodes)
            }
            Expander::MostPods => estimate.placed.pods.into(),
            Expander::LeastNodes => -f64::from(estimate.nodes),
            Expander::Priority => {
                let name = group.name(state);
                let matching =
                    self.settings.priorities.iter().filter(|(_, pattern)| pattern.is_match(&name));
                matching.map(|(priority, _)| *priority as f64).fold(f64::MIN, f64::max)
            }
            Expander::Random => 0.0,
        }
    }
}
