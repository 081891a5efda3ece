//! Writes the evidence as a scenario and its files.

mod cluster;
mod config_checks;
mod daemons;
mod demand;
mod disks;
mod labels;
mod machines;
mod manifest;
mod new_nodes;
mod objects;
mod observed;
mod pods;
mod pool_rules;
mod replicas;
mod services;
mod start;
mod storage;
mod synthetic_machine;
mod workloads;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ebbtide_engine::Config;
use ebbtide_engine::model::{Name, NoticeKind};
use ebbtide_formats::catalog::write_catalog;
use ebbtide_formats::input::{
    BadInput, Value, format_duration, format_rfc3339, parse_duration, parse_rfc3339, quoted,
    write_yaml,
};
use ebbtide_formats::manifests::write_config;
use ebbtide_simulator::AutoscalerKind;

use self::labels::WantedLabels;
use crate::import::evidence::{ALWAYS, AMPLE_NODES, DAY_MS, Evidence, percentile};
use crate::import::instance_types::{self, Types};
use crate::import::pools::{self, Pool};
use crate::import::{Imported, Request, control_plane, gone_nodes};

pub(crate) const SCENARIO_FILE: &str = "scenario.yaml";
const CATALOG_FILE: &str = "catalog.csv";

struct Writer<'a> {
    evidence: Evidence,
    request: &'a Request,
    window: Range<i64>,
    pools: Vec<Pool>,
    /// The index of each node's pool.
    pool_of: BTreeMap<Name, usize>,
    types: Types,
    wanted: WantedLabels,
    files: BTreeMap<String, String>,
}

/// An empty list becomes null, so that its key is left out.
fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty()).map_or(Value::Null, Value::List)
}

fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    Some(Value::map(entries)).filter(|map| *map != Value::Map(Vec::new())).unwrap_or_default()
}

fn text(name: &Name) -> Value {
    (**name).into()
}

fn duration(millis: i64) -> Value {
    format_duration(millis).into()
}

pub(crate) fn write_scenario(
    mut evidence: Evidence,
    request: &Request,
) -> Result<Imported, BadInput> {
    control_plane::leave_out(&mut evidence);
    if evidence.nodes.is_empty() && evidence.jobs.is_empty() {
        let nothing = || BadInput::new("the sources", "have neither worker nodes nor jobs");
        evidence.autoscaler.kind.ok_or_else(nothing)?;
        if evidence.workloads.is_empty() {
            evidence
                .remarks
                .guess("nothing runs, since no source has jobs; add a job file, or `workloads`");
        }
    }
    let window = window(&evidence, request)?;
    let first = evidence.configs.iter().rposition(|(since, _)| *since <= window.start).unwrap_or(0);
    let in_force = evidence
        .configs
        .iter()
        .enumerate()
        .skip(first)
        .filter(|(at, (since, _))| *at == first || *since < window.end);
    let configs: Vec<(i64, Arc<Config>)> = in_force.map(|(_, entry)| entry.clone()).collect();
    let mut pools = pools::sort(
        &mut evidence,
        &Vec::from_iter(configs.iter().flat_map(|(_, config)| &config.groups)),
        request,
    )?;
    let mut pool_of = gone_nodes::assign(&mut evidence, &mut pools, request)?;
    let members = pools
        .iter()
        .enumerate()
        .flat_map(|(at, pool)| pool.nodes.iter().map(move |&node| (node, at)));
    pool_of.extend(members.map(|(node, at)| (evidence.nodes[node].node.name.clone(), at)));
    let types = instance_types::keep_mixes(&mut evidence, &mut pools);
    let wanted = WantedLabels::of(&evidence, &pools);
    let files = BTreeMap::new();
    let mut writer = Writer { evidence, request, window, pools, pool_of, types, wanted, files };
    writer.check_membership()?;
    let waits = writer.cut_jobs_to_the_window();
    let job_count = writer.evidence.jobs.len();
    let length = writer.length();
    let mut start = writer.start();
    let daemons = writer.daemons(&start);
    writer.choose_machines(&start, &daemons)?;
    writer.add_daemons(daemons, &mut start);
    writer.add_services(&mut start)?;
    let mut workloads = writer.workloads()?;
    workloads.extend(writer.scaled_services(&start));
    let machines = writer.machines(&start);
    let observed = writer.observed(waits);
    let start_of_the_run = writer.wall_start();
    let cluster = writer.cluster(start)?;
    let (config, timeline) = writer.configs_and_timeline(&configs)?;
    let Writer { mut evidence, pools, mut files, .. } = writer;
    let start_time = percentile(&evidence.start_times, 50).filter(|&time| time > 0);
    let has_observed = observed != Value::Null;
    let autoscaler = evidence.autoscaler.kind;
    let head = [
        ("version", 1.into()),
        ("start", start_of_the_run.map(format_rfc3339).into()),
        ("duration", length.map(duration).into()),
        ("autoscaler", autoscaler.map(AutoscalerKind::code).into()),
    ];
    let sections = std::mem::take(&mut evidence.autoscaler.sections);
    let scenario = Value::map(head.into_iter().chain(sections).chain([
        ("config", config),
        ("machines", machines),
        ("cluster", cluster),
        ("kubelet", map([("start_time", start_time.map(duration).into())])),
        ("workloads", list(workloads)),
        ("timeline", timeline),
        ("observed", observed),
    ]));
    let comments =
        String::from_iter(evidence.remarks.to_string().lines().map(|line| format!("# {line}\n")));
    files.insert(SCENARIO_FILE.into(), comments + &write_yaml(&scenario)?);
    Ok(Imported {
        jobs: job_count,
        submitted_over_seconds: evidence
            .jobs
            .first()
            .zip(evidence.jobs.last())
            .map_or(0, |(first, last)| (last.submit - first.submit) / 1000),
        groups: pools.iter().map(|pool| pool.name.to_string()).collect(),
        has_real_config: !configs.is_empty() || autoscaler.is_some(),
        autoscaler,
        has_observed,
        remarks: evidence.remarks,
        files,
    })
}

fn window(evidence: &Evidence, request: &Request) -> Result<Range<i64>, BadInput> {
    let first_job = evidence.jobs.iter().map(|job| job.submit).min();
    let start = first_job
        .filter(|_| !evidence.is_undated)
        .or(evidence.taken.filter(|_| first_job.is_none()))
        .unwrap_or(0);
    let all = evidence.watched.clone().unwrap_or(start..ALWAYS.end);
    let read = |flag: &str, text: &Option<String>| {
        let read = |text: &String| {
            let date = parse_rfc3339(text).filter(|_| !evidence.is_undated);
            let expected = "expected a duration from the start such as 9h or, if the source has dates, a time such as 2026-03-02T09:00:00Z";
            let after_start =
                || parse_duration(text).map(|offset| all.start.saturating_add(offset));
            date.or_else(after_start)
                .ok_or_else(|| BadInput::new(format!("{flag} {}", quoted(text)), expected))
        };
        text.as_ref().map(read).transpose()
    };
    let from = read("--from", &request.from)?;
    let to = read("--to", &request.to)?;
    let window = from.unwrap_or(all.start).max(all.start)..to.unwrap_or(all.end).min(all.end);
    let last_job =
        evidence.jobs.iter().map(|job| job.submit).max().filter(|_| evidence.watched.is_none());
    if window.is_empty() || last_job.is_some_and(|last| last < window.start) {
        let [first, last] = [all.start, last_job.unwrap_or(all.end)].map(|time| {
            if evidence.is_undated { format_duration(time) } else { format_rfc3339(time) }
        });
        return Err(BadInput::new(
            "the requested time range",
            format_args!("holds nothing; the source goes from {first} to {last}"),
        ));
    }
    Ok(window)
}

impl Writer<'_> {
    /// The wall time at which the run starts. Undated jobs start when the dump was taken, if there
    /// is one.
    fn wall_start(&self) -> Option<i64> {
        if self.evidence.is_undated { self.evidence.taken } else { Some(self.window.start) }
    }

    /// The run's duration, or `None` if it lasts until its last job ends. A dump's few jobs define
    /// no time range, so they only lengthen the default.
    fn length(&self) -> Option<i64> {
        /// Time for the last job to get a node, and for that node to be removed.
        const MARGIN_MS: i64 = 3_600_000;
        let Evidence { jobs, watched, has_only_dumps, .. } = &self.evidence;
        if watched.is_some() || self.request.to.is_some() {
            return Some(self.window.end - self.window.start);
        }
        let ends = jobs.iter().map(|job| {
            (job.submit - self.window.start + MARGIN_MS).saturating_add(job.duration.unwrap_or(0))
        });
        match *has_only_dumps || jobs.is_empty() {
            true => Some(ends.fold(DAY_MS, i64::max)),
            // A service's curve has no end of its own.
            false => ends.max().filter(|_| !self.evidence.replica_ranges.is_empty()),
        }
    }

    /// Jobs that existed at the start arrive then, with their remaining duration. Returns the
    /// waits.
    fn cut_jobs_to_the_window(&mut self) -> Vec<i64> {
        let Evidence { jobs, remarks, watched, .. } = &mut self.evidence;
        let window = &self.window;
        let median = percentile(&Vec::from_iter(jobs.iter().filter_map(|job| job.duration)), 50)
            .unwrap_or(3_600_000);
        let mut waits = Vec::new();
        jobs.retain_mut(|job| {
            let began = job.submit + job.wait.unwrap_or(0);
            if job.submit >= window.end
                || job.duration.is_some_and(|length| {
                    job.submit < window.start && began + length <= window.start
                })
            {
                return false;
            }
            let is_still_pending = job.duration.is_none() && watched.is_some();
            if job.duration.is_none() {
                remarks.guess("jobs that had not started by the end take the median time");
            }
            job.submit = job.submit.max(window.start);
            job.duration =
                Some(job.duration.map_or(median, |length| length - (window.start - began).max(0)));
            job.wait = job.wait.map(|_| (began - job.submit).max(0));
            // As in a backtest's own figures, a job that has not started counts with its wait so
            // far.
            let until_the_end = window.end.saturating_sub(job.submit);
            let wait = job.wait.or(is_still_pending.then_some(until_the_end));
            waits.extend(wait.map(|wait| wait.min(until_the_end)));
            true
        });
        jobs.sort_by_key(|job| job.submit);
        waits
    }

    fn add_file(&mut self, name: String, content: &Value) -> Result<Value, BadInput> {
        self.files.insert(name.clone(), write_yaml(content)?);
        Ok(name.into())
    }

    fn add_config(&mut self, name: String, mut config: Value) -> Result<Value, BadInput> {
        if let (Value::Map(entries), true) = (&mut config, self.types.is_own) {
            entries.retain(|(key, _)| *key != *"catalog");
            entries.insert(0, ("catalog".into(), CATALOG_FILE.into()));
            self.files.insert(CATALOG_FILE.into(), write_catalog(&self.types.catalog));
        }
        self.add_file(name, &config)
    }

    fn configs_and_timeline(
        &mut self,
        configs: &[(i64, Arc<Config>)],
    ) -> Result<(Value, Value), BadInput> {
        let first = match (self.evidence.stated_config.take(), configs.first()) {
            (Some(stated), _) => stated,
            (None, Some((_, config))) => write_config(config),
            (None, None) => self.synthesize_config(),
        };
        let first = self.add_config("groups.yaml".into(), first)?;
        let mut timeline = Vec::new();
        for (number, (since, config)) in (1..).zip(configs).skip(1) {
            timeline.push((
                *since,
                "config",
                self.add_config(format!("groups-{number}.yaml"), write_config(config))?,
            ));
        }
        for notice in self.evidence.notices.iter().filter(|notice| self.window.contains(&notice.at))
        {
            let Some(&pool) = self.pool_of.get(&notice.node.name) else { continue };
            if notice.kind == NoticeKind::Maintenance {
                self.evidence.remarks.guess("a machine is back at once after maintenance");
            }
            let within = (notice.kind != NoticeKind::Rebalance).then(|| duration(notice.within));
            let settings = [
                ("machines", text(&self.pools[pool].name)),
                ("kind", notice.kind.code().into()),
                ("within", within.into()),
            ];
            timeline.push((notice.at, "notice", map(settings)));
        }
        timeline.sort_by_key(|(at, ..)| *at);
        let entries = timeline
            .into_iter()
            .map(|(at, verb, body)| map([("at", duration(at - self.window.start)), (verb, body)]));
        Ok((first, list(entries)))
    }

    fn synthesize_config(&mut self) -> Value {
        if self.evidence.autoscaler.kind.is_none() {
            let guess = "groups.yaml has `policy: packing`, and is not what you run now (--config)";
            self.evidence.remarks.guess(guess);
        }
        let groups =
            self.pools.iter().filter_map(|pool| Some((pool, pool.groups.first()?.packing()?)));
        let groups = groups.map(|(pool, packing)| {
            // A managed group's cloud name has its own name within it.
            let sizes = self
                .evidence
                .autoscaler
                .sizes
                .iter()
                .filter(|(name, _)| name.contains(&*pool.name));
            let limits = sizes.min_by_key(|(name, _)| name.len()).map(|(_, limits)| *limits);
            map([
                ("name", text(&pool.name)),
                ("label_key", text(&pool.label.0)),
                ("label_value", text(&pool.label.1)),
                ("cloud_provider_group_name", text(&pool.name)),
                ("min_nodes", limits.map_or(0, |own| own.min).into()),
                ("max_nodes", limits.map_or(AMPLE_NODES, |own| own.max).into()),
                ("policy", "packing".into()),
                ("instance_types", list(packing.instance_types.iter().map(text))),
                (
                    "capacity_types",
                    list(packing.capacity_types.iter().map(|own| own.code().into())),
                ),
            ])
        });
        map([("node_groups", list(groups))])
    }
}
