//! A mock of Auto Scaling and EC2 that follows AWS's API reference. It has what moto lacks: size
//! limits, launch failures, short pages, client tokens, and scale-in that picks its own instances.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use ebbtide_engine::model::{CapacityType, Offering, STARTING_TAINT};

use super::group::each;
use super::{Call, MockGroup, Reply, ZONE, fleets};
use crate::Machine;

const GROUPS_IN_A_PAGE: usize = 2;
const EC2_ACTIONS: [&str; 5] =
    ["CreateFleet", "DescribeInstances", "DescribeSubnets", "TerminateInstances", "DeleteTags"];

#[derive(Default)]
pub struct Mock {
    pub groups: BTreeMap<String, MockGroup>,
    /// In order of launch. None is ever removed.
    pub instances: Vec<MockInstance>,
    /// While this is set, every launch fails with this message.
    pub shortage: Option<&'static str>,
    /// While this is set, the instances of new fleets stay `pending`.
    pub fleets_hang: bool,
    /// While this is set, instances that are shutting down have not reached their hooks.
    pub load_balancers_drain: bool,
    /// While this is set, Auto Scaling does not list the instances that were just attached.
    pub attachments_lag: bool,
    /// The instance and the hook of each lifecycle action that was completed.
    pub completed_hooks: Vec<(String, String)>,
    /// No fleet of these instance types can be launched.
    pub sold_out: Vec<String>,
    /// Whether the launch template gives kubelets Ebbtide's start-up taint.
    pub has_startup_taint: bool,
    fleets_by_token: BTreeMap<String, Vec<String>>,
}

pub struct MockInstance {
    pub id: String,
    pub group: Option<String>,
    /// The state as EC2 names it.
    pub state: &'static str,
    /// Overrides the lifecycle state that follows from `state`.
    pub lifecycle_state: Option<&'static str>,
    pub protected: bool,
    pub tag: Option<(String, String)>,
    pub launched: jiff::Timestamp,
    /// These two are set where Ebbtide chose the type.
    pub offering: Option<Offering>,
    pub launch_id: Option<String>,
}

type Refusal = (&'static str, &'static str);
const NO_SUCH_GROUP: Refusal = ("ValidationError", "AutoScalingGroup name not found");

pub(super) fn failure(call: &Call, status: u16, code: &str, message: &str) -> Reply {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    let body = match EC2_ACTIONS.contains(&call.action()) {
        true => format!("<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>"),
        false => format!("<ErrorResponse>{error}<RequestId>1</RequestId></ErrorResponse>"),
    };
    (StatusCode::from_u16(status).unwrap(), body)
}

impl MockInstance {
    fn zone(&self) -> &str {
        self.offering.as_ref().and_then(|own| own.zone.as_deref()).unwrap_or(ZONE)
    }

    fn instance_type(&self) -> &str {
        self.offering.as_ref().map_or("m5.xlarge", |own| &own.instance_type)
    }

    fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let of_group = self.group.as_deref().map(|name| ("aws:autoscaling:groupName", name));
        let of_launch = self.launch_id.as_deref().map(|id| (fleets::LAUNCH_TAG, id));
        self.tag.iter().map(|(key, value)| (&**key, &**value)).chain(of_group).chain(of_launch)
    }

    fn serves(&self, group: &str) -> bool {
        self.group.as_deref() == Some(group) && self.state == "running"
    }
}

impl Mock {
    pub fn group(&mut self, name: &str) -> &mut MockGroup {
        self.groups.get_mut(name).unwrap()
    }

    /// A lifecycle hook keeps an instance running.
    fn is_running(&self, instance: &MockInstance) -> bool {
        let has_hook = instance
            .group
            .as_ref()
            .is_some_and(|name| !self.groups[name].terminating_hooks.is_empty());
        let is_held = has_hook && self.completed_hooks.is_empty();
        instance.state == "running" || instance.state == "shutting-down" && is_held
    }

    pub(super) fn members(&self) -> Vec<Machine> {
        let running = self.instances.iter().filter(|instance| self.is_running(instance));
        let machines = running.filter_map(|instance| {
            Some(Machine {
                name: instance.id.clone(),
                provider_id: format!("aws:///{}/{}", instance.zone(), instance.id),
                group: instance.group.clone()?,
                offering: instance.offering.clone(),
                taint: self.has_startup_taint.then_some((STARTING_TAINT, "NoSchedule")),
            })
        });
        machines.collect()
    }

    /// Brings each group to its desired size. Scale-in terminates the oldest unprotected instances.
    pub(super) fn launch(&mut self) {
        for name in Vec::from_iter(self.groups.keys().cloned()) {
            let size = self.instances.iter().filter(|instance| instance.serves(&name)).count();
            let desired = self.groups[&name].desired_instances();
            let exposed = self.instances.iter_mut().filter(|i| i.serves(&name) && !i.protected);
            exposed
                .take(size.saturating_sub(desired))
                .for_each(|victim| victim.state = "shutting-down");
            for _ in size..desired {
                let failure = self.shortage.map(|message| (jiff::Timestamp::now(), message));
                self.group(&name).failure = failure;
                if failure.is_none() {
                    self.add_instance(Some(name.clone()), "running", None);
                }
            }
        }
    }

    pub(super) fn add_instance(
        &mut self,
        group: Option<String>,
        state: &'static str,
        tag: Option<(String, String)>,
    ) -> &mut MockInstance {
        let id = format!("i-{:04}", self.instances.len() + 1);
        let launched = jiff::Timestamp::now();
        self.instances.push(MockInstance {
            id,
            group,
            state,
            lifecycle_state: None,
            protected: false,
            tag,
            launched,
            offering: None,
            launch_id: None,
        });
        self.instances.last_mut().unwrap()
    }

    fn named<'a>(&'a mut self, ids: &'a [&str]) -> impl Iterator<Item = &'a mut MockInstance> {
        self.instances.iter_mut().filter(|instance| ids.contains(&&*instance.id))
    }

    fn create_fleet(&mut self, call: &Call) -> String {
        let offering = fleets::offering(call);
        let is_sold_out = self.sold_out.iter().any(|own| offering.instance_type == own.as_str());
        if let Some(message) = self.shortage.or(is_sold_out.then_some("that type is sold out")) {
            return format!(
                "<errorSet><item><errorCode>InsufficientInstanceCapacity</errorCode><errorMessage>{message}</errorMessage></item></errorSet><fleetInstanceSet/>"
            );
        }
        let token = call.get("ClientToken");
        assert!(token.len() <= 64, "EC2 takes no token as long as {token}");
        if !self.fleets_by_token.contains_key(token) {
            let tag = |n| {
                ["Key", "Value"]
                    .map(|part| call.get(&format!("TagSpecification.1.Tag.{n}.{part}")).to_owned())
            };
            let launch_id =
                Some(tag(2)).filter(|[key, _]| key == fleets::LAUNCH_TAG).map(|[_, id]| id);
            let state = if self.fleets_hang { "pending" } else { "running" };
            let count: u32 =
                call.get("TargetCapacitySpecification.TotalTargetCapacity").parse().unwrap();
            let ids = (0..count).map(|_| {
                let instance = self.add_instance(None, state, Some(tag(1).into()));
                instance.offering = launch_id.as_ref().map(|_| offering.clone());
                instance.launch_id.clone_from(&launch_id);
                instance.id.clone()
            });
            let ids = ids.collect();
            self.fleets_by_token.insert(token.to_owned(), ids);
        }
        let ids = each("item", &self.fleets_by_token[token], String::clone);
        format!(
            "<errorSet/><fleetInstanceSet><item><instanceIds>{ids}</instanceIds></item></fleetInstanceSet>"
        )
    }

    pub(super) fn answer(&mut self, call: &Call) -> Reply {
        let action = call.action();
        let result = match action {
            "DescribeAutoScalingGroups" => Ok(self.describe_groups(call)),
            "DescribeInstances" => Ok(self.describe_instances(call)),
            "DescribeSubnets" => Ok(fleets::describe_subnets(call)),
            "DescribeScalingActivities" => self.describe_activities(call),
            "DescribeAutoScalingInstances" => Ok(self.describe_members(call)),
            "DescribeLifecycleHooks" => self.describe_hooks(call),
            "CompleteLifecycleAction" => self.complete_hook(call).map(|()| String::new()),
            "CreateFleet" if fleets::asks_too_many(call) => {
                Err(("InvalidParameterValue", "MinTargetCapacity is over 1000"))
            }
            "CreateFleet" => Ok(self.create_fleet(call)),
            _ => self.change(call).map(|()| String::new()),
        };
        self.launch();
        let body = match result {
            Ok(body) if EC2_ACTIONS.contains(&action) => body,
            Ok(body) => format!("<{action}Result>{body}</{action}Result><ResponseMetadata/>"),
            Err((code, message)) => return failure(call, 400, code, message),
        };
        (StatusCode::OK, format!("<{action}Response>{body}</{action}Response>"))
    }

    fn resize(&mut self, name: &str, to: impl FnOnce(i64) -> i64) -> Result<(), Refusal> {
        let group = self.groups.get_mut(name).ok_or(NO_SUCH_GROUP)?;
        let size = u32::try_from(to(group.desired.into()))
            .ok()
            .filter(|size| (group.min..=group.max).contains(size));
        group.desired = size.ok_or((
            "ValidationError",
            "the desired capacity would be outside the group's limits",
        ))?;
        Ok(())
    }

    fn change(&mut self, call: &Call) -> Result<(), Refusal> {
        let name = call.get("AutoScalingGroupName");
        let ids = call.list("InstanceIds.member");
        match call.action() {
            "SetDesiredCapacity" => {
                self.resize(name, |_| call.get("DesiredCapacity").parse().unwrap())?
            }
            // Model the worst case, in which a retry lowers the size again.
            "TerminateInstanceInAutoScalingGroup" => {
                let id = [call.get("InstanceId")];
                let group = self.named(&id).next().and_then(|instance| instance.group.clone());
                let group = group.ok_or(("ValidationError", "Instance Id not found"))?;
                let lowers = call.get("ShouldDecrementDesiredCapacity") == "true";
                self.resize(&group, |desired| desired - i64::from(lowers))?;
                self.named(&id).for_each(|instance| instance.state = "shutting-down");
                if self.groups[&group].rebalances_zones()
                    && let Some(victim) = self.instances.iter_mut().find(|i| i.serves(&group))
                {
                    victim.state = "shutting-down";
                }
            }
            "SuspendProcesses" => {
                let group = self.groups.get_mut(name).ok_or(NO_SUCH_GROUP)?;
                group
                    .suspended
                    .extend(call.list("ScalingProcesses.member").into_iter().map(String::from));
            }
            "SetInstanceProtection" if ids.len() <= 50 => {
                self.named(&ids)
                    .for_each(|i| i.protected = call.get("ProtectedFromScaleIn") == "true");
            }
            "AttachInstances" if ids.len() <= 20 => {
                if self
                    .named(&ids)
                    .any(|instance| instance.state != "running" || instance.group.is_some())
                {
                    return Err((
                        "ValidationError",
                        "an instance is not running, or is in a group",
                    ));
                }
                self.resize(name, |desired| desired + ids.len() as i64)?;
                self.named(&ids).for_each(|instance| instance.group = Some(name.to_owned()));
            }
            "CreateOrUpdateTags" => {
                let group = self
                    .groups
                    .get_mut(call.get("Tags.member.1.ResourceId"))
                    .ok_or(NO_SUCH_GROUP)?;
                group.tags.push(call.get("Tags.member.1.Key").to_owned());
            }
            "TerminateInstances" => {
                self.named(&call.list("InstanceId")).for_each(|i| i.state = "terminated")
            }
            "DeleteTags" => {
                self.named(&call.list("ResourceId")).for_each(|instance| instance.tag = None)
            }
            _ => return Err(("InvalidAction", "unknown, or with too many instances")),
        }
        Ok(())
    }

    fn describe_groups(&self, call: &Call) -> String {
        let names = call.list("AutoScalingGroupNames.member");
        let skipped = call.get("NextToken").parse().unwrap_or(0);
        let found = Vec::from_iter(
            self.groups.iter().filter(|(name, _)| names.contains(&name.as_str())).skip(skipped),
        );
        let groups = each("member", found.iter().take(GROUPS_IN_A_PAGE), |(name, group)| {
            let members = self.instances.iter().filter(|instance| {
                instance.group.as_ref() == Some(name)
                    && instance.state != "terminated"
                    && !self.lifecycle_state(instance).starts_with("Warmed")
            });
            let (unlisted, members): (Vec<_>, Vec<_>) = members.partition(|i| self.lags_for(i));
            let instances = each("member", members, |instance| {
                let MockInstance { id, protected, .. } = instance;
                let state = self.lifecycle_state(instance);
                let (zone, instance_type) = (instance.zone(), instance.instance_type());
                format!(
                    "<InstanceId>{id}</InstanceId><AvailabilityZone>{zone}</AvailabilityZone><InstanceType>{instance_type}</InstanceType>
                     <LifecycleState>{state}</LifecycleState><ProtectedFromScaleIn>{protected}</ProtectedFromScaleIn>"
                )
            });
            let desired = group.desired - unlisted.len() as u32;
            let settings = group.settings();
            format!(
                "<AutoScalingGroupName>{name}</AutoScalingGroupName><DesiredCapacity>{desired}</DesiredCapacity>
                 <Instances>{instances}</Instances>{settings}"
            )
        });
        let next = (found.len() > GROUPS_IN_A_PAGE).then_some(skipped + GROUPS_IN_A_PAGE);
        format!(
            "<AutoScalingGroups>{groups}</AutoScalingGroups>{}",
            each("NextToken", next, |n| n.to_string())
        )
    }

    fn describe_activities(&self, call: &Call) -> Result<String, Refusal> {
        let group = self.groups.get(call.get("AutoScalingGroupName")).ok_or(NO_SUCH_GROUP)?;
        let activities = each("member", group.failure, |(time, message)| {
            format!(
                "<Description>Launching a new EC2 instance.  Status Reason: {message}</Description>
                 <StartTime>{time}</StartTime><StatusCode>Failed</StatusCode><StatusMessage>{message}</StatusMessage>"
            )
        });
        Ok(format!("<Activities>{activities}</Activities>"))
    }

    fn lifecycle_state(&self, instance: &MockInstance) -> &'static str {
        let is_reused =
            instance.group.as_ref().is_some_and(|name| self.groups[name].warm_pool.is_some());
        let usual = match (instance.state, is_reused, self.load_balancers_drain) {
            ("running", ..) => "InService",
            (_, false, true) => "Terminating",
            (_, false, false) => "Terminating:Wait",
            (_, true, true) => "Warmed:Pending",
            (_, true, false) => "Warmed:Pending:Wait",
        };
        instance.lifecycle_state.unwrap_or(usual)
    }

    fn lags_for(&self, instance: &MockInstance) -> bool {
        self.attachments_lag && instance.tag.is_some()
    }

    fn describe_members(&self, call: &Call) -> String {
        let ids = call.list("InstanceIds.member");
        let named = self
            .instances
            .iter()
            .filter(|i| ids.contains(&&*i.id) && i.state != "terminated" && !self.lags_for(i));
        let members = named.filter_map(|instance| Some((instance, instance.group.as_ref()?)));
        let members = each("member", members, |(instance, group)| {
            let id = &instance.id;
            let state = self.lifecycle_state(instance);
            format!(
                "<InstanceId>{id}</InstanceId><AutoScalingGroupName>{group}</AutoScalingGroupName>
                 <LifecycleState>{state}</LifecycleState>"
            )
        });
        format!("<AutoScalingInstances>{members}</AutoScalingInstances>")
    }

    fn describe_hooks(&self, call: &Call) -> Result<String, Refusal> {
        let group = self.groups.get(call.get("AutoScalingGroupName")).ok_or(NO_SUCH_GROUP)?;
        let launching = group.launching_hooks.iter().map(|name| (name, "LAUNCHING"));
        let terminating = group.terminating_hooks.iter().map(|name| (name, "TERMINATING"));
        let hooks = each("member", launching.chain(terminating), |(name, transition)| {
            format!(
                "<LifecycleHookName>{name}</LifecycleHookName>
                 <LifecycleTransition>autoscaling:EC2_INSTANCE_{transition}</LifecycleTransition>"
            )
        });
        Ok(format!("<LifecycleHooks>{hooks}</LifecycleHooks>"))
    }

    fn complete_hook(&mut self, call: &Call) -> Result<(), Refusal> {
        let [name, id, hook] =
            ["AutoScalingGroupName", "InstanceId", "LifecycleHookName"].map(|key| call.get(key));
        let group = self.groups.get(name).ok_or(NO_SUCH_GROUP)?;
        if !matches!(call.get("LifecycleActionResult"), "CONTINUE" | "ABANDON") {
            return Err(("ValidationError", "the result must be CONTINUE or ABANDON"));
        }
        let waits = |instance: &MockInstance| {
            instance.id == id
                && instance.group.as_deref() == Some(name)
                && matches!(
                    self.lifecycle_state(instance),
                    "Terminating:Wait" | "Warmed:Pending:Wait"
                )
        };
        let action = (id.to_owned(), hook.to_owned());
        if !self.instances.iter().any(waits)
            || !group.terminating_hooks.contains(&hook)
            || self.completed_hooks.contains(&action)
        {
            return Err(("ValidationError", "No active Lifecycle Action found with instance ID"));
        }
        self.completed_hooks.push(action);
        Ok(())
    }

    fn describe_instances(&self, call: &Call) -> String {
        let filter = call.get("Filter.1.Name");
        let value = call.get("Filter.1.Value.1");
        let passes = |instance: &&MockInstance| match filter.strip_prefix("tag:") {
            Some(key) => instance.tags().any(|tag| tag == (key, value)),
            None => filter == "instance-id" && instance.id == value,
        };
        let reservations = each(
            "item",
            self.instances.iter().filter(passes),
            |instance @ MockInstance { id, launched, .. }| {
                let is_warm = self.lifecycle_state(instance).starts_with("Warmed");
                let state =
                    if is_warm || self.is_running(instance) { "running" } else { instance.state };
                let (zone, instance_type) = (instance.zone(), instance.instance_type());
                let spot =
                    instance.offering.iter().filter(|own| own.capacity_type == CapacityType::Spot);
                let lifecycle = each("instanceLifecycle", spot, |_| "spot".to_owned());
                let tags = each("item", instance.tags(), |(key, value)| {
                    format!("<key>{key}</key><value>{value}</value>")
                });
                format!(
                "<instancesSet><item><instanceId>{id}</instanceId><instanceState><name>{state}</name></instanceState>
                 <launchTime>{launched}</launchTime><placement><availabilityZone>{zone}</availabilityZone></placement>
                 <instanceType>{instance_type}</instanceType>{lifecycle}<tagSet>{tags}</tagSet></item></instancesSet>"
            )
            },
        );
        format!("<reservationSet>{reservations}</reservationSet>")
    }
}
