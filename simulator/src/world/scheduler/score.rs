//! kube-scheduler's two scores for resources, in a form that a search tree can bound.
//!
//! With `c` and `m` the shares of a node's CPU and memory that are requested, least-allocated
//! scoring takes `(c + m) / 2` off its score, and balanced allocation `|c - m| / 2`. Their sum is
//! the greater of two terms, and a new pod adds the same to each term on all nodes of one size.

use ebbtide_engine::model::{Amount, Pod};

use super::capacity::narrow;
use crate::scenario::{SchedulerSettings, Scoring};

/// A share of 1.
const WHOLE: i64 = 1 << 30;
/// The penalty that costs a node all of one score.
pub(super) const WHOLE_SCORE: i64 = 2 * WHOLE;

/// CPU and memory, of one pod or of all on a node.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    requested: [Amount; 2],
    /// For allocation, a pod that requests none still weighs something.
    non_zero: [Amount; 2],
}

impl Load {
    pub(super) fn of(pod: &Pod) -> Self {
        let (cpu, memory) = (pod.shape.requests.cpu, pod.shape.requests.memory);
        let or = |asked: Amount, default| if asked == 0 { default } else { asked };
        Self { requested: [cpu, memory], non_zero: [or(cpu, 100), or(memory, 200 << 20)] }
    }

    pub(super) fn add(&mut self, other: Self, sign: Amount) {
        for at in 0..2 {
            self.requested[at] += sign * other.requested[at];
            self.non_zero[at] += sign * other.non_zero[at];
        }
    }

    /// kube-scheduler gives such a pod no score for balance.
    pub(super) fn is_best_effort(&self) -> bool {
        self.requested == [0, 0]
    }

    pub(super) fn penalties(&self, size: [Amount; 2], settings: &SchedulerSettings) -> Penalties {
        // The cap keeps the sums in range on a node that is absurdly overfull.
        let share = |load: [Amount; 2], at: usize| {
            let share = narrow(load[at]) as f64 / narrow(size[at]).max(1) as f64;
            (share.min(2.0) * WHOLE as f64) as i64
        };
        let allocated = share(self.non_zero, 0) + share(self.non_zero, 1);
        let is_balanced = settings.balanced_allocation && !size.contains(&0);
        Penalties {
            allocation: match settings.scoring {
                Scoring::LeastAllocated => allocated,
                Scoring::MostAllocated => -allocated,
            },
            skew: i64::from(is_balanced) * (share(self.requested, 0) - share(self.requested, 1)),
        }
    }
}

/// A node's penalty is `allocation + |skew|`, after a pod's have been added to its own.
#[derive(Clone, Copy)]
pub(super) struct Penalties {
    pub allocation: i64,
    /// Positive if more of the CPU is requested than of the memory.
    pub skew: i64,
}
