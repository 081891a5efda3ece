//! Detects each source's kind, and reads it.

mod autoscalers;
mod dump;
mod job_file;
mod journal;
mod kind;
mod prometheus;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ebbtide_formats::catalog::read_catalog;
use ebbtide_formats::input::{
    BadInput, MAX_DATA_BYTES, MAX_SETTINGS_BYTES, is_cluster_info_dump, parse_document, read_text,
    read_text_from,
};
use ebbtide_formats::manifests::{parse_config, read_config};
use ebbtide_journal::MAGIC;

use self::job_file::JobFiles;
use self::kind::Kind;
use crate::import::Request;
use crate::import::evidence::{ALWAYS, Evidence};

pub use self::job_file::guess_trace;

/// A file's name for messages, and its text.
type Text = (String, String);

const CLUSTER_INFO_LACKS: &str = "is from `kubectl cluster-info dump`, which has no volumes or disruption \
    budgets, and only two namespaces unless it is given `-A`; `kubectl get nodes,pods,pdb,csinodes,sc,pvc,pv -A -o json` has all";

fn is_history(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let mut read = || std::fs::File::open(path)?.read_exact(&mut start);
    path.is_dir() || (path.is_file() && read().is_ok() && start == *MAGIC)
}

/// Whether the file is already a scenario, rather than a source to import one from.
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
    let catalog = request.catalog.as_deref().map(read_catalog).transpose()?.map(Arc::new);
    let mut evidence = Evidence { catalog, ..Evidence::default() };
    if let Some(path) = &request.config {
        let mut document =
            parse_config(&path.display().to_string(), &read_text(path, MAX_SETTINGS_BYTES)?)?;
        let config = read_config(document.root(), path.parent().unwrap_or(path), warnings)?;
        evidence.configs.push((ALWAYS.start, Arc::new(config)));
        evidence.stated_config = Some(std::mem::take(document.value_mut()));
    }
    if let Some(history) = request.sources.iter().find(|path| is_history(path)) {
        if ["nodes.json", "nodes.yaml"].iter().any(|name| history.join(name).is_file()) {
            let cause = "is a folder of dumps, such as `kubectl cluster-info dump` writes; name its files, as in \
                FOLDER/nodes.json FOLDER/*/pods.json FOLDER/*/daemonsets.json";
            return Err(BadInput::new(history.display(), cause));
        }
        if request.sources.len() > 1 {
            return Err(BadInput::new(
                history.display(),
                "is a journal, which has nodes and jobs; import it alone",
            ));
        }
        return journal::read(history, &mut evidence, warnings).map(|()| evidence);
    }
    let mut dumps: Vec<Text> = Vec::new();
    let mut answers: Vec<Text> = Vec::new();
    let mut job_files = JobFiles::new(request)?;
    for path in &request.sources {
        let (name, text) = match path.to_str() {
            Some("-") => (
                "standard input".into(),
                read_text_from("standard input", std::io::stdin(), MAX_DATA_BYTES)?,
            ),
            _ => (path.display().to_string(), read_text(path, MAX_DATA_BYTES)?),
        };
        match kind::detect(&name, &text)? {
            Kind::PrometheusAnswer => answers.push((name, text)),
            Kind::Dump => {
                if is_cluster_info_dump(&text) {
                    warnings.push(BadInput::new(&name, CLUSTER_INFO_LACKS));
                }
                dumps.push((name, text));
            }
            Kind::JobFile { is_json } => {
                job_files.add(&name, &text, is_json, &mut evidence.remarks, warnings)?
            }
        }
    }
    let has_job_files = !job_files.is_empty();
    if has_job_files {
        job_files.finish(&mut evidence, warnings)?;
    }
    // Take jobs only from the most complete source, or each would be counted twice.
    if !answers.is_empty() {
        prometheus::read(&answers, request, !has_job_files, &mut evidence, warnings)?;
    }
    if !dumps.is_empty() {
        dump::read(&dumps, request, !has_job_files && answers.is_empty(), &mut evidence)?;
    }
    Ok(evidence)
}
