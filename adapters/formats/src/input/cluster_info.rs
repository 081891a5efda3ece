//! `kubectl cluster-info dump` prints containers' logs between its lists of objects.

use std::borrow::Cow;

use crate::input::BadInput;

const LOGS_START: &str = "==== START logs for ";
const LOGS_END: &str = "==== END logs for ";

pub fn is_cluster_info_dump(text: &str) -> bool {
    text.contains(&format!("\n{LOGS_START}"))
}

/// Each line of the logs becomes an empty one, so that messages name the right line.
pub(crate) fn without_logs<'a>(name: &str, text: &'a str) -> Result<Cow<'a, str>, BadInput> {
    if !is_cluster_info_dump(text) {
        return Ok(text.into());
    }
    let mut kept = String::new();
    let mut awaited_end: Option<String> = None;
    for line in text.lines() {
        if awaited_end.is_some() {
            // A log need not end with a line break, and may itself hold such a marker of another container.
            awaited_end.take_if(|end| line.ends_with(&**end));
        } else if let Some(container) = line.strip_prefix(LOGS_START) {
            awaited_end = Some(format!("{LOGS_END}{container}"));
        } else if !line.starts_with("Cluster info dumped to ") {
            kept += line;
        }
        kept.push('\n');
    }
    match awaited_end {
        Some(_) => Err(BadInput::new(
            name,
            "is a `kubectl cluster-info dump` that is cut short within a log; run it again",
        )),
        None => Ok(kept.into()),
    }
}
