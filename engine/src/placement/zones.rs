//! The VolumeZone filter, and the translation of an in-tree volume's zone for its CSI driver.

use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use super::rejection::Rejection;
use crate::model::{
    BETA_REGION_LABEL, BETA_ZONE_LABEL, Claim, Labelled, Name, Operator, PersistentVolume,
    REGION_LABEL, Requirement, Selector, ZONE_LABEL,
};
use crate::{NodeView, Storage};

/// Each volume label, with the node label that is accepted in its place.
const LABELS: [(&str, &str); 4] = [
    (BETA_ZONE_LABEL, ZONE_LABEL),
    (BETA_REGION_LABEL, REGION_LABEL),
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
];

/// The zone and region labels of a pod's volumes, as (volume, label keys, value).
pub(super) struct Zones<'a>(Vec<(&'a Name, (&'static str, &'static str), &'a Name)>);

fn zones_in(label: &str) -> impl Iterator<Item = &str> {
    label.split("__").map(str::trim)
}

impl<'a> Zones<'a> {
    pub(super) fn new(storage: &'a Storage, claims: &[&'a Claim]) -> Result<Self, String> {
        let mut wanted = Vec::new();
        for name in claims.iter().filter_map(|claim| claim.volume.as_ref()) {
            let volume = storage
                .volume(name)
                .ok_or_else(|| format!("persistentvolume \"{name}\" not found"))?;
            let labels = LABELS
                .into_iter()
                .filter_map(|keys| Some((name, keys, volume.labels.get(keys.0)?)));
            // The scheduler ignores a label that it cannot parse.
            wanted
                .extend(labels.filter(|(.., value)| zones_in(value).all(|zone| !zone.is_empty())));
        }
        Ok(Self(wanted))
    }

    pub(super) fn run_filter<'v>(&'v self, view: &NodeView) -> Result<(), Rejection<'v>> {
        for &(volume, (key, fallback), wanted) in &self.0 {
            let value_on_node = view.label(key).or_else(|| view.label(fallback));
            let matches = value_on_node.is_some_and(|value_on_node| {
                value_on_node == wanted || zones_in(wanted).any(|zone| *value_on_node == zone)
            });
            if !matches
                && !view.may_gain(key)
                && LABELS.iter().any(|(key, _)| view.label(key).is_some())
            {
                return Err(Rejection::Zone {
                    volume,
                    key: if view.label(key).is_some() { key } else { fallback },
                    wanted,
                });
            }
        }
        Ok(())
    }
}

/// An in-tree volume with its zone moved to its CSI driver's own label.
pub(super) fn under_csi(volume: &PersistentVolume) -> Result<PersistentVolume, &'static str> {
    volume.source.csi_id(&volume.labels)?;
    let mut translated = volume.clone();
    let Some(driver_key) = volume.source.plugin().and_then(|plugin| plugin.zone_label) else {
        return Ok(translated);
    };
    let requirements = || volume.node_affinity.iter().flatten().flat_map(|term| &term.0);
    let in_affinity = |key: &&str| requirements().any(|requirement| requirement.key == *key);
    let keys = [ZONE_LABEL, BETA_ZONE_LABEL].into_iter();
    let Some(zone_key) = keys
        .clone()
        .find(in_affinity)
        .or_else(|| keys.clone().find(|key| volume.labels.get(key).is_some()))
    else {
        return Ok(translated);
    };
    let has_zones = requirements()
        .any(|requirement| requirement.key == zone_key && !requirement.values.is_empty());
    for requirement in translated.node_affinity.iter_mut().flatten().flat_map(|term| &mut term.0) {
        if has_zones && requirement.key == zone_key {
            requirement.key = driver_key.into();
        } else if zone_key == BETA_ZONE_LABEL && requirement.key == BETA_REGION_LABEL {
            requirement.key = REGION_LABEL.into();
        }
    }
    if let Some(label) = volume.labels.get(zone_key).filter(|_| !has_zones) {
        let values: Vec<Name> =
            zones_in(label).filter(|zone| !zone.is_empty()).map(Name::from).collect();
        if values.is_empty() {
            return Err("its zone label names no zone");
        }
        let in_zone = Requirement { key: driver_key.into(), operator: Operator::In, values };
        for term in translated.node_affinity.get_or_insert_with(|| vec![Selector::default()]) {
            term.0.push(in_zone.clone());
        }
    }
    Ok(translated)
}
