//! Lists that may be too long to hold at once.

use ebbtide_formats::manifests::{Stored, read_stored};
use ebbtide_remote::Fault;
use kube::api::{ListParams, Request};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::parse;
use crate::{Api, Kind};

pub(crate) const PAGE_SIZE: u32 = 250;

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

/// A consistent list, read a page at a time.
pub(crate) struct Pages<'a, T> {
    api: &'a Api,
    requests: Request,
    /// For the next page. `None` after the last one.
    params: Option<ListParams>,
    read_item: Box<ReadItem<T>>,
    /// The list's resourceVersion.
    pub version: String,
}

type ReadItem<T> = dyn Fn(&str) -> Result<T, Fault> + Send + Sync;

impl<'a> Pages<'a, Stored> {
    /// The objects that match the field selector `fields`, through the lean reader.
    pub(crate) fn lean(api: &'a Api, kind: Kind, fields: &str) -> Self {
        let params = ListParams::default().fields(fields).limit(PAGE_SIZE);
        Self::new(api, kind.requests(None), params, move |item| {
            Ok(read_stored(kind.name, parse(item)?))
        })
    }
}

impl<'a, T> Pages<'a, T> {
    pub(crate) fn new(
        api: &'a Api,
        requests: Request,
        params: ListParams,
        read_item: impl Fn(&str) -> Result<T, Fault> + Send + Sync + 'static,
    ) -> Self {
        Self {
            api,
            requests,
            params: Some(params),
            read_item: Box::new(read_item),
            version: String::new(),
        }
    }

    /// After a failed request, the next call asks for the same page.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<T>>, Fault> {
        let Some(params) = &self.params else { return Ok(None) };
        let text = self.api.read(self.api.raw(self.requests.list(params))).await?;
        let Page { metadata, items } = parse(&text)?;
        self.version = metadata.resource_version;
        self.params =
            (!metadata.next.is_empty()).then(|| params.clone().continue_token(&metadata.next));
        let mut read = Vec::new();
        for item in items.into_iter().flatten() {
            read.push((self.read_item)(item.get())?);
            // The event loop shares this thread, and a page of large pods takes long to read.
            tokio::task::coop::consume_budget().await;
        }
        Ok(Some(read))
    }

    pub(crate) async fn all(mut self) -> Result<Vec<T>, Fault> {
        let mut items = Vec::new();
        while let Some(page) = self.next().await? {
            items.extend(page);
        }
        Ok(items)
    }
}
