//! Jobs of several pods, whose sizes a file may give as totals.

use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::traces::MAX_PODS;

use super::flags::Flags;
use super::headings::Share;
use super::record::{File, Record};
use crate::import::Remarks;

/// A size above this is unlikely to be that of one node.
const NODE_CPU_MILLIS: i64 = 256_000;
const NODE_GPUS: i64 = 16;

/// Converts every size to that of one pod.
pub(super) fn divide_totals(
    files: &mut [File],
    flags: &Flags,
    remarks: &mut Remarks,
) -> Result<(), BadInput> {
    let unstated = match flags.share {
        Some(share) => share,
        None => infer_share(files, remarks)?,
    };
    for file in files {
        let mut rounded = 0;
        for record in &mut file.records {
            let mut shares = file.shares.map(|share| share.unwrap_or(unstated));
            if record.pods.is_none()
                && file.shares[0] != Some(Share::PerPod)
                && let Some(cpus) = file.cpus_per_node
            {
                record.pods = Some(nodes_for(record, cpus, &file.name)?);
                shares = file.shares.map(|share| share.unwrap_or(Share::Total));
            }
            let [cpu, _, gpus] = record.size;
            if record.pods.is_none()
                && file.shares[0] == Some(Share::Total)
                && cpu > Some(NODE_CPU_MILLIS)
            {
                let cause = "has jobs with more CPUs than a node is likely to have, and no count of their nodes: \
                    how large is a node? Answer with --cpus-per-node N, or with --column pods=NAME";
                return Err(BadInput::new(&file.name, cause));
            }
            let pods = record.pods.unwrap_or(1);
            rounded += usize::from(
                shares[2] == Share::Total && gpus.is_some_and(|gpus| gpus % i64::from(pods) != 0),
            );
            for (amount, share) in record.size.iter_mut().zip(shares) {
                if share == Share::Total {
                    *amount = amount.map(|total| divide_up(total, pods.into()));
                }
            }
        }
        remarks.leave_out(
            "jobs whose GPUs do not divide evenly among their pods, and are rounded up",
            rounded,
        );
    }
    Ok(())
}

fn divide_up(total: i64, parts: i64) -> i64 {
    (total + parts - 1) / parts
}

fn nodes_for(record: &Record, cpus_per_node: u32, name: &str) -> Result<u32, BadInput> {
    let [cpu, ..] = record.size.map(Option::unwrap_or_default);
    let nodes = divide_up(cpu, i64::from(cpus_per_node) * 1000).max(1);
    u32::try_from(nodes).ok().filter(|&nodes| nodes <= MAX_PODS).ok_or_else(|| {
        let cause = format_args!(
            "has a job of {nodes} pods, and the limit is {MAX_PODS}; raise --cpus-per-node from {cpus_per_node}"
        );
        BadInput::new(name, cause)
    })
}

/// Infers whether sizes are totals, for columns whose name does not say. If the numbers allow both
/// readings, the error asks the user.
fn infer_share(files: &[File], remarks: &mut Remarks) -> Result<Share, BadInput> {
    let is_unstated = |file: &File, record: &Record| {
        let mut amounts = record.size.iter().zip(file.shares);
        record.pods > Some(1) && amounts.any(|(amount, share)| *amount > Some(0) && share.is_none())
    };
    let Some(file) =
        files.iter().find(|file| file.records.iter().any(|record| is_unstated(file, record)))
    else {
        return Ok(Share::PerPod);
    };
    let column = file.pods_column.as_deref().unwrap_or("pods");
    let counts_nodes = ["node", "host"].iter().any(|word| column.to_lowercase().contains(word));
    let share = match by_numbers(files) {
        Some(Share::Total) if !counts_nodes => None,
        share => share,
    };
    match share {
        Some(Share::Total) => {
            remarks.guess("sizes are totals, and are divided among a job's pods (--sizes)")
        }
        Some(Share::PerPod) => remarks.guess("sizes are those of each pod of a job (--sizes)"),
        None => {}
    }
    share.ok_or_else(|| {
        let cause = format_args!(
            "column {} gives some jobs several pods: are their sizes totals, or each pod's? Answer with \
             --sizes total or --sizes per-pod; if it counts something else, with --column 'pods={{value: 1}}'",
            quoted(column)
        );
        BadInput::new(&file.name, cause)
    })
}

/// Infers the share from CPU and GPUs only, because any amount of memory is plausible.
fn by_numbers(files: &[File]) -> Option<Share> {
    /// One job's amounts, with 0 for those whose share is already known.
    struct Job {
        pods: i64,
        cpu: i64,
        gpus: i64,
    }
    let jobs = files.iter().flat_map(|file| {
        file.records.iter().map(|record| {
            let [cpu, _, gpus] = std::array::from_fn(|at| {
                record.size[at].filter(|_| file.shares[at].is_none()).unwrap_or(0)
            });
            Job { pods: record.pods.unwrap_or(1).into(), cpu, gpus }
        })
    });
    let (gangs, singles): (Vec<Job>, Vec<Job>) = jobs.partition(|job| job.pods > 1);
    let outgrows_a_node = gangs.iter().any(|job| job.cpu > NODE_CPU_MILLIS || job.gpus > NODE_GPUS);
    let has_too_few_gpus = gangs.iter().any(|job| (1..job.pods).contains(&job.gpus));
    let largest = |jobs: &[Job]| {
        jobs.iter().fold((0, 0), |(cpu, gpus), job| (job.cpu.max(cpu), job.gpus.max(gpus)))
    };
    let (gang_cpu, gang_gpus) = largest(&gangs);
    let (single_cpu, single_gpus) = largest(&singles);
    let outgrows_singles =
        (1..gang_cpu).contains(&single_cpu) || (1..gang_gpus).contains(&single_gpus);
    let divides_evenly =
        gangs.iter().all(|job| job.cpu % (job.pods * 1000) == 0 && job.gpus % job.pods == 0);
    // Per-pod sizes are more likely to be the same whatever the number of pods.
    let same_for_any_count = gangs.iter().any(|job| job.pods != gangs[0].pods)
        && gangs.iter().all(|job| (job.cpu, job.gpus) == (gang_cpu, gang_gpus));
    match (outgrows_a_node, has_too_few_gpus) {
        (true, false) => Some(Share::Total),
        (false, true) => Some(Share::PerPod),
        (false, false) if outgrows_singles && divides_evenly && !same_for_any_count => {
            Some(Share::Total)
        }
        _ => None,
    }
}
