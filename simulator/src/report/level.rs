//! A quantity over time.

use ebbtide_engine::Instant;
use ebbtide_engine::model::Amount;

/// Its integral is `level × end − moment`, so a change costs no more than
/// two additions.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Level {
    pub level: Amount,
    moment: Amount,
}

impl Level {
    pub(super) fn change(&mut self, by: Amount, now: Instant) {
        self.level += by;
        self.moment += by * Amount::from(now.millis());
    }

    /// In units × milliseconds.
    pub(super) fn integral(self, end: Instant) -> Amount {
        self.level * Amount::from(end.millis()) - self.moment
    }
}
