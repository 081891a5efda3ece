//! Loads a scenario's variants, and runs them on all cores.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ebbtide_formats::input::{
    BadInput, Document, MAX_SETTINGS_BYTES, Value, parse_document, quoted, read_text,
};
use ebbtide_simulator::{Override, Scenario};

use crate::Variant;
use crate::parallel::{Progress, run_all};

pub struct Study<'a> {
    pub(crate) path: PathBuf,
    text: String,
    /// The overrides that apply to every variant.
    pub(crate) settings: Vec<Override>,
    pub(crate) document: Document,
    pub(crate) baseline: Scenario,
    threads: usize,
    progress: &'a dyn Progress,
    warnings: Mutex<Vec<BadInput>>,
    /// The baseline's warnings, which are not repeated for each variant.
    baseline_warnings: Vec<BadInput>,
}

impl Study<'static> {
    pub fn open(
        path: &Path,
        settings: Vec<Override>,
        warnings: &mut Vec<BadInput>,
    ) -> Result<Self, BadInput> {
        let name = path.display().to_string();
        let text = read_text(path, MAX_SETTINGS_BYTES)?;
        let mut value = parse_document(&name, &text)?;
        settings
            .iter()
            .filter(|change| !change.is_for_config())
            .try_for_each(|change| change.apply(&mut value))?;
        Ok(Self {
            baseline: Scenario::parse(path, &text, &settings, warnings)?,
            document: Document::new(name, value),
            path: path.to_owned(),
            text,
            settings,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            progress: &(),
            baseline_warnings: warnings.clone(),
            warnings: Mutex::default(),
        })
    }
}

impl Study<'_> {
    #[must_use]
    pub fn with_threads(self, threads: NonZero<usize>) -> Self {
        Self { threads: threads.get(), ..self }
    }

    pub fn with_progress(self, progress: &dyn Progress) -> Study<'_> {
        let Self {
            path,
            text,
            settings,
            document,
            baseline,
            threads,
            warnings,
            baseline_warnings,
            ..
        } = self;
        Study {
            path,
            text,
            settings,
            document,
            baseline,
            threads,
            progress,
            warnings,
            baseline_warnings,
        }
    }

    /// The scenario with no variant applied.
    pub fn baseline(&self) -> &Scenario {
        &self.baseline
    }

    /// The warnings from loading variants since the last call, in a fixed order.
    pub fn take_warnings(&self) -> Vec<BadInput> {
        let mut all =
            self.warnings.lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default();
        all.sort_by_cached_key(ToString::to_string);
        all.dedup_by(|a, b| a.cause() == b.cause());
        all
    }

    /// Like [`Self::load`], but the warnings go to the caller.
    pub(crate) fn load_quietly(
        &self,
        variant: &Variant,
        warnings: &mut Vec<BadInput>,
    ) -> Result<Scenario, BadInput> {
        let overrides = [&self.settings[..], &variant.changes].concat();
        let scenario = Scenario::parse(&self.path, &self.text, &overrides, warnings)
            .map_err(|error| error.within(format_args!("variant {}", quoted(&variant.name))))?;
        let has_own_config = variant.changes.iter().any(|change| change.key() == "config");
        Ok(if has_own_config { scenario.with_one_config() } else { scenario })
    }

    pub fn load(&self, variant: &Variant) -> Result<Scenario, BadInput> {
        let mut warnings = Vec::new();
        let scenario = self.load_quietly(variant, &mut warnings)?;
        if let Ok(mut all) = self.warnings.lock() {
            warnings.retain(|new| {
                !all.contains(new)
                    && self.baseline_warnings.iter().all(|old| old.cause() != new.cause())
            });
            all.append(&mut warnings);
        }
        Ok(scenario)
    }

    /// The files that the baseline and these variants read.
    pub(crate) fn inputs<'v>(&self, variants: impl Iterator<Item = &'v Variant>) -> Vec<PathBuf> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let mut paths = Vec::from_iter(self.baseline.inputs().map(PathBuf::from));
        for change in variants.flat_map(|variant| &variant.changes) {
            add_named_files(change.value(), folder, &mut paths);
        }
        paths
    }

    /// `count` seeds, starting `skipped` after the scenario's own. A scenario with no randomness
    /// gets only one.
    pub(crate) fn seeds(scenario: &Scenario, skipped: u32, count: u32) -> Vec<u64> {
        let count = if scenario.has_chance() { count.max(1) } else { 1 };
        (0..count)
            .map(|at| scenario.seed().wrapping_add(u64::from(skipped) + u64::from(at)))
            .collect()
    }

    /// The results are in the order of the tasks.
    pub(crate) fn run_all<T: Sync, R: Send>(
        &self,
        tasks: &[T],
        run: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        self.progress.expect(tasks.len());
        run_all(tasks, self.threads, self.progress, run)
    }
}

/// Adds every string that names a file, so that the files of an invalid variant are found too.
fn add_named_files(value: &Value, folder: &Path, paths: &mut Vec<PathBuf>) {
    match value {
        Value::List(items) => items.iter().for_each(|item| add_named_files(item, folder, paths)),
        Value::Map(entries) => {
            entries.iter().for_each(|(_, item)| add_named_files(item, folder, paths));
        }
        Value::Text(name) => {
            let path = folder.join(&**name);
            if path.is_file() && !paths.contains(&path) {
                paths.push(path);
            }
        }
        _ => {}
    }
}
