//! What an EC2NodeClass says of its nodes: their zones, their disk, and what the kubelet reserves.

use std::collections::BTreeSet;

use ebbtide_engine::model::{Amount, Catalog, InstanceType};
use ebbtide_formats::input::{BadInput, Field};

use crate::import::Remarks;

const MIB: Amount = 1 << 20;
const GIB: Amount = 1 << 30;

/// Only a class from a cluster has them, in its status.
pub(super) fn zones(class: Field<'_>) -> Result<BTreeSet<&str>, BadInput> {
    Ok(class
        .get("status")
        .get("subnets")
        .each(|subnet| subnet.get("zone").name())?
        .into_iter()
        .collect())
}

/// The kubelet reserves a GiB, and evicts pods to keep a tenth free.
pub(super) fn allocatable_disk(class: Field<'_>) -> Result<Amount, BadInput> {
    let devices = class.get("spec").get("blockDeviceMappings");
    let sizes = devices
        .each(|device| device.get("ebs").get("volumeSize").optional(|size| size.quantity(1)))?;
    let size = sizes.into_iter().flatten().max().map_or(20 * GIB, Amount::from);
    Ok((size * 9 / 10 - GIB).max(0) / MIB * MIB)
}

/// The catalogue under the classes' `kubelet`, if they have one and agree on it.
pub(super) fn adjusted_catalog(
    catalog: &Catalog,
    classes: &[Option<Field<'_>>],
    remarks: &mut Remarks,
) -> Result<Option<Catalog>, BadInput> {
    let kubelets =
        Vec::from_iter(classes.iter().map(|class| class.map(|own| own.get("spec").get("kubelet"))));
    if kubelets.iter().any(|own| own.and_then(Field::value) != kubelets[0].and_then(Field::value)) {
        remarks.leave_out("`kubelet` of node classes that differ in it", 1);
        return Ok(None);
    }
    let Some(kubelet) = kubelets[0].filter(|own| own.is_present()) else { return Ok(None) };
    let types = catalog.types().iter().map(|own| adjusted(own.clone(), kubelet));
    let mut types = types.collect::<Result<Vec<_>, _>>()?;
    types.retain(|own| own.allocatable.cpu > 0 && own.allocatable.memory >= MIB);
    Ok(Some(types.into()))
}

fn adjusted(mut own: InstanceType, kubelet: Field<'_>) -> Result<InstanceType, BadInput> {
    let amount = |section, resource, factor| -> Result<_, BadInput> {
        Ok(kubelet
            .get(section)
            .get(resource)
            .optional(|field| field.quantity(factor))?
            .map(Amount::from))
    };
    let capacity = own.capacity();
    let usual_reserve = (255 + 11 * Amount::from(own.max_pods)) * MIB;
    let eviction = kubelet.get("evictionHard").get("memory.available");
    let percent = eviction.text().ok().and_then(|text| text.strip_suffix('%')?.parse::<f64>().ok());
    let eviction = match percent {
        Some(percent) => (capacity.memory as f64 * percent / 100.0) as Amount,
        None => amount("evictionHard", "memory.available", 1)?.unwrap_or(100 * MIB),
    };
    let cpu = amount("kubeReserved", "cpu", 1000)?
        .map_or(own.allocatable.cpu, |reserved| capacity.cpu - reserved);
    own.allocatable.cpu = cpu - amount("systemReserved", "cpu", 1000)?.unwrap_or(0);
    own.allocatable.memory += usual_reserve + 100 * MIB
        - amount("kubeReserved", "memory", 1)?.unwrap_or(usual_reserve)
        - amount("systemReserved", "memory", 1)?.unwrap_or(0)
        - eviction;
    let count = |key| kubelet.get(key).optional(|field| field.integer(0..=100_000u32));
    own.max_pods = count("maxPods")?.filter(|pods| *pods > 0).unwrap_or(own.max_pods);
    if let Some(per_core) = count("podsPerCore")?.filter(|pods| *pods > 0) {
        own.max_pods =
            own.max_pods.min(per_core.saturating_mul((capacity.cpu / 1000).max(1) as u32));
    }
    Ok(own)
}
