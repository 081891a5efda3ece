//! A Slurm job's nodes and total size, from whichever fields were exported.

use ebbtide_formats::input::BadInput;
use ebbtide_formats::traces::{MAX_PODS, Role};

use super::notation::{amount, count_hosts};
use crate::import::sources::job_file::formats::{Tally, is_one_of};
use crate::import::sources::job_file::guess::Hints;
use crate::import::sources::job_file::record::Record;
use crate::import::sources::job_file::sheet::{Sheet, SheetRow};

const MEBIBYTE: u64 = 1 << 20;
const MAX_CPUS: i64 = 10_000_000;

/// Each list is in order of preference. A request is preferred to an allocation, except for the
/// number of nodes.
const CPU_FIELDS: [&str; 5] = ["ReqTRES", "ReqCPUS", "AllocTRES", "AllocCPUS", "NCPUS"];
const MEMORY_FIELDS: [&str; 3] = ["ReqTRES", "ReqMem", "AllocTRES"];
const GPU_FIELDS: [&str; 4] = ["ReqTRES", "AllocTRES", "ReqGRES", "AllocGRES"];
const NODE_FIELDS: [&str; 6] =
    ["NNodes", "AllocNodes", "AllocTRES", "NodeList", "ReqTRES", "ReqNodes"];

/// Whether a column is in one of Slurm's own notations, which the reader of traces does not know.
pub(super) fn is_read_here(column: Option<&str>) -> bool {
    [&CPU_FIELDS[..], &MEMORY_FIELDS, &GPU_FIELDS, &NODE_FIELDS]
        .iter()
        .any(|fields| is_one_of(column, fields))
}

pub(super) fn counts_nodes(sheet: &Sheet<'_>) -> bool {
    sheet.first_of(&NODE_FIELDS).is_some()
}

/// The sizes that none of the exported fields gives. CPU is never guessed, because `TotalCPU` would
/// be mistaken for it.
pub(super) fn untold_sizes(sheet: &Sheet<'_>) -> Vec<Role> {
    let sizes = [(Role::Memory, &MEMORY_FIELDS[..]), (Role::Gpu, &GPU_FIELDS)];
    sizes
        .into_iter()
        .filter(|(_, fields)| sheet.first_of(fields).is_none())
        .map(|(role, _)| role)
        .collect()
}

/// Fills in the sizes that the user's own columns have not given.
pub(super) fn fill(
    row: SheetRow<'_>,
    stated: &Hints,
    record: &mut Record,
    tally: &mut Tally,
) -> Result<(), BadInput> {
    let preferred = |role| stated.header(role).filter(|name| is_read_here(Some(name)));
    let nodes = first_amount(row, preferred(Role::Pods), &NODE_FIELDS, "nodes", |field, text| {
        match &*field.to_lowercase() {
            "nodelist" if text == "None assigned" => Some(0),
            "nodelist" => i64::try_from(count_hosts(text)).ok(),
            _ => count(field, text, "node"),
        }
        .filter(|&nodes| nodes <= MAX_PODS.into())
    })?;
    let read_cpus =
        |field: &str, text: &str| count(field, text, "cpu").filter(|&cpus| cpus <= MAX_CPUS);
    let allocated_cpus = first_amount(row, None, &CPU_FIELDS[2..], "CPUs", read_cpus)?;
    let spread = Spread::of(row, nodes);
    let cpus = first_amount(row, preferred(Role::Cpu), &CPU_FIELDS, "CPUs", |field, text| {
        let cpus = read_cpus(field, text)?;
        // `--ntasks` is for the whole job, so only an allocation shows that CPUs were for each node.
        spread.total(field, cpus, allocated_cpus.or(Some(cpus)))
    })?;
    let allocation = row.text("AllocTRES");
    let allocated_bytes = allocation.and_then(|list| amount(resource(list, "mem")?, MEBIBYTE));
    let allocated_gpus =
        allocation.and_then(gpus_in_tres).or_else(|| gpus_in_gres(row.text("AllocGRES")?));
    let bytes =
        first_amount(row, preferred(Role::Memory), &MEMORY_FIELDS, "memory", |field, text| {
            let bytes = match is_tres(field) {
                true => {
                    resource(text, "mem").map_or(Some(0), |quantity| amount(quantity, MEBIBYTE))
                }
                false => total_memory(text, cpus.unwrap_or(1), nodes.unwrap_or(1)),
            }?;
            match is_tres(field) || !text.trim_end_matches('?').ends_with(['c', 'n']) {
                true => spread.total(field, bytes, allocated_bytes),
                false => Some(bytes),
            }
        })?;
    let gpus = first_amount(row, preferred(Role::Gpu), &GPU_FIELDS, "GPUs", |field, text| {
        match &*field.to_lowercase() {
            "reqgres" => gpus_in_gres(text)?.checked_mul(nodes.unwrap_or(1)),
            "allocgres" => gpus_in_gres(text),
            _ => spread.total(field, gpus_in_tres(text)?, allocated_gpus),
        }
        .filter(|&gpus| gpus <= MAX_CPUS)
    })?;
    let [cpu, memory, gpu] = &mut record.size;
    if cpu.is_none() && allocated_cpus > cpus {
        *tally.entry("jobs that held more CPUs than they asked for (--column cpu=AllocTRES or cpu=AllocCPUS)").or_default() += 1;
    }
    if spread.requested_nodes != spread.nodes && allocation.is_none() {
        *tally.entry("jobs on other than the number of nodes that they asked for, whose sizes are uncertain without `AllocTRES`").or_default() += 1;
    }
    *cpu = cpu.or(cpus.map(|cpus| cpus * 1000));
    *memory = memory.or(bytes);
    *gpu = gpu.or(gpus).or(GPU_FIELDS.iter().find_map(|field| row.cell(field)).map(|_| 0));
    record.pods = record.pods.or(nodes.map(|nodes| nodes as u32));
    Ok(())
}

/// A request's totals are for its minimum number of nodes, and the job may have got more.
struct Spread {
    requested_nodes: i64,
    nodes: i64,
}

impl Spread {
    fn of(row: SheetRow<'_>, nodes: Option<i64>) -> Self {
        let nodes = nodes.unwrap_or(1);
        let in_field = |field| count(field, row.text(field)?, "node").filter(|&nodes| nodes > 0);
        let requested_nodes = in_field("ReqTRES").or_else(|| in_field("ReqNodes")).unwrap_or(nodes);
        Self { requested_nodes, nodes }
    }

    /// An amount in `field` as a total for the job's nodes. It does not grow beyond what was
    /// `allocated`, because some options, such as `--gpus`, are for the job and not for each node.
    fn total(&self, field: &str, amount: i64, allocated: Option<i64>) -> Option<i64> {
        if !is_one_of(Some(field), &["ReqTRES", "ReqCPUS", "ReqMem"]) {
            return Some(amount);
        }
        let total = i128::from(amount) * i128::from(self.nodes) / i128::from(self.requested_nodes);
        let total = i64::try_from(total).ok().filter(|&total| total < 1 << 56)?;
        Some(match allocated.filter(|&allocated| allocated > 0) {
            Some(allocated) => total.clamp(amount.min(allocated), amount.max(allocated)),
            None => total,
        })
    }
}

/// The first amount above 0 in `fields`. `read` takes a field's name and cell, and gives `None` for a bad cell.
fn first_amount(
    row: SheetRow<'_>,
    preferred: Option<&str>,
    fields: &[&str],
    what: &str,
    read: impl Fn(&str, &str) -> Option<i64>,
) -> Result<Option<i64>, BadInput> {
    if let Some(field) = preferred.filter(|field| row.cell(field).is_none()) {
        return Err(row.error(format_args!("has no column {field} for --column")));
    }
    for field in preferred.iter().chain(fields) {
        let Some(text) = row.text(field) else { continue };
        match read(field, text) {
            Some(0) => {}
            Some(amount) => return Ok(Some(amount)),
            None => {
                return Err(row.bad_cell(
                    field,
                    format_args!(
                        "expected an amount of {what} that a job can have, as sacct writes it"
                    ),
                ));
            }
        }
    }
    Ok(None)
}

fn is_tres(field: &str) -> bool {
    is_one_of(Some(field), &["ReqTRES", "AllocTRES"])
}

/// The entries of a list such as `cpu=8,mem=32G,node=1`.
fn resources(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split(',')
        .filter_map(|entry| entry.split_once('='))
        .map(|(name, amount)| (name.trim(), amount.trim()))
}

fn resource<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    resources(list).find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, amount)| amount)
}

/// A plain count, or that of the resource `name` in a list.
fn count(field: &str, text: &str, name: &str) -> Option<i64> {
    match is_tres(field) {
        true if !text.contains('=') => None,
        true => resource(text, name).map_or(Some(0), |quantity| amount(quantity, 1)),
        false => amount(text, 1),
    }
}

/// Before version 21.08, `ReqMem` ends in `c` for each CPU or `n` for each node. `0?` is no request.
fn total_memory(text: &str, cpus: i64, nodes: i64) -> Option<i64> {
    let text = text.trim_end_matches('?');
    let (each, times) = match (text.strip_suffix('c'), text.strip_suffix('n')) {
        (Some(each), _) => (each, cpus),
        (_, Some(each)) => (each, nodes),
        _ => (text, 1),
    };
    amount(each, MEBIBYTE)?.checked_mul(times).filter(|&bytes| bytes < 1 << 56)
}

/// `gres/gpu` counts all GPUs, and `gres/gpu:a100` counts those of one type again.
fn gpus_in_tres(list: &str) -> Option<i64> {
    if let Some(all) = resource(list, "gres/gpu") {
        return amount(all, 1);
    }
    let mut typed = resources(list).filter(|(name, _)| name.starts_with("gres/gpu:"));
    typed.try_fold(0_i64, |sum, (_, count)| sum.checked_add(amount(count, 1)?))
}

/// A list such as `gpu:2` or `gpu:v100:2,mic:1`, where a count of 1 may be left out.
fn gpus_in_gres(list: &str) -> Option<i64> {
    let mut gpus = list.split(',').filter(|entry| entry.split(':').any(|part| part == "gpu"));
    gpus.try_fold(0_i64, |sum, entry| {
        sum.checked_add(entry.rsplit(':').next()?.parse::<u32>().unwrap_or(1).into())
    })
}
