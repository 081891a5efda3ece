//! Checks that a key which a study varies can have an effect. Otherwise the study would report on,
//! or recommend, a value that it never tested.
//!
//! Equal results do not prove that a key has no effect: `max_nodes` of 50 and of 100 tie if 40 are
//! enough. A key is rejected only if no value of it could matter.

use std::collections::BTreeSet;

use ebbtide_formats::input::{BadInput, Value, quoted};
use ebbtide_simulator::{Override, Report};

use crate::{Dimension, Study, Variant};

/// How many choices of each other dimension are tried with a key that has had no effect so far.
const MAX_OTHER_CHOICES: usize = 20;

enum Effect {
    Possible,
    /// The key has no effect, for this reason.
    None(String),
    /// The variant tells nothing, because it is invalid or would be invalid without the key.
    Unknown,
}

/// Rejects a key that has no effect at any of the `points`. No simulation is run.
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
                    return Err(no_effect_error(dimension, choices[0], key, &cause));
                }
            }
        }
    }
    Ok(())
}

/// Rejects a range, or a named choice, that only sets keys of the groups in `unused`.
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
                changes.iter().map(|change| unused_group(change.key())).collect();
            if let Some([group, ..]) = groups.as_deref() {
                let cause = format!("group {group} has no node and no job in any run");
                return Err(no_effect_error(dimension, choices[0], changes[0].key(), &cause));
            }
        }
    }
    Ok(())
}

/// The groups that had no node, no job and no cost in any of the runs.
pub(crate) fn unused_groups(reports: &[Report]) -> BTreeSet<String> {
    let is_used = |name: &str| {
        reports.iter().any(|report| report.groups.get(name).is_none_or(|group| !group.is_unused()))
    };
    let names = reports.iter().take(1).flat_map(|report| report.groups.keys());
    names.filter(|name| !is_used(name)).map(ToString::to_string).collect()
}

/// The variant without the keys that have no effect given its other keys.
pub(crate) fn without_idle_keys(study: &Study<'_>, variant: &Variant) -> Variant {
    let has_effect = |change: &&Override| {
        *change.value() == Value::Null
            || !matches!(effect(study, variant, change.key()), Effect::None(_))
    };
    let changes = variant.changes.iter().filter(has_effect).cloned().collect();
    Variant { name: variant.name.clone(), changes }
}

/// The points that have one of `choices` in dimension `at`. Further points are added, because a
/// sample may miss the one choice of another dimension under which a key matters.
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
        for choice in 0..dimension.choices.len().min(MAX_OTHER_CHOICES) {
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
    // No key accepts this value, so a scenario that loads with it has ignored the key.
    let nonsense = Override::new(key, Value::List(vec![Value::List(vec![Value::Bool(true)])]));
    let swap =
        |change: &Override| if change.key() == key { nonsense.clone() } else { change.clone() };
    let probe =
        Variant { changes: variant.changes.iter().map(swap).collect(), ..Variant::default() };
    if let Ok(scenario) = study.load_quietly(&probe, &mut Vec::new()) {
        return Effect::None(scenario.why_not_read(key));
    }
    let Ok(scenario) = study.load_quietly(variant, &mut Vec::new()) else { return Effect::Unknown };
    let Some(cause) = scenario.why_unused(key) else { return Effect::Possible };
    // The key may still be required, as the spot price is even if the spot share is 0.
    let mut without = variant.clone();
    without.changes.retain(|change| change.key() != key);
    match study.load_quietly(&without, &mut Vec::new()) {
        Ok(_) => Effect::None(cause),
        Err(_) => Effect::Unknown,
    }
}

fn no_effect_error(dimension: &Dimension, choice: usize, key: &str, cause: &str) -> BadInput {
    let error =
        BadInput::new(quoted(key), format_args!("has no effect, since {cause}; vary another key"));
    if key == dimension.key {
        error
    } else {
        error.within(format_args!("variant {}", quoted(&dimension.choices[choice].name)))
    }
}
