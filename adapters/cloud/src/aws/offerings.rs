//! Groups with instance types: each launch is a fleet of one type in one zone.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::Launch;
use ebbtide_engine::model::{CapacityType, LaunchingMachine, Name, Offering, OfferingReport};
use ebbtide_remote::{Fault, wall_time};

use crate::Group;
use crate::aws::Aws;
use crate::aws::asg::{Asg, TemplateVersion};
use crate::aws::ec2::{Instance, LAUNCH_TAG, Order};
use crate::aws::groups::{Memory, provider_id};

/// Auto Scaling puts this tag on the instances of a group.
const GROUP_FILTER: &str = "tag:aws:autoscaling:groupName";

fn machine(
    instance_type: &str,
    zone: &str,
    is_spot: bool,
    launch: Option<&str>,
) -> LaunchingMachine {
    let capacity_type = if is_spot { CapacityType::Spot } else { CapacityType::OnDemand };
    let offering =
        Offering { instance_type: instance_type.into(), zone: Some(zone.into()), capacity_type };
    LaunchingMachine { offering, launch: launch.map(Name::from) }
}

fn template_for(asg: &Asg, memory: &Memory) -> Result<TemplateVersion, Fault> {
    let template =
        TemplateVersion::named_by(&memory.settings).or_else(|| asg.launch_template().cloned());
    template.ok_or_else(|| {
        Fault::refused(
            "it has no launch template, which instance types need; set aws.launch_template_id",
        )
    })
}

impl Aws {
    /// `group.report.offerings` then lists every machine as launching. The caller knows which have Nodes.
    pub(crate) async fn add_offerings(
        &self,
        group: &mut Group,
        asg: &Asg,
        bound: &[Instance],
    ) -> Result<(), Fault> {
        let name = group.report.name.clone();
        let Some((known, memory)) =
            self.remember(&name, |own| Some((own.offerings.clone()?, own.clone())))
        else {
            return Ok(());
        };
        let members = Vec::from_iter(
            asg.instances.items.iter().filter(|own| own.lifecycle_state.is_launched()),
        );
        let is_known = |id: &String| {
            known.instances.contains_key(id) || bound.iter().any(|own| own.instance_id == *id)
        };
        // Auto Scaling does not say which of its instances are spot.
        let described = match members.iter().all(|own| is_known(&own.instance_id)) {
            true => Vec::new(),
            false => self.ec2.instances(GROUP_FILTER, &name).await?,
        };
        let mut instances = known.instances;
        for own in bound.iter().chain(&described) {
            let zone = &own.placement.availability_zone;
            instances.insert(
                own.instance_id.clone(),
                machine(&own.instance_type, zone, own.is_spot(), own.launch_id()),
            );
        }
        let present = members.iter().map(|own| &own.instance_id);
        let outside =
            bound.iter().map(|own| &own.instance_id).filter(|id| asg.member(id).is_none());
        let present = BTreeSet::from_iter(present.chain(outside).chain(&memory.unlisted));
        instances.retain(|id, _| present.contains(id));

        let unknown = members.iter().filter(|own| !instances.contains_key(&own.instance_id));
        let guessed = unknown.map(|own| {
            (
                own.instance_id.clone(),
                machine(&own.instance_type, &own.availability_zone, false, None),
            )
        });
        let mut report = OfferingReport::default();
        for (id, machine) in instances.clone().into_iter().chain(guessed) {
            let id = provider_id(machine.offering.zone.as_deref().unwrap_or_default(), &id);
            if machine.offering.capacity_type == CapacityType::Spot {
                report.spot_machines.insert(id.clone());
            }
            report.launching.insert(id, machine);
        }
        group.report.offerings = Some(report.into());
        if let Err(fault) = template_for(asg, &memory) {
            group.freeze(fault.to_string());
        }
        self.remember(&name, |own| {
            if let Some(known) = &mut own.offerings {
                // A fleet may have been launched during this read.
                known.instances.retain(|id, _| own.unlisted.contains(id));
                known.instances.extend(instances);
            }
        });
        Ok(())
    }

    /// A repeated token launches nothing, but returns instances that may have been attached long ago.
    pub(crate) async fn count_instances_of(&self, launch: &Launch) -> Result<u32, Fault> {
        let listed = self.ec2.instances(&format!("tag:{LAUNCH_TAG}"), &launch.id).await?;
        // A fleet is all or nothing, though EC2 may not list all of it yet.
        Ok(if listed.is_empty() { 0 } else { launch.count })
    }

    pub(crate) async fn launch_offering(
        &self,
        asg: &Asg,
        memory: &Memory,
        launch: &Launch,
    ) -> Result<(), Fault> {
        let name = Name::from(&*asg.name);
        let offering = &launch.offering;
        let zones = self.zones_of_subnets(asg, memory).await?;
        let is_wanted = |id: &&str| {
            offering.zone.is_none()
                || zones.get(*id).map(String::as_str) == offering.zone.as_deref()
        };
        let subnets = Vec::from_iter(asg.subnet_ids().filter(is_wanted));
        if let (Some(zone), []) = (&offering.zone, &subnets[..]) {
            return Err(Fault::refused(format_args!("cloud group {name} has no subnet in {zone}")));
        }
        let order = Order {
            group: &name,
            count: launch.count,
            template: template_for(asg, memory)?,
            subnets,
            instance_types: vec![&offering.instance_type],
            is_spot: offering.capacity_type == CapacityType::Spot,
            tags_the_fleet: memory.settings.tagging,
            launch_id: Some(&launch.id),
            // Two clusters in one account may give a launch the same id.
            token: format!("{:08x}-{}", crc32fast::hash(name.as_bytes()), launch.id),
        };
        self.remember(&name, |memory| memory.grown = wall_time());
        let result = self.launch_fleets(&name, order).await;
        self.remember(&name, |own| {
            let Some(known) = &mut own.offerings else { return };
            for id in &own.unlisted {
                let new = || LaunchingMachine {
                    offering: offering.clone(),
                    launch: Some(launch.id.clone()),
                };
                known.instances.entry(id.clone()).or_insert_with(new);
            }
        });
        result
    }

    async fn zones_of_subnets(
        &self,
        asg: &Asg,
        memory: &Memory,
    ) -> Result<BTreeMap<String, String>, Fault> {
        let mut zones =
            memory.offerings.as_ref().map(|known| known.zones.clone()).unwrap_or_default();
        let unknown = Vec::from_iter(asg.subnet_ids().filter(|id| !zones.contains_key(*id)));
        if !unknown.is_empty() {
            let subnets = self.ec2.subnets(&unknown).await?;
            zones.extend(subnets.into_iter().map(|own| (own.subnet_id, own.availability_zone)));
            self.remember(&Name::from(&*asg.name), |own| {
                own.offerings.iter_mut().for_each(|known| known.zones.clone_from(&zones));
            });
        }
        Ok(zones)
    }
}
