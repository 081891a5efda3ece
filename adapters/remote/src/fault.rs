use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

use ebbtide_engine::Outcome;

/// A call that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Fault {
    pub effect: Effect,
    /// The HTTP status, if there was a reply.
    pub status: Option<u16>,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
    message: String,
}

/// What a failed write may have done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The write had no effect, and trying again would not help.
    Refused,
    /// The write had no effect, but a later try may succeed.
    Deferred,
    /// The write may have gone through.
    Unknown,
}

impl Fault {
    /// The message is partly the other side's, and ends up in logs and Events.
    pub fn new(effect: Effect, message: impl Display) -> Self {
        const MAX_CHARS: usize = 900;
        let message = message.to_string();
        let on_one_line = message.chars().map(|c| if c.is_control() { ' ' } else { c });
        let message = on_one_line.take(MAX_CHARS).collect();
        Self { effect, status: None, retry_after: None, message }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(Effect::Refused, message)
    }

    /// A reply with an error status.
    pub fn from_status(status: u16, message: impl Display) -> Self {
        let effect = match status {
            429 => Effect::Deferred,
            408 | 500.. => Effect::Unknown,
            _ => Effect::Refused,
        };
        Self { status: Some(status), ..Self::new(effect, message) }
    }

    /// The same fault, for a call that changes nothing.
    #[must_use]
    pub fn of_a_read(self) -> Self {
        match self.effect {
            Effect::Unknown => Self { effect: Effect::Deferred, ..self },
            _ => self,
        }
    }

    pub fn into_outcome(self) -> Outcome {
        let cause = self.message.into();
        match self.effect {
            Effect::Refused => Outcome::Failed(cause),
            Effect::Deferred => Outcome::Deferred(cause),
            Effect::Unknown => Outcome::Unknown(cause),
        }
    }

    #[must_use]
    pub fn with_advice(self, advice: impl Display) -> Self {
        Self { message: format!("{}; {advice}", self.message.trim_end_matches('.')), ..self }
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let effect = if error.is_connect() { Effect::Deferred } else { Effect::Unknown };
        // A URL may hold a secret.
        Self::new(effect, causes(&error.without_url()))
    }
}

/// An error with its sources, which is where HTTP clients keep what went wrong.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |&error| error.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    text
}
