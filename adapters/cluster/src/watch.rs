//! Lists a kind, then follows it.
//!
//! kube's own watcher does not say when it has caught up after an error, and the engine must know.
//! So any break here is reported, and mended by a new list.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_input::Value;
use ebbtide_manifests::{Stored, read_stored};
use ebbtide_remote::{Backoff, Effect, Fault};
use futures_util::{AsyncBufReadExt, StreamExt};
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, timeout};

use crate::api::{escaped, parse, request};
use crate::{Api, Kind};

const PAGE_SIZE: u32 = 500;
/// The server ends each watch after this long, so longer silence means a dead connection.
const WATCH_SECONDS: u64 = 50;
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 10);

#[derive(Debug)]
pub enum Change {
    /// It may be as it was.
    Seen(Object),
    Gone(ObjectKey),
    /// These are all the objects of the kind, and each has been sent. Any other is gone.
    Listed(Kind, BTreeSet<ObjectKey>),
    /// Changes go unseen until the next [`Change::Listed`].
    Broken(Kind, Fault),
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(default, rename = "continue")]
    next: String,
}

#[derive(Deserialize)]
struct WatchEvent {
    #[serde(rename = "type")]
    what: String,
    object: Value,
}

/// Sends the changes to objects that match `fields`, a field selector, until nobody receives them.
pub async fn watch<T: From<Change>>(api: Api, kind: Kind, fields: String, to: Sender<T>) {
    let watcher = Watcher { api, kind, fields, to };
    let new_backoff = || Backoff::up_to(Duration::from_secs(15));
    let mut backoff = new_backoff();
    while !watcher.to.is_closed() {
        let began = Instant::now();
        let Err(fault) = watcher.list_and_follow().await;
        watcher.send(Change::Broken(kind, fault)).await;
        if began.elapsed() > LONGEST_SILENCE {
            backoff = new_backoff();
        }
        backoff.pause().await;
    }
}

struct Watcher<T> {
    api: Api,
    kind: Kind,
    fields: String,
    to: Sender<T>,
}

impl<T: From<Change>> Watcher<T> {
    async fn send(&self, change: Change) {
        // The caller's loop ends once the receiver has gone.
        let _ = self.to.send(change.into()).await;
    }

    async fn list_and_follow(&self) -> Result<std::convert::Infallible, Fault> {
        let (mut keys, mut pages) =
            (BTreeSet::new(), Pages::new(&self.api, self.kind, &self.fields));
        while let Some(page) = pages.next().await? {
            for stored in page {
                keys.extend(stored.key.clone());
                self.send_seen(stored).await;
            }
        }
        let mut listed = Some(Change::Listed(self.kind, keys));
        loop {
            let began = Instant::now();
            self.follow(&mut pages.version, &mut listed).await?;
            // A server that ends every watch at once must not be asked in a tight loop.
            tokio::time::sleep_until(began + Duration::from_secs(1)).await;
        }
    }

    async fn send_seen(&self, stored: Stored) {
        if let Some(fault) = stored.fault {
            tracing::warn!("an object cannot be read in full: {fault}");
        }
        if let Some(object) = stored.object {
            self.send(Change::Seen(object)).await;
        }
    }

    /// `listed` is sent once the watch is accepted: a list that cannot be followed is no view.
    async fn follow(&self, version: &mut String, listed: &mut Option<Change>) -> Result<(), Fault> {
        let path = format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&fieldSelector={}&resourceVersion={}",
            self.kind.path(),
            escaped(&self.fields),
            escaped(version)
        );
        let opened = self.api.client.request_stream(request(Method::GET, &path, None)?);
        let opened = timeout(LONGEST_SILENCE, opened).await.map_err(|_| self.api.silence())?;
        let mut lines = pin!(opened.map_err(|error| self.api.fault(error))?.lines());
        if let Some(listed) = listed.take() {
            self.send(listed).await;
        }
        while let Some(line) =
            timeout(LONGEST_SILENCE, lines.next()).await.map_err(|_| self.api.silence())?
        {
            let line = line.map_err(|error| Fault::new(Effect::Deferred, error))?;
            let WatchEvent { what, object } = parse(&line)?;
            let text =
                |value: Option<&Value>| value.and_then(Value::as_text).unwrap_or("").to_owned();
            if what == "ERROR" {
                let code = text(object.get("code")).parse().unwrap_or(500);
                return Err(Fault::from_status(code, text(object.get("message"))));
            }
            *version = text(object.get("metadata").and_then(|meta| meta.get("resourceVersion")));
            if what == "BOOKMARK" {
                continue;
            }
            match read_stored(self.kind.name, object) {
                Stored { key: Some(key), .. } if what == "DELETED" => {
                    self.send(Change::Gone(key)).await
                }
                stored => self.send_seen(stored).await,
            }
        }
        Ok(())
    }
}

/// A consistent list, read a page at a time.
pub(crate) struct Pages<'a> {
    api: &'a Api,
    kind: Kind,
    fields: &'a str,
    /// `None` after the last page.
    next: Option<String>,
    version: String,
}

impl<'a> Pages<'a> {
    pub(crate) fn new(api: &'a Api, kind: Kind, fields: &'a str) -> Self {
        Self { api, kind, fields, next: Some(String::new()), version: String::new() }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Stored>>, Fault> {
        let Some(token) = self.next.take() else { return Ok(None) };
        let (path, fields, token) = (self.kind.path(), escaped(self.fields), escaped(&token));
        let path = format!("{path}?limit={PAGE_SIZE}&fieldSelector={fields}&continue={token}");
        let text = self.api.get_text(&path).await?;
        let Page { metadata, items } = parse(&text)?;
        self.version = metadata.resource_version;
        self.next = Some(metadata.next).filter(|token| !token.is_empty());
        let read = |item: &RawValue| Ok(read_stored(self.kind.name, parse(item.get())?));
        items.into_iter().flatten().map(read).collect::<Result<_, _>>().map(Some)
    }
}
