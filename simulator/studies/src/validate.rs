//! Checks a scenario or a config without running anything.

use std::path::Path;

use ebbtide_formats::input::{BadInput, MAX_SETTINGS_BYTES, parse_document, read_text};
use ebbtide_formats::manifests::Settings;
use serde::Serialize;

use crate::{Dimension, Study, Subject, Variant, effect};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Validated {
    pub file: String,
    pub kind: Subject,
}

/// A scenario is validated together with the files that it names, its variants and its ranges.
pub fn validate(path: &Path, warnings: &mut Vec<BadInput>) -> Result<Validated, BadInput> {
    let file = path.display().to_string();
    let text = read_text(path, MAX_SETTINGS_BYTES)?;
    let value = parse_document(&file, &text)?;
    let has = |key: &&str| value.get(key).is_some();
    if !has(&"version") && ["node_groups", "rollouts", "kind"].iter().any(has) {
        return Settings::parse(&file, &text, warnings)
            .map(|_| Validated { file, kind: Subject::Config });
    }
    let study = Study::open(path, Vec::new(), warnings)?;
    let variants = Variant::read_all(study.document.root().get("variants"))?;
    for variant in &variants {
        study.load(variant)?;
    }
    effect::check_keys(&study, Dimension::of_variants(variants).as_slice(), &[])?;
    // A value may be valid only with some values of the other ranges, so try it with a few.
    let ranges = Dimension::read_all(study.document.root().get("search"))?;
    for (at, range) in ranges.iter().enumerate() {
        let load = |choice: usize, others: usize| {
            let position = |(index, other): (usize, &Dimension)| {
                if index == at { choice } else { others.min(other.choices.len() - 1) }
            };
            study.load(&Dimension::variant_at(
                &ranges,
                &Vec::from_iter(ranges.iter().enumerate().map(position)),
            ))
        };
        let try_value = |choice| {
            study.load(&range.choices[choice]).or_else(|first| {
                load(choice, 0).or_else(|_| load(choice, usize::MAX)).map_err(|_| first)
            })
        };
        let faults =
            Vec::from_iter((0..range.choices.len()).filter_map(|choice| try_value(choice).err()));
        match faults.first() {
            Some(fault) if faults.len() == range.choices.len() => return Err(fault.clone()),
            fault => warnings.extend(fault.cloned()),
        }
    }
    // A key may have an effect only at the far end of several ranges.
    let last = Vec::from_iter(ranges.iter().map(|range| range.choices.len() - 1));
    effect::check_keys(&study, &ranges, &[vec![0; ranges.len()], last])?;
    Ok(Validated { file, kind: Subject::Scenario })
}
