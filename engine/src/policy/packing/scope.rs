//! Which groups and pods take part in a plan: the groups that are due, the pending pods that those
//! could serve, the groups that could serve those pods, and so on.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::pending::{PendingPods, groups_for};
use crate::Config;
use crate::model::{NodeRules, Pod, Shared};

pub(super) struct Scope<'a> {
    config: &'a Config,
    dry_mode: bool,
    /// By position.
    has_joined: Vec<bool>,
    /// The node rules of the pods.
    pub rules: BTreeSet<Shared<NodeRules>>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(config: &'a Config, dry_mode: bool) -> Self {
        let has_joined = alloc::vec![false; config.groups.len()];
        Self { config, dry_mode, has_joined, rules: BTreeSet::new() }
    }

    pub(super) fn may_have(&self, position: usize) -> bool {
        let group = &self.config.groups[position];
        group.dry_mode == self.dry_mode && group.packing().is_some()
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = usize> {
        (0..self.has_joined.len()).filter(|&position| self.has_joined[position])
    }

    /// Returns whether the group is new to the scope.
    pub(super) fn add(&mut self, position: usize) -> bool {
        self.may_have(position) && !core::mem::replace(&mut self.has_joined[position], true)
    }

    /// Adds pods that are to move, and all that follows. Returns the groups that are new.
    pub(super) fn widen<'p>(
        &mut self,
        moving: impl Iterator<Item = &'p Pod>,
        pending: &PendingPods,
    ) -> Vec<usize> {
        let mut added = Vec::new();
        // A cap on spending is shared by all groups.
        if self.config.packing.max_hourly_spend.is_some() {
            added.extend((0..self.has_joined.len()).filter(|&position| self.add(position)));
        }
        for rules in moving.map(|pod| &pod.shape.rules.nodes) {
            if self.rules.insert(rules.clone()) {
                added.extend(
                    groups_for(self.config, rules).into_iter().filter(|&own| self.add(own)),
                );
            }
        }
        loop {
            let before = added.len();
            for (rules, pods) in pending.by_rules() {
                if pods.groups.iter().any(|&own| self.has_joined[own])
                    && self.rules.insert(rules.clone())
                {
                    added.extend(pods.groups.iter().filter(|&&own| self.add(own)));
                }
            }
            if added.len() == before {
                return added;
            }
        }
    }

    /// The scopes that its groups would have had if each had been due alone.
    pub(super) fn into_independent_parts(self, pending: &PendingPods) -> Vec<Self> {
        if self.groups().count() == 1 {
            return Vec::from([self]);
        }
        let mut parts: Vec<Self> = Vec::new();
        for position in self.groups() {
            if !parts.iter().any(|part| part.has_joined[position]) {
                let mut part = Self::new(self.config, self.dry_mode);
                part.add(position);
                part.widen(core::iter::empty(), pending);
                parts.push(part);
            }
        }
        parts
    }

    /// How many of the pending pods take part.
    pub(super) fn count(&self, pending: &PendingPods) -> usize {
        self.rules.iter().filter_map(|rules| pending.with_rules(rules)).map(|own| own.count).sum()
    }

    /// Whether the pod is pending, and left to another plan.
    pub(super) fn leaves_out(&self, pod: &Pod) -> bool {
        pod.wants_node() && !self.rules.contains(&pod.shape.rules.nodes)
    }
}
