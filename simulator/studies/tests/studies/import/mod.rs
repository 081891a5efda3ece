mod autoscalers;
mod config_checks;
mod control_plane;
mod dump;
mod exports;
mod instance_types;
mod job_files;
mod journal;
mod kit;
mod placement;
mod prometheus;
mod same_as_direct;

use std::path::Path;

use ebbtide_simulator::{Override, Report, Scenario, simulate};
use ebbtide_studies::import::{Imported, Request, import};
use tempfile::TempDir;

struct Outcome {
    imported: Imported,
    scenario: Scenario,
    report: Report,
    folder: TempDir,
}

/// Imports the files, and simulates the result. `groups.yaml` is the config.
fn outcome(files: &[(&str, &str)], change: impl FnOnce(&mut Request)) -> Result<Outcome, String> {
    let folder = tempfile::tempdir().unwrap();
    let mut request = Request::default();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        if *name == "groups.yaml" {
            request.config = Some(path)
        } else {
            request.sources.push(path)
        }
    }
    change(&mut request);
    let imported = import(&request, &mut Vec::new()).map_err(|error| error.to_string())?;
    let path = imported.write(&folder.path().join("out"), false).unwrap();
    let mut warnings = Vec::new();
    let scenario = Scenario::load(&path, &[], &mut warnings).unwrap();
    assert_eq!(warnings, []);
    Ok(Outcome { report: simulate(&scenario, &mut ()), imported, scenario, folder })
}

fn simulate_file(path: &Path, settings: &[&str]) -> Report {
    let overrides = Vec::from_iter(settings.iter().map(|text| text.parse::<Override>().unwrap()));
    simulate(&Scenario::load(path, &overrides, &mut Vec::new()).unwrap(), &mut ())
}

impl Outcome {
    fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(Path::new("out").join(name))).unwrap()
    }

    /// Another run, with these values for `--set`.
    fn with(&self, settings: &[&str]) -> Report {
        simulate_file(&self.folder.path().join("out/scenario.yaml"), settings)
    }

    fn observed(&self, key: &str) -> f64 {
        self.scenario.observed().iter().find(|(own, _)| own == key).unwrap().1
    }

    fn all_text(&self) -> String {
        self.imported.file_names().map(|name| self.file(name)).collect()
    }
}
