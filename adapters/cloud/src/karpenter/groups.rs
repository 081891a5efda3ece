//! The [`Cloud`] trait, in terms of NodePools and NodeClaims.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ebbtide_engine::model::{LaunchingMachine, NODE_POOL_LABEL, Name, OfferingReport};
use ebbtide_engine::{Config, Launch};
use ebbtide_formats::input::quoted;
use ebbtide_formats::manifests::Settings;
use ebbtide_kube::Api;
use ebbtide_remote::{Effect, Fault, lock, wall_time};
use serde_json::Value;
use tokio::time::Instant;

use super::API_GROUP;
use super::node_claim::NodeClaim;
use super::node_pool::NodePool;
use super::pending_claims::PendingClaims;
use crate::{Cloud, Group};

const NODE_POOLS: [&str; 4] = ["apis", API_GROUP, "v1", "nodepools"];
const NODE_CLAIMS: [&str; 4] = ["apis", API_GROUP, "v1", "nodeclaims"];
/// A NodePool has no maximum of its own.
const MOST_NODES: u32 = 100_000;
/// Beyond this many deleted claims, the oldest is forgotten.
const MAX_REMEMBERED: usize = 10_000;

pub struct Karpenter {
    api: Api,
    memory: Mutex<Memory>,
}

/// Safety needs none of it, so a new process can start without.
#[derive(Default)]
struct Memory {
    config: Config,
    seen: Arc<Seen>,
    /// By pool.
    pending: BTreeMap<Name, PendingClaims>,
    /// The machines of claims that were deleted. Nothing else tells their Nodes from foreign ones.
    deleted: VecDeque<Name>,
}

/// The cluster's pools and claims as they were last read.
#[derive(Default)]
struct Seen {
    pools: Vec<NodePool>,
    claims: Vec<NodeClaim>,
}

impl Seen {
    fn claims_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a NodeClaim> {
        self.claims.iter().filter(move |claim| claim.is_of(pool))
    }

    fn pool(&self, name: &str) -> Result<&NodePool, Fault> {
        let pool = self.pools.iter().find(|own| own.name() == name);
        pool.ok_or_else(|| Fault::refused(format_args!("there is no cloud group {name}")))
    }

    /// The numbers of the launch's claims that do not exist.
    fn claims_missing(&self, pool: &NodePool, launch: &Launch) -> Vec<u32> {
        let present =
            BTreeSet::from_iter(self.claims_of(pool.name()).map(|claim| &claim.metadata.name));
        (1..=launch.count)
            .filter(|&number| !present.contains(&pool.claim_name(launch, number)))
            .collect()
    }
}

impl Karpenter {
    pub fn new(api: Api) -> Self {
        Self { api, memory: Mutex::default() }
    }

    fn seen(&self) -> Arc<Seen> {
        lock(&self.memory).seen.clone()
    }

    /// The zones of an EC2NodeClass's subnets. Other kinds of node class are not read.
    async fn zones(&self, pool: &NodePool) -> Result<Vec<Name>, Fault> {
        let class = pool.node_class();
        if class.kind != "EC2NodeClass" {
            return Ok(Vec::new());
        }
        let path = ["apis", &class.group, "v1", "ec2nodeclasses", &class.name];
        let class: Value = self.api.read_object(&path).await?.unwrap_or_default();
        let subnets = class["status"]["subnets"].as_array().into_iter().flatten();
        let zones = BTreeSet::from_iter(subnets.filter_map(|subnet| subnet["zone"].as_str()));
        Ok(zones.into_iter().map(Name::from).collect())
    }

    fn read_group(&self, seen: &Seen, pool: &NodePool, zones: &[Name], began: Instant) -> Group {
        let claims = Vec::from_iter(seen.claims_of(pool.name()));
        let mut group = Group::default();
        let mut offerings = OfferingReport::default();
        let mut own_launches = BTreeSet::new();
        let now = wall_time();
        for claim in claims.iter().filter(|own| !own.is_deleting()) {
            group.needs_reconcile |= !claim.is_launched() && claim.launch_id().is_some();
            if claim.launch_error().is_some() {
                continue;
            }
            let machine = claim.machine();
            group.machines.insert(machine.clone());
            offerings
                .outdated
                .extend(claim.outdated(pool.expire_after(), now).map(|why| (machine.clone(), why)));
            if claim.launch_id().is_some() && !claim.is_registered() {
                own_launches.insert(machine.clone());
            }
            if let Some(offering) = claim.offering() {
                offerings
                    .launching
                    .insert(machine, LaunchingMachine { offering, launch: claim.launch_id() });
            }
        }
        let memory = &mut *lock(&self.memory);
        offerings.failures =
            memory.pending.entry(pool.name().into()).or_default().observe(&claims, began);
        offerings.requirements = pool.requirements();
        offerings.standby = pool.standby();
        group.warnings = warnings(&memory.config, seen, pool);
        group.own_launches = Some(own_launches);
        let report = &mut group.report;
        report.name = pool.name().into();
        report.max = MOST_NODES;
        report.launched = group.machines.len() as u32;
        report.desired = report.launched;
        report.templates = pool.templates(zones);
        report.offerings = Some(offerings.into());
        if let Some(cause) =
            pool.unusable().map(str::to_owned).or_else(|| missing_label(&memory.config, pool))
        {
            group.freeze(cause);
        }
        group
    }

    async fn delete(
        &self,
        pool: &Name,
        claim: &NodeClaim,
        resource_version: Option<&str>,
    ) -> Result<(), Fault> {
        let name = &claim.metadata.name;
        {
            let memory = &mut *lock(&self.memory);
            memory.pending.entry(pool.clone()).or_default().forget(name);
            memory.deleted.truncate(MAX_REMEMBERED - 1);
            memory.deleted.push_front(claim.machine());
        }
        let path = [&NODE_CLAIMS[..], &[name]].concat();
        self.api.delete_object(&path, &claim.metadata.uid, resource_version).await
    }
}

/// Pods that select a label which the nodes lack would get one node after another.
fn missing_label(config: &Config, pool: &NodePool) -> Option<String> {
    let labels = pool.labels();
    let mut users = config.groups.iter().filter(|own| own.cloud_group == pool.name());
    let group = users.find(|own| labels.get(&own.label_key) != Some(&own.label_value))?;
    Some(format!(
        "its nodes have no label {}={}; in node group {}, set label_key to {NODE_POOL_LABEL} and label_value to {}",
        group.label_key,
        group.label_value,
        quoted(&group.name),
        pool.name()
    ))
}

fn warnings(config: &Config, seen: &Seen, pool: &NodePool) -> Vec<String> {
    let mut warnings = Vec::new();
    match pool.standby() {
        Some(advice) => warnings.push(format!("Ebbtide only watches it: {advice}")),
        None => {
            for other in
                seen.pools.iter().filter(|other| other.launches() && pool.shares_pods_with(other))
            {
                warnings.push(format!(
                    "Karpenter launches nodes of NodePool {} for the same pods, unless they select this pool; hand that one over too, or taint it",
                    other.name()
                ));
            }
        }
    }
    warnings.extend(
        pool.why_not_ready().map(|message| format!("the NodePool is not Ready: {message}")),
    );
    for key in pool.requirements().iter().map(|own| &own.key) {
        if key.contains("/instance-") && !config.catalog_types.label_keys().contains(key) {
            warnings.push(format!(
                "the catalogue has no column label:{key}, so a type that fails that requirement may be tried; add the column, or set instance_types"
            ));
        }
    }
    warnings
}

#[async_trait]
impl Cloud for Karpenter {
    fn name(&self) -> &'static str {
        "karpenter"
    }

    fn whereabouts(&self) -> String {
        format!("a NodePool at {}; `kubectl get nodepools` lists them", self.api.url())
    }

    fn configure(&self, settings: &Settings) {
        lock(&self.memory).config = settings.config.clone();
    }

    async fn describe(&self, names: &[Name]) -> Result<Vec<Group>, Fault> {
        let began = Instant::now();
        let pools =
            self.api.list_objects(&NODE_POOLS).await.map_err(|fault| match fault.status {
                Some(404) => fault.with_advice(format_args!(
                    "the cluster does not serve {API_GROUP}/v1; install Karpenter 1.0 or later"
                )),
                _ => fault,
            })?;
        let seen = Arc::new(Seen { pools, claims: self.api.list_objects(&NODE_CLAIMS).await? });
        let mut groups = Vec::new();
        for pool in names.iter().filter_map(|name| seen.pool(name).ok()) {
            groups.push(self.read_group(&seen, pool, &self.zones(pool).await?, began));
        }
        lock(&self.memory).seen = seen;
        Ok(groups)
    }

    async fn grow(&self, _: &Group, _: u32, _: u128) -> Result<(), Fault> {
        Err(Fault::refused("a NodeClaim needs an instance type"))
    }

    async fn launched_by(&self, group: &Group, launch: &Launch) -> Result<u32, Fault> {
        let seen = self.seen();
        Ok(launch.count - seen.claims_missing(seen.pool(&group.report.name)?, launch).len() as u32)
    }

    async fn launch(&self, group: &Group, launch: &Launch) -> Result<(), Fault> {
        let seen = self.seen();
        let pool = seen.pool(&group.report.name)?;
        for number in seen.claims_missing(pool, launch) {
            match self.api.create_object(&NODE_CLAIMS, &pool.claim(launch, number)).await {
                Err(fault) if fault.status != Some(409) => return Err(fault),
                _ => {}
            }
            let pending = &mut lock(&self.memory).pending;
            let pending = pending.entry(group.report.name.clone()).or_default();
            pending.add(
                pool.claim_name(launch, number),
                launch.id.clone(),
                launch.offering.clone(),
            );
        }
        Ok(())
    }

    async fn cancel(&self, _: &Group, _: u32) -> Result<(), Fault> {
        Err(Fault::refused("a NodePool has no desired size to lower"))
    }

    async fn terminate(&self, group: &Group, provider_id: &str) -> Result<(), Fault> {
        let seen = self.seen();
        let claim = seen.claims_of(&group.report.name).find(|claim| claim.machine() == provider_id);
        let claim = claim.ok_or_else(|| {
            Fault::new(Effect::Deferred, "the pool changed while it was being read")
        })?;
        self.delete(&group.report.name, claim, None).await
    }

    async fn has_ended(&self, group: &Group, provider_id: &str) -> Result<bool, Fault> {
        let memory = lock(&self.memory);
        Ok(match memory.seen.claims.iter().find(|claim| claim.machine() == provider_id) {
            Some(claim) => claim.is_of(&group.report.name) && claim.is_deleting(),
            None => memory.deleted.iter().any(|own| own == provider_id),
        })
    }

    /// A claim whose failure has been reported must not launch after all, beside its replacement.
    async fn reconcile(&self, group: &Group, _joined: &BTreeSet<Name>) -> Result<(), Fault> {
        let seen = self.seen();
        let name = &group.report.name;
        if seen.pool(name)?.standby().is_some() {
            return Ok(());
        }
        for claim in seen.claims_of(name).filter(|claim| claim.launch_error().is_some()) {
            self.delete(name, claim, Some(&claim.metadata.resource_version)).await?;
        }
        Ok(())
    }
}
