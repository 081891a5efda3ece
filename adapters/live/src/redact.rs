//! Keeps this machine's paths out of what HTTP serves. The log has them in full.

use std::path::Path;

use ebbtide_formats::input::BadInput;
use serde_json::Value;

use crate::Answer;

/// The fault with its place named from the journal's folder on; `None` if it is not in there.
pub(crate) fn in_journal(fault: &BadInput, folder: &Path) -> Option<String> {
    let text = fault.to_string();
    let rest = text.strip_prefix(folder.display().to_string().trim_end_matches('/'))?;
    let within = rest.trim_start_matches('/');
    match within.starts_with(':') {
        true => Some(format!("the journal{within}")),
        false => rest.starts_with('/').then(|| format!("the journal's {within}")),
    }
}

/// The cause of a failed action may name a credentials file or a program.
pub(crate) fn redact_answer(mut answer: Answer) -> Answer {
    redact_json(&mut answer.result);
    for text in answer.warnings.iter_mut().chain([&mut answer.text]) {
        *text = redact_paths(text);
    }
    answer
}

fn redact_json(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact_paths(text),
        Value::Array(items) => items.iter_mut().for_each(redact_json),
        Value::Object(entries) => entries.values_mut().for_each(redact_json),
        _ => {}
    }
}

/// Replaces each word that is a path from the root or the working directory, but for those of the
/// Kubernetes API.
pub(crate) fn redact_paths(text: &str) -> String {
    let ends_word = |letter: char| letter.is_whitespace() || "\"'`()[]=,;\\".contains(letter);
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word).trim_end_matches([':', '.']);
        let from_root = word.trim_start_matches(['.', '~']);
        let is_path = from_root.len() > 1 && from_root.starts_with('/');
        if is_path && !word.starts_with("/api/") && !word.starts_with("/apis/") {
            shown.push_str("<path>");
            shown.push_str(&piece[word.len()..]);
        } else {
            shown.push_str(piece);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_go_and_other_slashes_stay() {
        assert_eq!(
            redact_paths(r#""/sbin/reboot": failed; /var/run/token: no such file (./key.json)"#),
            r#""<path>": failed; <path>: no such file (<path>)"#
        );
        let kept = "0/2 nodes fit ci/build-1: GET /api/v1/nodes at https://api.example/x, 1 / 2";
        assert_eq!(redact_paths(kept), kept);
    }

    #[test]
    fn a_journals_fault_is_named_from_its_folder_on() {
        for folder in ["/var/j", "j", "j/", "."].map(Path::new) {
            let shown = |place: &Path| in_journal(&BadInput::new(place.display(), "bad"), folder);
            assert_eq!(shown(folder).unwrap(), "the journal: bad");
            assert_eq!(shown(&folder.join("head")).unwrap(), "the journal's head: bad");
            assert_eq!(shown(Path::new("just a name")), None);
        }
    }
}
