//! Lists a kind, then follows it. A broken watch resumes from the last version that it saw.
//!
//! kube's own watcher does not say when it has caught up after an error, and the engine must know.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use ebbtide_engine::host::WATCH_TIMEOUT;
use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_formats::input::Value;
use ebbtide_formats::manifests::{Stored, read_stored};
use ebbtide_remote::{Backoff, Effect, Fault};
use futures_util::{AsyncBufReadExt, StreamExt};
use kube::api::WatchParams;
use serde::Deserialize;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep_until, timeout};

use crate::api::parse;
use crate::pages::Pages;
use crate::{Api, Kind};

/// The server ends each watch after this long, so longer silence means a dead connection.
const WATCH_SECONDS: u32 = LONGEST_SILENCE.as_secs() as u32 - 10;
const LONGEST_SILENCE: Duration = Duration::from_millis(WATCH_TIMEOUT.millis() as u64);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
/// A failure after this long is the first of a new series.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// A resumed watch first gets what it has missed, with no mark at the end. It has caught up once it
/// falls quiet or, on a busy kind, has run for the longer time.
const CAUGHT_UP_WHEN_QUIET_FOR: Duration = Duration::from_millis(500);
const CAUGHT_UP_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Change {
    /// An object was added or updated, or was listed again unchanged.
    Seen(Object),
    Gone(ObjectKey),
    /// These are all the objects of the kind, and each has been sent. Any other is gone.
    Listed(Kind, BTreeSet<ObjectKey>),
    /// Changes go unseen until the next [`Change::Listed`] or [`Change::Resumed`].
    Broken(Kind, Fault),
    /// The changes that were missed have been sent.
    Resumed(Kind),
}

#[derive(Deserialize)]
struct WatchEvent {
    #[serde(rename = "type")]
    what: String,
    object: Value,
}

/// Sends the changes to objects that match `fields`, a field selector, until nobody receives them.
pub async fn watch<T: From<Change>>(api: Api, kind: Kind, fields: String, to: Sender<T>) {
    let mut watcher =
        Watcher { api, kind, fields, to, version: None, listed: None, is_stale: false };
    let mut backoff = Backoff::up_to(LONGEST_BACKOFF);
    let mut has_failed = false;
    while !watcher.to.is_closed() {
        let began = Instant::now();
        let result = watcher.watch_once().await;
        if began.elapsed() > STABLE_AFTER {
            backoff = Backoff::up_to(LONGEST_BACKOFF);
            has_failed = false;
        }
        let Err(fault) = result else {
            // A server that ends every watch at once must not be asked in a tight loop.
            sleep_until(began + Duration::from_secs(1)).await;
            continue;
        };
        if needs_a_list(&fault, has_failed) {
            watcher.version = None;
        }
        // One dropped connection is resumed as fast as a watch that has timed out, so it is not reported.
        let was_dropped = fault.status.is_none() && began.elapsed() < LONGEST_SILENCE;
        if has_failed || !was_dropped || watcher.version.is_none() {
            watcher.is_stale = true;
            watcher.send(Change::Broken(kind, fault.clone())).await;
        }
        has_failed = true;
        backoff.pause_after(&fault).await;
    }
}

/// Whether the watch can never go on from its version.
fn needs_a_list(fault: &Fault, has_failed_before: bool) -> bool {
    match fault.status {
        // The version is forgotten or invalid, or the kind's CRD is gone with all its objects.
        Some(400 | 404 | 410 | 422) => true,
        // The cluster has been restored from a backup.
        Some(_) => fault.to_string().contains("Too large resource version"),
        // An unreadable line may have been cut short, but not twice.
        None => fault.effect == Effect::Refused && has_failed_before,
    }
}

struct Watcher<T> {
    api: Api,
    kind: Kind,
    fields: String,
    to: Sender<T>,
    /// Every change up to this one has been sent. `None` if a list is needed.
    version: Option<String>,
    /// The keys of a list, until a watch is accepted: a list without a watch would go stale.
    listed: Option<BTreeSet<ObjectKey>>,
    /// Whether the last state sent to the receiver is [`Change::Broken`].
    is_stale: bool,
}

impl<T: From<Change>> Watcher<T> {
    async fn send(&self, change: Change) {
        // The caller's loop ends once the receiver has gone.
        let _ = self.to.send(change.into()).await;
    }

    async fn watch_once(&mut self) -> Result<(), Fault> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list().await?,
        };
        self.follow(&version).await
    }

    /// Returns the list's version.
    async fn list(&mut self) -> Result<String, Fault> {
        let mut keys = BTreeSet::new();
        let mut pages = Pages::lean(&self.api, self.kind, &self.fields);
        let mut backoff = Backoff::up_to(LONGEST_BACKOFF);
        while let Some(page) = pages.next().await.transpose() {
            match page {
                Ok(page) => {
                    for stored in page {
                        keys.extend(stored.key.clone());
                        self.send_seen(stored).await;
                    }
                }
                // To start again from the first page would add to an overloaded server's work.
                Err(fault) if fault.status == Some(429) => {
                    self.send(Change::Broken(self.kind, fault.clone())).await;
                    backoff.pause_after(&fault).await;
                }
                Err(fault) => return Err(fault),
            }
        }
        self.listed = Some(keys);
        self.version = Some(pages.version.clone());
        Ok(pages.version)
    }

    async fn send_seen(&self, stored: Stored) {
        if let Some(fault) = stored.fault {
            tracing::warn!("an object cannot be read in full: {fault}");
        }
        if let Some(object) = stored.object {
            self.send(Change::Seen(object)).await;
        }
    }

    /// Returns when the server ends the watch.
    async fn follow(&mut self, version: &str) -> Result<(), Fault> {
        let params = WatchParams::default().fields(&self.fields).timeout(WATCH_SECONDS);
        let request = self.kind.requests(None).watch(&params, version).map_err(Fault::refused)?;
        let reply = timeout(LONGEST_SILENCE, self.api.client.request_stream(request)).await;
        let body =
            reply.map_err(|_| self.api.timed_out())?.map_err(|error| self.api.fault(error))?;
        let mut lines = pin!(body.lines());
        if let Some(keys) = self.listed.take() {
            self.is_stale = false;
            self.send(Change::Listed(self.kind, keys)).await;
        }
        let opened = Instant::now();
        loop {
            let longest_wait =
                if self.is_stale { CAUGHT_UP_WHEN_QUIET_FOR } else { LONGEST_SILENCE };
            let is_quiet = match timeout(longest_wait, lines.next()).await {
                Ok(Some(line)) => {
                    self.handle_line(&line.map_err(|error| self.api.broken(&error))?).await?;
                    false
                }
                Ok(None) => return Ok(()),
                Err(_) if self.is_stale => true,
                Err(_) => return Err(self.api.timed_out()),
            };
            if self.is_stale && (is_quiet || opened.elapsed() >= CAUGHT_UP_AFTER) {
                self.is_stale = false;
                self.send(Change::Resumed(self.kind)).await;
            }
        }
    }

    async fn handle_line(&mut self, line: &str) -> Result<(), Fault> {
        let WatchEvent { what, object } = parse(line).map_err(Fault::refused)?;
        let text = |value: Option<&Value>| value.and_then(Value::as_text).unwrap_or("").to_owned();
        if what == "ERROR" {
            let code = text(object.get("code")).parse().unwrap_or(500);
            let mut fault = Fault::from_status(code, text(object.get("message")));
            let seconds =
                text(object.get("details").and_then(|details| details.get("retryAfterSeconds")));
            fault.retry_after = seconds.parse().ok().map(Duration::from_secs);
            return Err(fault);
        }
        let version = text(object.get("metadata").and_then(|meta| meta.get("resourceVersion")));
        // A watch from no version would start at the present, and miss deletions.
        if !version.is_empty() {
            self.version = Some(version);
        }
        if what == "BOOKMARK" {
            return Ok(());
        }
        match read_stored(self.kind.name, object) {
            Stored { key: Some(key), .. } if what == "DELETED" => {
                self.send(Change::Gone(key)).await
            }
            stored => self.send_seen(stored).await,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_that_is_lost_for_good_needs_a_list() {
        for (status, message, is_needed) in [
            (410, "too old resource version: 1 (9)", true),
            (504, "Timeout: Too large resource version: 9, current: 1", true),
            (404, "the server could not find the requested resource", true),
            (504, "upstream timed out", false),
            (429, "Too many requests", false),
            (401, "Unauthorized", false),
        ] {
            assert_eq!(
                needs_a_list(&Fault::from_status(status, message), true),
                is_needed,
                "{message}"
            );
        }
        assert!(!needs_a_list(&Fault::new(Effect::Unknown, "connection refused"), true));
        let unreadable = Fault::refused("the reply is not an API server's");
        assert_eq!([false, true].map(|again| needs_a_list(&unreadable, again)), [false, true]);
    }
}
