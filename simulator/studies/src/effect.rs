//! Whether a key that a study varies can have any effect. If it cannot, the study would report on,
//! or recommend, a value that it never tested.
//!
//! Equal results prove nothing here: `max_nodes` of 50 and of 100 tie if 40 are enough. A key is
//! refused only if no value of it could matter.

use std::collections::BTreeSet;

use ebbtide_formats::input::{BadInput, Value, quoted};
use ebbtide_simulator::{Override, Report};

use crate::{Dimension, Study, Variant};

/// Of another dimension, so many choices are tried beside a key that no point has found a use for.
const MOST_CHOICES_BESIDE: usize = 20;

enum Effect {
    Possible,
    /// With the cause.
    None(String),
    /// The variant shows neither, because it is not valid, or would not be without the key.
    Unknown,
}

/// Refuses a key that has no effect at any of the `points`. It runs nothing.
pub(crate) fn check_keys(
    study: &Study<'_>,
    dimensions: &[Dimension],
    points: &[Vec<usize>],
) -> Result<(), BadInput> {
    for (at, dimension) in dimensions.iter().enumerate() {
        for choices in dimension.choices_by_keys() {
            let points = points_with(dimensions, points, at, &choices);
            for key in dimension.keys_set_by(&choices) {
                let variants = points.iter().map(|point| Dimension::variant_at(dimensions, point));
                if let Some(cause) = cause_of_no_effect(study, variants, key) {
                    return Err(refusal(dimension, choices[0], key, &cause));
                }
            }
        }
    }
    Ok(())
}

/// Refuses a range, or a named choice, that sets only keys of the groups in `unused`.
pub(crate) fn check_groups(
    study: &Study<'_>,
    dimensions: &[Dimension],
    unused: &BTreeSet<String>,
) -> Result<(), BadInput> {
    let unused_group =
        |key: &str| study.baseline.group_of_key(key).filter(|group| unused.contains(&***group));
    for dimension in dimensions {
        for choices in dimension.choices_by_keys() {
            let changes = &dimension.choices[choices[0]].changes;
            let groups: Option<Vec<_>> =
                changes.iter().map(|own| unused_group(own.key())).collect();
            if let Some([group, ..]) = groups.as_deref() {
                let cause = format!("group {group} has no node and no job in any run");
                return Err(refusal(dimension, choices[0], changes[0].key(), &cause));
            }
        }
    }
    Ok(())
}

/// The groups that had no node, no job and no cost in any of the runs.
pub(crate) fn unused_groups(reports: &[Report]) -> BTreeSet<String> {
    let is_used = |name: &str| {
        reports.iter().any(|report| report.groups.get(name).is_none_or(|own| !own.is_unused()))
    };
    let names = reports.iter().take(1).flat_map(|report| report.groups.keys());
    names.filter(|name| !is_used(name)).map(ToString::to_string).collect()
}

/// The variant, less the keys that have no effect beside its others.
pub(crate) fn without_idle_keys(study: &Study<'_>, variant: &Variant) -> Variant {
    let has_effect = |change: &&Override| {
        *change.value() == Value::Null
            || !matches!(effect(study, variant, change.key()), Effect::None(_))
    };
    let changes = variant.changes.iter().filter(has_effect).cloned().collect();
    Variant { name: variant.name.clone(), changes }
}

/// The points that have one of `choices` in dimension `at`. A sample may have missed the one
/// choice of another dimension that gives a key its use, so those are added.
fn points_with(
    dimensions: &[Dimension],
    points: &[Vec<usize>],
    at: usize,
    choices: &[usize],
) -> Vec<Vec<usize>> {
    let mut found = Vec::from_iter(
        points.iter().filter(|point| choices.binary_search(&point[at]).is_ok()).cloned(),
    );
    let mut start = found.first().cloned().unwrap_or(vec![0; dimensions.len()]);
    start[at] = found.first().map_or(choices[0], |point| point[at]);
    found.push(start.clone());
    for (other, dimension) in dimensions.iter().enumerate().filter(|(other, _)| *other != at) {
        for choice in 0..dimension.choices.len().min(MOST_CHOICES_BESIDE) {
            let mut point = start.clone();
            point[other] = choice;
            found.push(point);
        }
    }
    found
}

fn cause_of_no_effect(
    study: &Study<'_>,
    variants: impl Iterator<Item = Variant>,
    key: &str,
) -> Option<String> {
    let mut first_cause = None;
    for variant in variants {
        match effect(study, &variant, key) {
            Effect::Possible => return None,
            Effect::None(cause) => first_cause = first_cause.or(Some(cause)),
            Effect::Unknown => {}
        }
    }
    first_cause
}

fn effect(study: &Study<'_>, variant: &Variant, key: &str) -> Effect {
    // No key takes this value, so a scenario that loads with it has passed over the key.
    let nonsense = Override::new(key, Value::List(vec![Value::List(vec![Value::Bool(true)])]));
    let swap = |own: &Override| if own.key() == key { nonsense.clone() } else { own.clone() };
    let probe =
        Variant { changes: variant.changes.iter().map(swap).collect(), ..Variant::default() };
    if let Ok(scenario) = study.load_quietly(&probe, &mut Vec::new()) {
        return Effect::None(scenario.why_not_read(key));
    }
    let Ok(scenario) = study.load_quietly(variant, &mut Vec::new()) else { return Effect::Unknown };
    let Some(cause) = scenario.why_unused(key) else { return Effect::Possible };
    // It may be required all the same, as a price is beside a spot share of 0.
    let mut without = variant.clone();
    without.changes.retain(|change| change.key() != key);
    match study.load_quietly(&without, &mut Vec::new()) {
        Ok(_) => Effect::None(cause),
        Err(_) => Effect::Unknown,
    }
}

fn refusal(dimension: &Dimension, choice: usize, key: &str, cause: &str) -> BadInput {
    let error =
        BadInput::new(quoted(key), format_args!("has no effect, since {cause}; vary another key"));
    if key == dimension.key {
        error
    } else {
        error.within(format_args!("variant {}", quoted(&dimension.choices[choice].name)))
    }
}
