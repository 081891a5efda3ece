use std::io;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Logs to standard error. `level` is Escalator's: up to 2 errors, 3 warnings, 4 news, 5 detail.
pub fn start_logging(level: u8, format: LogFormat) {
    let level = match level {
        0..=2 => Level::ERROR,
        3 => Level::WARN,
        4 => Level::INFO,
        _ => Level::DEBUG,
    };
    // Libraries log requests and replies, which may hold secrets.
    let ours = Targets::new().with_target("ebbtide", level);
    let lines =
        tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(io::stderr);
    // Setting up fails only if the program has a subscriber of its own.
    let _ = match format {
        LogFormat::Text => lines.finish().with(ours).try_init(),
        LogFormat::Json => lines.json().flatten_event(true).finish().with(ours).try_init(),
    };
}
