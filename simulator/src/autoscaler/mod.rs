//! What the world needs of the program that scales it. The world sends inputs and carries out
//! actions, and knows nothing of an autoscaler's state.

mod ebbtide;

use ebbtide_engine::host::InheritedRequest;
use ebbtide_engine::model::{Name, Shared, Uid};
use ebbtide_engine::{Decision, Instant, Now};
use ebbtide_formats::manifests::Preferences;

use crate::Observer;
use crate::scenario::Feed;
pub(crate) use ebbtide::Ebbtide;

/// Why the simulated cloud refuses an offering that it has none of.
pub(crate) const OUT_OF_STOCK: &str = "it is out of stock";

pub(crate) type Input = ebbtide_engine::host::Input<Feed>;

pub(crate) trait Autoscaler {
    /// Takes in one input, and shows `observer` the events that it became.
    fn handle(&mut self, now: Now, input: Input, observer: &mut dyn Observer) -> Reaction;

    /// The process dies. The next input is `Started`, and goes to a new process.
    fn crash(&mut self, has_journal: bool);

    /// A pod that is about to be created has these preferences, which events do not carry.
    fn learn_preferences(&mut self, _pod: &Uid, _preferences: &Shared<Preferences>) {}

    /// Skips periodic scans that would decide nothing, given that no input comes before `until`.
    /// The timer is due at `first`, and skipping fewer than `fewest` scans is not worth a try.
    fn skip_idle_scans(&mut self, _first: Now, _until: Instant, _fewest: i64) -> Option<Skipped> {
        None
    }
}

/// What an autoscaler made of one input.
#[derive(Default)]
pub(crate) struct Reaction {
    /// Its requests, and its holds and notes unless they repeat the last scan's.
    pub decisions: Vec<Decision>,
    /// When it next wants `Event::Timer`, in place of any earlier timer.
    pub timer: Option<Instant>,
    /// The requests that a crashed process left unanswered.
    pub inherited: Vec<InheritedRequest>,
    /// Present if the input led to a periodic scan.
    pub scan: Option<Scan>,
    /// How many events it handled.
    pub events: u64,
}

pub(crate) struct Scan {
    /// The node groups that launch nothing because their launches have failed.
    pub backed_off: Vec<Name>,
}

pub(crate) struct Skipped {
    pub scans: u64,
    pub last_scan: Instant,
    pub next_scan: Instant,
}
