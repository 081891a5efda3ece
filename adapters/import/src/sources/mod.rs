//! Tells the sources' kinds apart, and reads them.

mod dump;
mod job_file;
mod journal;
mod prometheus;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ebbtide_input::{
    BadInput, MAX_DATA_BYTES, MAX_SETTINGS_BYTES, parse_document, read_text, read_text_from,
};
use ebbtide_journal::MAGIC;
use ebbtide_manifests::{parse_config, read_config};

use crate::Request;
use crate::evidence::{ALWAYS, Evidence};

/// A file's name for messages, and its text.
type Text = (String, String);

/// How much of a text is looked at to tell its kind.
const TELLING_BYTES: usize = 4096;

fn is_history(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let mut read = || std::fs::File::open(path)?.read_exact(&mut start);
    path.is_dir() || (path.is_file() && read().is_ok() && start == *MAGIC)
}

/// Whether the file is a scenario already, rather than something to make one from.
pub fn is_scenario(path: &Path) -> bool {
    if path == Path::new("-") || is_history(path) {
        return false;
    }
    let text = read_text(path, MAX_SETTINGS_BYTES).unwrap_or_default();
    let has_keys =
        |has: &dyn Fn(&str) -> bool| ["version", "machines", "workloads"].into_iter().any(has);
    !path.exists()
        || match parse_document("", &text) {
            Ok(value) => has_keys(&|key| value.get(key).is_some()),
            Err(_) => {
                has_keys(&|key| text.lines().any(|line| line.starts_with(&format!("{key}:"))))
            }
        }
}

pub(crate) fn read_all(
    request: &Request,
    warnings: &mut Vec<BadInput>,
) -> Result<Evidence, BadInput> {
    let mut evidence = Evidence::default();
    if let Some(path) = &request.config {
        let mut document =
            parse_config(&path.display().to_string(), &read_text(path, MAX_SETTINGS_BYTES)?)?;
        evidence.configs.push((ALWAYS.start, Arc::new(read_config(document.root(), warnings)?)));
        evidence.stated_config = Some(std::mem::take(document.value_mut()));
    }
    if let Some(history) = request.sources.iter().find(|path| is_history(path)) {
        if request.sources.len() > 1 {
            return Err(BadInput::new(
                history.display(),
                "is a journal, which has nodes and jobs; import it alone",
            ));
        }
        return journal::read(history, &mut evidence, warnings).map(|()| evidence);
    }
    let (mut dumps, mut answers, mut job_files): (Vec<Text>, Vec<Text>, usize) = Default::default();
    for path in &request.sources {
        let (name, text) = match path.to_str() {
            Some("-") => (
                "standard input".into(),
                read_text_from("standard input", std::io::stdin(), MAX_DATA_BYTES)?,
            ),
            _ => (path.display().to_string(), read_text(path, MAX_DATA_BYTES)?),
        };
        let start = text[..text.floor_char_boundary(TELLING_BYTES)].trim_start();
        let is_json = start
            .lines()
            .find(|line| !line.trim().is_empty() && !job_file::is_comment(line))
            .is_some_and(|line| line.starts_with(['{', '[']));
        let has_key = |key: &str| match is_json {
            true => start.contains(&format!("\"{key}\"")) || start.contains(&format!("{key}:")),
            false => text
                .lines()
                .take(1000)
                .any(|line| line.trim_start_matches([' ', '-']).starts_with(&format!("{key}:"))),
        };
        if is_json
            && (has_key("resultType")
                || has_key("errorType")
                || (has_key("result") && has_key("metric")))
        {
            answers.push((name, text));
        } else if has_key("apiVersion")
            || (has_key("kind") && (has_key("metadata") || has_key("items")))
        {
            dumps.push((name, text));
        } else if !is_json && (has_key("version") || has_key("node_groups")) {
            return Err(BadInput::new(
                name,
                "is a scenario or a config; a config goes after --config",
            ));
        } else {
            job_file::read(
                &name,
                &text,
                (is_json, job_files == 0),
                request,
                &mut evidence,
                warnings,
            )?;
            job_files += 1;
        }
    }
    // Of several sources of jobs only the fullest counts, or each job would be there twice.
    if !answers.is_empty() {
        prometheus::read(&answers, request, job_files == 0, &mut evidence, warnings)?;
    }
    if !dumps.is_empty() {
        dump::read(&dumps, job_files + answers.len() == 0, &mut evidence)?;
    }
    Ok(evidence)
}
