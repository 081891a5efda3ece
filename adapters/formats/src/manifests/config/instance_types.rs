//! Gives a config its catalogue, and checks each group's choice of instance types against it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use ebbtide_engine::model::{
    CAPACITY_TYPE_LABEL, Catalog, Name, OS_LABEL, Operator, Requirement, ZONE_LABEL,
};
use ebbtide_engine::{Config, Packing};

use crate::catalog::{built_in, read_catalog};
use crate::input::{BadInput, Field, quoted};

const MOST_NAMED: usize = 4;
const FULL_CATALOGUE: &str = "`ebbtide catalog` writes a catalogue with all of a region's types";

/// `root` is the file that `config` was decoded from, and lies in `folder`.
pub(super) fn apply(
    config: &mut Config,
    root: Field<'_>,
    folder: &Path,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let catalog = match &config.catalog {
        Some(file) if !folder.join(&**file).exists() => {
            let looked = folder.join(&**file);
            let expected =
                format!("a file, relative to the config; {} does not exist", looked.display());
            return Err(root.get("catalog").expected(expected));
        }
        Some(file) => Some(Arc::new(read_catalog(&folder.join(&**file))?)),
        None => None,
    };
    if catalog.is_some() || config.groups.iter().any(|group| group.has_instance_types()) {
        config.catalog_types = catalog.unwrap_or_else(built_in);
    }
    for (position, (group, field)) in
        config.groups.iter().zip(root.get("node_groups").items()?).enumerate()
    {
        let shares_its_cloud_group = config.groups.iter().enumerate().any(|(at, other)| {
            at != position
                && other.cloud_group == group.cloud_group
                && !other.dry_mode
                && !group.dry_mode
        });
        match group.packing() {
            Some(packing)
                if field.get("instance_types").is_list() && !packing.has_instance_types() =>
            {
                return Err(field
                    .get("instance_types")
                    .expected(r#"at least one name or glob, such as "*""#));
            }
            Some(packing) if packing.has_instance_types() && shares_its_cloud_group => {
                let expected =
                    "a cloud group that no other node group has, since this one has instance types";
                return Err(field.get("cloud_provider_group_name").expected(expected));
            }
            Some(packing) if packing.has_instance_types() => {
                check_group(packing, &config.catalog_types, field, warnings)?
            }
            Some(_) if field.get("max_resources").is_present() => {
                return Err(field.get("max_resources").error(r#"needs `instance_types`, such as ["*"]; with one machine shape, set max_nodes"#));
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_group(
    own: &Packing,
    catalog: &Catalog,
    field: Field<'_>,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    if own.price.is_some() {
        return Err(field
            .get("price_per_hour")
            .error("has no effect with instance types, whose prices are in the catalogue"));
    }
    for (name, amount) in field.get("max_resources").entries()? {
        if own.max_resources.get(name) <= 0 {
            return Err(
                amount.expected("more than 0 of cpu, memory or a device; max_nodes caps the rest")
            );
        }
    }
    for (pattern, field) in own.instance_types.iter().zip(field.get("instance_types").items()?) {
        if catalog.matching(pattern).next().is_none() {
            let names = catalog.types().iter().map(|own| match pattern.contains('*') {
                true => format!("{}.*", own.name.split('.').next().unwrap_or_default()),
                false => own.name.to_string(),
            });
            let near = nearest(pattern, names);
            return Err(field.expected(format_args!(
                "an instance type of the catalogue, such as {near}. {FULL_CATALOGUE}"
            )));
        }
    }
    let requirements = own.requirements_with(&[]);
    for (requirement, field) in requirements.iter().zip(field.get("requirements").items()?) {
        check_requirement(requirement, catalog, field, warnings)?;
    }
    let allow_nothing =
        |what| Err(field.get("requirements").error(format_args!("allow no {what}")));
    if own.capacity_types_under(&requirements).is_empty() {
        return allow_nothing("capacity type of the group".to_owned());
    }
    let about_zones = Vec::from_iter(requirements.iter().filter(|own| own.key == ZONE_LABEL));
    let is_allowed = |zone: &Name| about_zones.iter().all(|own| own.accepts(Some(zone)));
    if !(own.zones.is_empty() || own.zones.iter().any(is_allowed)) {
        return allow_nothing("zone of the group's `zones`".to_owned());
    }
    let allowed = catalog.allowed(&own.instance_types, &requirements);
    let is_within_caps = |index: usize| {
        let capacity = catalog.types()[index].capacity();
        own.max_resources.iter().all(|(name, cap)| cap <= 0 || capacity.get(name) <= cap)
    };
    if !(allowed.is_empty() || allowed.iter().any(|own| is_within_caps(own.index))) {
        return Err(field.get("max_resources").error(
            "is below the smallest of the group's instance types, so none could be launched",
        ));
    }
    let fails_at = (1..=requirements.len())
        .find(|&count| catalog.allowed(&own.instance_types, &requirements[..count]).is_empty());
    let Some(count) = fails_at else { return Ok(()) };
    let last = &requirements[count - 1];
    let so_far = catalog.allowed(&own.instance_types, &requirements[..count - 1]);
    let values = so_far.iter().filter_map(|own| catalog.types()[own.index].labels.get(&last.key));
    let near = nearest(last.values.first().map_or("", |own| own), values.map(ToString::to_string));
    allow_nothing(format!(
        "instance type: none that is otherwise allowed has {last}; they have {near}"
    ))
}

fn check_requirement(
    own: &Requirement,
    catalog: &Catalog,
    field: Field<'_>,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let values = field.get("values");
    match (own.operator, &own.values[..]) {
        (Operator::Gt | Operator::Lt, [bound]) if bound.parse::<i64>().is_ok() => {}
        (Operator::Gt | Operator::Lt, _) => return Err(values.expected("one whole number")),
        (Operator::In | Operator::NotIn, []) => return Err(values.expected("at least one value")),
        (Operator::Exists | Operator::DoesNotExist, [_, ..]) => {
            return Err(values.error("has no meaning with this operator"));
        }
        _ => {}
    }
    let known: BTreeSet<&str> = match &*own.key {
        CAPACITY_TYPE_LABEL => ["on-demand", "spot", "reserved"].into(),
        key if catalog.label_keys().contains(key) => catalog
            .types()
            .iter()
            .filter_map(|own| own.labels.get(key))
            .map(|value| &**value)
            .collect(),
        ZONE_LABEL | OS_LABEL => return Ok(()),
        key => {
            let keys = catalog.label_keys().iter().map(ToString::to_string);
            let near =
                nearest(key, keys.chain([CAPACITY_TYPE_LABEL, ZONE_LABEL].map(str::to_owned)));
            return Err(field
                .get("key")
                .expected(format_args!("a label of the catalogue's types, such as {near}")));
        }
    };
    let is_unknown = |value: &&Name| own.operator == Operator::In && !known.contains(&***value);
    let unknown = Vec::from_iter(own.values.iter().filter(is_unknown));
    let Some(first) = unknown.first() else { return Ok(()) };
    let near = nearest(first, known.iter().copied().map(str::to_owned));
    if unknown.len() == own.values.len() {
        let cause =
            format!("matches no instance type; the nearest values are {near}. {FULL_CATALOGUE}");
        return Err(values.error(cause));
    }
    // A NodePool may list a family that this catalogue lacks, beside others that it has.
    warnings.push(values.error(format_args!(
        "has {}, which no instance type of the catalogue has; the nearest values are {near}",
        quoted(first)
    )));
    Ok(())
}

fn nearest(found: &str, known: impl Iterator<Item = String>) -> String {
    let found = String::from_iter(found.chars().take(200));
    let mut known = Vec::from_iter(BTreeSet::from_iter(known));
    known.sort_by_cached_key(|own| strsim::osa_distance(&found, own));
    let named = Vec::from_iter(known.iter().take(MOST_NAMED).map(|own| quoted(own)));
    if named.is_empty() { "none".to_owned() } else { named.join(", ") }
}
