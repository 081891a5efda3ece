//! Finds a pool for each node that ran a job but is not in the dump, as after a scale-down to zero.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, Node, Operator};
use ebbtide_formats::input::{BadInput, quoted};

use crate::import::Request;
use crate::import::evidence::{Evidence, Job, Place};
use crate::import::fitting::{admits, has_capacity_for};
use crate::import::pools::{self, GROUP_LABELS, INSTANCE_TYPE, Pool};

/// The name of the synthetic group for jobs that select no group and fit none.
const UNNAMED_GROUP: &str = "scaled-to-zero";

/// Returns the index of each such node's pool, by node name. With no config, pools may be added.
pub(crate) fn assign(
    evidence: &mut Evidence,
    pools: &mut Vec<Pool>,
    request: &Request,
) -> Result<BTreeMap<Name, usize>, BadInput> {
    let mut positions = BTreeMap::new();
    // With no nodes at all, the machines are sized from the jobs instead.
    if evidence.nodes.is_empty() || evidence.jobs_are_in_the_dump {
        return Ok(positions);
    }
    let mut jobs_by_node = BTreeMap::<&Name, Vec<&Job>>::new();
    for job in evidence.jobs.iter().filter(|job| job.place == Place::Stated) {
        if let Some(name) = &job.pod.node {
            jobs_by_node.entry(name).or_default().push(job);
        }
    }
    for seen in &evidence.nodes {
        jobs_by_node.remove(&seen.node.name);
    }
    for (name, jobs) in jobs_by_node {
        let can_run = |node: &Node| {
            has_capacity(node, &jobs)
                && jobs.iter().all(|job| admits(&job.pod.shape.rules.nodes, node))
        };
        let fitting = (0..pools.len()).filter(|&at| nodes_of(&pools[at], evidence).any(can_run));
        let position = match fitting.min_by_key(|&at| !serves(&pools[at], &jobs)) {
            Some(position) => position,
            None => {
                let position = choose_pool(name, &jobs, pools, evidence, request)?;
                evidence.remarks.guess(format_args!(
                    "jobs whose node is gone, and that fit no node of the dump, ran in {}",
                    quoted(&pools[position].name)
                ));
                position
            }
        };
        positions.insert(name.clone(), position);
    }
    Ok(positions)
}

fn nodes_of<'a>(pool: &'a Pool, evidence: &'a Evidence) -> impl Iterator<Item = &'a Node> {
    pool.nodes.iter().map(|&at| &*evidence.nodes[at].node)
}

fn has_capacity(node: &Node, jobs: &[&Job]) -> bool {
    jobs.iter().all(|job| has_capacity_for(&node.allocatable, &job.requests()))
}

/// Whether the pool would scale up for the jobs if they were pending.
fn serves(pool: &Pool, jobs: &[&Job]) -> bool {
    jobs.iter().all(|job| {
        let mut pending = (*job.pod).clone();
        pending.phase = Default::default();
        pool.groups.iter().any(|group| group.may_serve(&pending))
    })
}

/// The labels that a job's node selector or required affinity lists.
fn selected_labels(job: &Job) -> impl Iterator<Item = (&Name, &Name)> {
    let rules = &job.pod.shape.rules.nodes;
    let requirements = rules.required.iter().flatten().flat_map(|term| &term.labels.0);
    let listed = requirements.filter(|requirement| requirement.operator == Operator::In);
    let listed = listed
        .flat_map(|requirement| requirement.values.iter().map(|value| (&requirement.key, value)));
    rules.selector.iter().chain(listed)
}

/// Chooses a pool for the jobs of one node, which no node in the dump could run.
fn choose_pool(
    node: &Name,
    jobs: &[&Job],
    pools: &mut Vec<Pool>,
    evidence: &Evidence,
    request: &Request,
) -> Result<usize, BadInput> {
    let selected = Vec::from_iter(jobs.iter().flat_map(|job| selected_labels(job)));
    let is_selected = |pool: &Pool| selected.contains(&(&pool.label.0, &pool.label.1));
    if let Some(position) = pools.iter().position(is_selected) {
        return Ok(position);
    }
    let is_named = |pool: &Pool| {
        let name = request.group.as_deref();
        name.is_some_and(|name| pool.is_called(&name.into()) || pool.label.1 == name)
    };
    if let Some(position) = pools.iter().position(is_named) {
        return Ok(position);
    }
    let names_a_group = |key: &Name| {
        pools.iter().any(|pool| pool.label.0 == *key)
            || (key != INSTANCE_TYPE && GROUP_LABELS.contains(&&**key))
    };
    let missing_group =
        selected.iter().find(|(key, value)| names_a_group(key) && !value.is_empty());
    let scaling = Vec::from_iter((0..pools.len()).filter(|&at| pools[at].scales()));
    let is_large_enough =
        |&at: &usize| nodes_of(&pools[at], evidence).any(|node| has_capacity(node, jobs));
    let large_enough = scaling.iter().copied().find(is_large_enough);
    if evidence.configs.is_empty() {
        let key = pools.first().map_or("pool".into(), |pool| pool.label.0.clone());
        let unnamed = pools.iter().position(|pool| pool.label.1 == UNNAMED_GROUP);
        return Ok(match (missing_group, large_enough.or(unnamed)) {
            (Some((key, value)), _) => pools::add_synthetic(pools, key, value),
            (None, Some(position)) => position,
            (None, None) => pools::add_synthetic(pools, &key, &UNNAMED_GROUP.into()),
        });
    }
    let is_empty = |&at: &usize| pools[at].nodes.is_empty() && serves(&pools[at], jobs);
    let empty = scaling.iter().copied().find(is_empty);
    let only = scaling.first().copied().filter(|_| scaling.len() == 1);
    large_enough.or(empty).or(only).filter(|_| missing_group.is_none()).ok_or_else(|| {
        let selects = missing_group.map_or(String::new(), |(key, value)| {
            format!(", and no group has the label {}", quoted(&format!("{key}={value}")))
        });
        BadInput::new(
            format!("the jobs that ran on node {}", quoted(node)),
            format_args!(
                "fit no node of the dump{selects}. Which group do they run in? Answer by adding it to the config, or with --group NAME"
            ),
        )
    })
}
