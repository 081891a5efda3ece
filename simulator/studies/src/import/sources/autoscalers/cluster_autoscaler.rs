//! Cluster Autoscaler's flags, from its Deployment.

use ebbtide_engine::Limits;
use ebbtide_formats::input::{BadInput, Field, Value, parse_document};
use ebbtide_simulator::{AutoscalerKind, FlagEffect, cluster_autoscaler_flag};

use super::container_of;
use crate::import::evidence::Evidence;

pub(super) const IMAGE: &str = "cluster-autoscaler";

pub(super) fn read(
    deployment: Field<'_>,
    priorities: Option<Field<'_>>,
    evidence: &mut Evidence,
) -> Result<(), BadInput> {
    let Some(container) = container_of(deployment, IMAGE) else { return Ok(()) };
    let words =
        [container.get("command").each(Field::text)?, container.get("args").each(Field::text)?]
            .concat();
    let mut words = words.iter().flat_map(|word| word.split_whitespace()).peekable();
    let mut flags: Vec<(String, Value)> = Vec::new();
    while let Some(word) = words.next() {
        // A shell's own `-c` is no flag of the autoscaler's.
        let Some(flag) = word.strip_prefix("--") else { continue };
        let (name, value) = flag.split_once('=').unwrap_or_else(|| {
            (flag, words.next_if(|next| !next.starts_with(['-', '\\'])).unwrap_or("true"))
        });
        let name = name.replace('_', "-");
        let value = value.trim_matches(['"', '\'']);
        match cluster_autoscaler_flag(&name) {
            _ if name == "nodes" => read_sizes(value, container, evidence)?,
            Some(FlagEffect::None) => {}
            // A value may hold any text, so only what the model reads is copied.
            Some(FlagEffect::NotModelled) => flags.push((name, "set".into())),
            Some(_) if value.contains("$(") => evidence.remarks.leave_out(
                format_args!("Cluster Autoscaler's --{name}, whose value is a variable"),
                1,
            ),
            Some(_) => flags.push((name, value.into())),
            None => evidence.remarks.leave_out(
                format_args!("--{name}, which is no flag of Cluster Autoscaler 1.36"),
                1,
            ),
        }
    }
    // The last of a repeated flag holds.
    for at in (0..flags.len()).rev() {
        if flags[at + 1..].iter().any(|(name, _)| *name == flags[at].0) {
            flags.remove(at);
        }
    }
    if let Some(map) = priorities {
        let text = map.get("data").get("priorities").text()?;
        flags.push((
            "priorities".into(),
            parse_document("the priority expander's ConfigMap", text)?,
        ));
        evidence.remarks.guess("the priority expander's patterns match the simulator's group names, such as ci/m6a.large/spot/us-east-1a");
    }
    evidence.autoscaler.kind = Some(AutoscalerKind::ClusterAutoscaler);
    evidence.autoscaler.sections.push(("cluster_autoscaler", Value::Map(flags)));
    Ok(())
}

fn read_sizes(value: &str, container: Field<'_>, evidence: &mut Evidence) -> Result<(), BadInput> {
    let mut parts = value.splitn(3, ':');
    let mut number = || parts.next()?.parse::<u32>().ok().filter(|count| *count <= 100_000);
    let limits = number().zip(number()).filter(|(min, max)| min <= max && *max > 0);
    // GCE names a group by its URL.
    let name =
        parts.next().and_then(|name| name.rsplit('/').next()).filter(|name| !name.is_empty());
    let wrong = || container.error(format_args!("has --nodes={value}; expected MIN:MAX:NAME"));
    let ((min, max), name) = limits.zip(name).ok_or_else(wrong)?;
    evidence.autoscaler.sizes.push((name.into(), Limits { min, max }));
    Ok(())
}
