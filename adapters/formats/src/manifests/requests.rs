//! A node's allocatable resources, and a pod's requests, counted as kube-scheduler counts it.
//!
//! Sums are in thousandths and rounded up only at the end.

use ebbtide_engine::model::{Amount, CPU, MEMORY, Resources};

use crate::input::{BadInput, Decimal, Field};
use crate::manifests::metadata::{self, text_or_empty};

/// `status` is given for a bound pod, which keeps its allocated resources until a resize completes.
/// With `apply_defaults`, a limit stands in for a missing request, as the API server would set it.
pub(crate) fn read_requests(
    spec: Field<'_>,
    status: Option<Field<'_>>,
    apply_defaults: bool,
) -> Result<Resources, BadInput> {
    let asked = |container| container_requests(container, apply_defaults);
    let mut running = Resources::default();
    for container in spec.get("containers").items()? {
        running += &with_granted(asked(container)?, container, status, "containerStatuses")?;
    }
    let (sidecars, start_up_peak) = read_init_containers(spec, status, apply_defaults)?;
    running += &sidecars;
    running.raise_to(&start_up_peak);

    let pod_level = spec.get("resources").map()?;
    for (name, limit) in pod_level.get("limits").entries()? {
        if apply_defaults && may_be_pod_level(name) && running.get(name) == 0 {
            running.set(name, thousandths(limit)?);
        }
    }
    for (name, request) in pod_level.get("requests").entries()? {
        if may_be_pod_level(name) {
            running.set(name, thousandths(request)?);
        }
    }
    running += &read_list(spec.get("overhead"))?;
    Ok(rounded_up(&running))
}

/// What a template requests while it runs, and at the least, leaving out its regular containers.
pub(crate) fn read_requests_beside_containers(
    spec: Field<'_>,
) -> Result<(Resources, Resources), BadInput> {
    let ((mut running, mut least), overhead) =
        (read_init_containers(spec, None, true)?, read_list(spec.get("overhead"))?);
    running += &overhead;
    least += &overhead;
    Ok((rounded_up(&running), rounded_up(&least)))
}

/// The sidecars' requests, and the pod's peak requests before its regular containers start.
fn read_init_containers(
    spec: Field<'_>,
    status: Option<Field<'_>>,
    apply_defaults: bool,
) -> Result<(Resources, Resources), BadInput> {
    let (mut sidecars, mut start_up_peak) = (Resources::default(), Resources::default());
    for container in spec.get("initContainers").items()? {
        let mut requests = container_requests(container, apply_defaults)?;
        if is_sidecar(container) {
            sidecars += &with_granted(requests, container, status, "initContainerStatuses")?;
        } else {
            requests += &sidecars;
            start_up_peak.raise_to(&requests);
        }
    }
    Ok((sidecars, start_up_peak))
}

pub(crate) fn is_sidecar(init_container: Field<'_>) -> bool {
    init_container.get("restartPolicy").is("Always")
}

fn may_be_pod_level(resource: &str) -> bool {
    resource == CPU || resource == MEMORY || resource.starts_with("hugepages-")
}

fn container_requests(container: Field<'_>, apply_defaults: bool) -> Result<Resources, BadInput> {
    let resources = container.map()?.get("resources").map()?;
    let mut requests = Resources::default();
    let lists = if apply_defaults { &["limits", "requests"][..] } else { &["requests"] };
    for list in lists {
        for (name, amount) in resources.get(list).entries()? {
            requests.set(name, thousandths(amount)?);
        }
    }
    Ok(requests)
}

fn with_granted(
    mut requests: Resources,
    container: Field<'_>,
    status: Option<Field<'_>>,
    list: &str,
) -> Result<Resources, BadInput> {
    let Some(status) = status else { return Ok(requests) };
    let name = text_or_empty(container.get("name"))?;
    let own = status.get(list).items()?.find(|entry| entry.get("name").is(name));
    let Some(own) = own.filter(|own| own.get("resources").is_present()) else {
        return Ok(requests);
    };
    let resize = metadata::condition(status, "PodResizePending")?;
    if resize.is_some_and(|resize| resize.get("reason").is("Infeasible")) {
        requests = Resources::default();
    }
    requests.raise_to(&read_list(own.get("resources").map()?.get("requests"))?);
    requests.raise_to(&read_list(own.get("allocatedResources"))?);
    Ok(requests)
}

pub(crate) fn read_list(field: Field<'_>) -> Result<Resources, BadInput> {
    let mut list = Resources::default();
    for (name, amount) in field.entries()? {
        list.set(name, thousandths(amount)?);
    }
    Ok(list)
}

/// The API server stores absurdly large requests too, so they are capped and not refused.
fn thousandths(field: Field<'_>) -> Result<Amount, BadInput> {
    field.quantity(1000).map(Amount::from).or_else(|error| {
        let huge = field.as_text().and_then(Decimal::parse_quantity).ok_or(error)?;
        Ok(1000 * Amount::from(huge.ceil_times(1).unwrap_or(i64::MAX)))
    })
}

pub(crate) fn rounded_up(thousandths: &Resources) -> Resources {
    let units = |amount: Amount| (amount + 999) / 1000;
    let mut rounded = Resources::default();
    rounded.cpu = thousandths.cpu;
    rounded.memory = units(thousandths.memory);
    for (name, amount) in thousandths.others() {
        rounded.set(name, units(amount));
    }
    rounded
}

/// The kubelet's default. Every real node reports its own.
pub(crate) const DEFAULT_MAX_PODS: u32 = 110;

/// A node's resources, and its limit on pods.
pub(crate) fn read_allocatable(field: Field<'_>) -> Result<(Resources, u32), BadInput> {
    let (mut resources, mut max_pods) = (Resources::default(), DEFAULT_MAX_PODS);
    for (name, amount) in field.entries()? {
        match name {
            "pods" => max_pods = u32::try_from(amount.quantity(1)?).unwrap_or(u32::MAX),
            CPU => resources.cpu = amount.quantity(1000)?.into(),
            _ => resources.set(name, amount.quantity(1)?.into()),
        }
    }
    Ok((resources, max_pods))
}
