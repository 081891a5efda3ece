//! The binary, as scripts use it.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod decide;
mod explain;
mod fit;
mod history;
mod job_files;
mod kit;
mod manual;
mod outputs;
mod simulate;
mod stress;
mod studies;
mod varying;
mod version_1;
mod waits;
