//! Where the money goes: each moment of each machine is booting, empty or in use.

use ebbtide_engine::Instant;
use ebbtide_engine::model::{Amount, Name, Pod};
use foldhash::HashMap;
use serde::Serialize;

use super::level::Level;
use super::{Machine, rounded};

/// The parts add up to the cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CostSplit {
    pub work: f64,
    pub daemons: f64,
    pub booting: f64,
    pub empty: f64,
    /// What no pod requested of the nodes that were in use.
    pub leftovers: f64,
}

impl CostSplit {
    pub fn parts(&self) -> [(&'static str, f64); 5] {
        [
            ("requested work", self.work),
            ("daemons", self.daemons),
            ("booting", self.booting),
            ("empty nodes", self.empty),
            ("leftovers", self.leftovers),
        ]
    }

    /// Each split with the cost that it is to be scaled to.
    pub(super) fn sum(splits: impl Iterator<Item = (Self, f64)>) -> Self {
        let mut sum = Self::default();
        for (split, cost) in splits {
            let whole: f64 = split.parts().iter().map(|(_, part)| part).sum();
            if whole <= 0.0 {
                // A commitment is paid for even if no machine runs.
                sum.empty += cost;
                continue;
            }
            let add = |sum: &mut f64, part: f64| *sum = rounded(*sum + part / whole * cost);
            add(&mut sum.work, split.work);
            add(&mut sum.daemons, split.daemons);
            add(&mut sum.booting, split.booting);
            add(&mut sum.empty, split.empty);
            add(&mut sum.leftovers, split.leftovers);
        }
        sum
    }
}

/// In hourly prices × milliseconds.
#[derive(Clone, Debug, Default)]
pub(super) struct SplitMeter {
    split: CostSplit,
    /// In millionths.
    booting: Level,
    nodes: HashMap<Name, NodeMeter>,
}

#[derive(Clone, Debug)]
struct NodeMeter {
    price: f64,
    weight: f64,
    since: Instant,
    /// Other than daemons.
    pods: i32,
    work: f64,
    daemons: f64,
}

impl NodeMeter {
    fn settle(&mut self, split: &mut CostSplit, now: Instant) {
        let spent = self.price * (now - std::mem::replace(&mut self.since, now)).millis() as f64;
        if self.pods == 0 {
            split.empty += spent;
            return;
        }
        let whole = self.weight.max(self.work + self.daemons).max(1.0);
        split.work += spent * self.work / whole;
        split.daemons += spent * self.daemons / whole;
        split.leftovers += spent * (whole - self.work - self.daemons) / whole;
    }
}

impl SplitMeter {
    pub(super) fn count_booting(&mut self, price: f64, sign: i32, now: Instant) {
        self.booting.change((price * 1e6) as Amount * Amount::from(sign), now);
    }

    pub(super) fn add_node(&mut self, name: &Name, machine: &Machine, price: f64, now: Instant) {
        let weight = machine.weight();
        let node = NodeMeter { price, weight, since: now, pods: 0, work: 0.0, daemons: 0.0 };
        self.nodes.insert(name.clone(), node);
    }

    pub(super) fn remove_node(&mut self, name: &Name, now: Instant) {
        if let Some(mut node) = self.nodes.remove(name) {
            node.settle(&mut self.split, now);
        }
    }

    pub(super) fn count_pod(&mut self, pod: &Pod, sign: i32, now: Instant) {
        let Some(node) = pod.node.as_ref().and_then(|name| self.nodes.get_mut(name)) else {
            return;
        };
        node.settle(&mut self.split, now);
        let weight = f64::from(sign) * Machine::of(&pod.shape.requests).weight();
        if pod.is_daemon() {
            node.daemons += weight;
        } else {
            node.work += weight;
            node.pods += sign;
        }
    }

    pub(super) fn at(&self, end: Instant) -> CostSplit {
        let mut split =
            CostSplit { booting: self.booting.integral(end) as f64 / 1e6, ..self.split };
        let mut nodes = Vec::from_iter(&self.nodes);
        nodes.sort_unstable_by_key(|(name, _)| *name);
        for (_, node) in nodes {
            node.clone().settle(&mut split, end);
        }
        split
    }
}
