//! The parts of a scenario that are either a path or written in place.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ebbtide_engine::Config;
use ebbtide_formats::input::{BadInput, Document, Field, MAX_DATA_BYTES, MAX_SETTINGS_BYTES};
use ebbtide_formats::input::{Value, parse_document, read_text};
use ebbtide_formats::manifests::{Dump, PodManifest, parse_config, read_config, read_pod_template};
use ebbtide_formats::schema::{Checked, Embedded};
use schemars::JsonSchema;

use super::overrides::Override;

// These four only tell editors what an `Embedded` key holds.

/// A map with any keys.
pub(super) type Object = serde_json::Map<String, serde_json::Value>;
pub(super) type Objects = OneOrMany<PathOr<Object>>;

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum PathOr<T> {
    Path(String),
    Inline(T),
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

pub(super) struct Files<'a> {
    folder: PathBuf,
    paths: Vec<PathBuf>,
    scenario: &'a Checked<'a>,
    pub warnings: &'a mut Vec<BadInput>,
}

impl<'a> Files<'a> {
    pub(super) fn beside(
        path: &Path,
        scenario: &'a Checked<'a>,
        warnings: &'a mut Vec<BadInput>,
    ) -> Self {
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Self { folder, paths: vec![path.to_owned()], scenario, warnings }
    }

    pub(super) fn field<T>(&self, key: &Embedded<T>) -> Field<'a> {
        self.scenario.field(key)
    }

    pub(super) fn into_paths(self) -> Vec<PathBuf> {
        self.paths
    }

    pub(super) fn path(&mut self, field: Field<'_>) -> Result<PathBuf, BadInput> {
        let path =
            self.folder.join(field.parse("a file's path", |p| Some(p).filter(|p| !p.is_empty()))?);
        if !path.exists() {
            let looked = path.display();
            return Err(field.expected(format_args!(
                "a file, relative to the scenario; {looked} does not exist"
            )));
        }
        self.paths.push(path.clone());
        Ok(path)
    }

    /// The file's name for messages, and its text.
    fn text(&mut self, field: Field<'_>, max_bytes: u64) -> Result<(String, String), BadInput> {
        let path = self.path(field)?;
        Ok((path.display().to_string(), read_text(&path, max_bytes)?))
    }

    /// Kubernetes objects: a path, an object, or a list of either.
    pub(super) fn objects(&mut self, field: Field<'_>) -> Result<Dump, BadInput> {
        let mut dump = Dump::default();
        for item in one_or_many(field)? {
            if item.is_map() {
                dump.add_inline(item)?;
            } else {
                let (name, text) = self.text(item, MAX_DATA_BYTES)?;
                dump.add(&name, &text)?;
            }
        }
        Ok(dump)
    }

    pub(super) fn pod_template(&mut self, field: Field<'_>) -> Result<PodManifest, BadInput> {
        // A Job or Deployment stands for its template.
        let read = |object: Field<'_>| match object.get("spec").get("template") {
            nested if nested.is_present() => read_pod_template(nested),
            _ => read_pod_template(object.only(&[
                "apiVersion",
                "kind",
                "metadata",
                "spec",
                "status",
            ])?),
        };
        if field.is_map() {
            return read(field);
        }
        let (name, text) = self.text(field, MAX_SETTINGS_BYTES)?;
        read(Document::new(&name, parse_document(&name, &text)?).root())
    }

    pub(super) fn config(
        &mut self,
        field: Field<'_>,
        overrides: &[&Override],
    ) -> Result<(Arc<Config>, Value), BadInput> {
        let mut folder = self.folder.clone();
        let mut document = if field.is_map() {
            field.detached()
        } else {
            let (name, text) = self.text(field, MAX_SETTINGS_BYTES)?;
            folder = Path::new(&name).parent().map_or(folder, Path::to_owned);
            parse_config(&name, &text)?
        };
        let mut of_the_file = Vec::new();
        let mut config = read_config(document.root(), &folder, &mut of_the_file);
        self.warnings.extend(of_the_file.iter().cloned());
        if !overrides.is_empty() {
            for change in overrides {
                change.apply(document.value_mut())?;
            }
            let mut with_overrides = Vec::new();
            let blame = |error: BadInput| error.within("with --set");
            let file_was_valid = config.is_ok();
            config = read_config(document.root(), &folder, &mut with_overrides).map_err(blame);
            // A mistyped override would otherwise give the old result under a new name.
            // But a change of policy may leave the other policy's keys unused, and a study checks
            // its own keys.
            let is_left_idle = |warning: &BadInput| {
                let key = warning.cause().split_once("` has an effect only").map(|(key, _)| key);
                key.is_some_and(|key| {
                    !overrides
                        .iter()
                        .filter(|change| !change.lasts)
                        .any(|change| change.reaches(key.rsplit('.').next().unwrap_or(key)))
                })
            };
            let added =
                with_overrides.into_iter().find(|w| !of_the_file.contains(w) && !is_left_idle(w));
            if let Some(unknown_key) = added.filter(|_| file_was_valid) {
                return Err(blame(unknown_key));
            }
        }
        self.paths
            .extend(config.iter().filter_map(|own| Some(folder.join(&**own.catalog.as_ref()?))));
        config.map(|config| (Arc::new(config), std::mem::take(document.value_mut())))
    }
}

pub(super) fn one_or_many(field: Field<'_>) -> Result<Vec<Field<'_>>, BadInput> {
    if field.is_present() && !field.is_list() { Ok(vec![field]) } else { field.each(Ok) }
}
