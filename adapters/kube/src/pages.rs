//! Lists of the engine's kinds, which may be too long to hold at once.

use ebbtide_formats::manifests::{Stored, read_stored};
use ebbtide_remote::Fault;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::{escaped, parse};
use crate::{Api, Kind};

const PAGE_SIZE: u32 = 500;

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
pub(crate) struct Pages<'a> {
    api: &'a Api,
    kind: Kind,
    fields: &'a str,
    /// `None` after the last page.
    next: Option<String>,
    pub version: String,
}

impl<'a> Pages<'a> {
    pub(crate) fn new(api: &'a Api, kind: Kind, fields: &'a str) -> Self {
        Self { api, kind, fields, next: Some(String::new()), version: String::new() }
    }

    /// After a refused request, the next call asks for the same page.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Stored>>, Fault> {
        let Some(token) = &self.next else { return Ok(None) };
        let (path, fields, token) = (self.kind.path(), escaped(self.fields), escaped(token));
        let path = format!("{path}?limit={PAGE_SIZE}&fieldSelector={fields}&continue={token}");
        let text = self.api.get_text(&path).await?;
        let Page { metadata, items } = parse(&text)?;
        self.version = metadata.resource_version;
        self.next = Some(metadata.next).filter(|token| !token.is_empty());
        let read = |item: &RawValue| Ok(read_stored(self.kind.name, parse(item.get())?));
        items.into_iter().flatten().map(read).collect::<Result<_, _>>().map(Some)
    }
}
