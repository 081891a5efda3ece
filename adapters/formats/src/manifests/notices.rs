//! The annotation in which an agent keeps its node's notices.

use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Announcement, NoticeKind, Urgency};
use serde_json::{Value, json};

use crate::input::{BadInput, Document, Field, format_rfc3339, parse_document};
use crate::manifests::metadata::{self, text_or_empty};

pub const NOTICES_ANNOTATION: &str = "ebbtide.io/notices";

/// Returns `None` for no notices, which means that the annotation should be removed.
pub fn write_notices(notices: &[Announcement]) -> Option<String> {
    let time = |time: WallTime| format_rfc3339(time.millis());
    let entries = notices.iter().map(|notice| {
        json!({
            "source": notice.source, "id": notice.id, "kind": notice.kind, "urgency": notice.urgency,
            "since": time(notice.since), "deadline": notice.deadline.map(time),
            "boot_id": notice.boot_id, "drained": notice.drained, "rebooted": notice.rebooted,
        })
    });
    (!notices.is_empty()).then(|| Value::from_iter(entries).to_string())
}

/// An entry that cannot be read is left out, so that neither a newer agent nor a typo
/// makes the whole Node unreadable.
pub(crate) fn read_notices(annotations: Field<'_>) -> Vec<Announcement> {
    let text = annotations.get(NOTICES_ANNOTATION).as_text();
    let Some(value) = text.and_then(|text| parse_document(NOTICES_ANNOTATION, text).ok()) else {
        return Vec::new();
    };
    let document = Document::new(NOTICES_ANNOTATION, value);
    document
        .root()
        .items()
        .into_iter()
        .flatten()
        .filter_map(|entry| read_notice(entry).ok())
        .collect()
}

/// One of the kinds, by its code.
fn read_notice_kind(field: Field<'_>) -> Result<NoticeKind, BadInput> {
    use NoticeKind::{Freeze, Maintenance, Preemption, Rebalance, Termination};
    field.choice(
        &[Preemption, Maintenance, Termination, Rebalance, Freeze].map(|kind| (kind.code(), kind)),
    )
}

fn read_notice(entry: Field<'_>) -> Result<Announcement, BadInput> {
    use Urgency::{Advisory, Distant, Imminent, Over};
    let mut notice = Announcement::default();
    notice.source = entry.get("source").name()?.into();
    notice.id = text_or_empty(entry.get("id"))?.into();
    notice.kind = read_notice_kind(entry.get("kind"))?;
    notice.urgency =
        entry.get("urgency").choice(&[Over, Distant, Advisory, Imminent].map(|u| (u.code(), u)))?;
    notice.since = WallTime::from_millis(entry.get("since").instant()?);
    notice.deadline = metadata::time(entry.get("deadline"))?;
    notice.boot_id = text_or_empty(entry.get("boot_id"))?.into();
    notice.drained = entry.get("drained").or(false, Field::flag)?;
    notice.rebooted = entry.get("rebooted").or(false, Field::flag)?;
    Ok(notice)
}
