//! Completes the lifecycle hook that holds an instance.

use std::sync::Arc;

use ebbtide_remote::{Effect, Fault, Gate, Permit, retry};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::aws::Account;
use crate::aws::auto_scaling::{API, AutoScaling};
use crate::aws::query::{Call, List, Service};

const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
const WRITES_PER_SECOND: u32 = 2;

pub struct LifecycleHooks(AutoScaling);

#[derive(Deserialize)]
struct Reply {
    #[serde(rename = "DescribeLifecycleHooksResult")]
    result: Page,
}

#[derive(Deserialize)]
struct Page {
    #[serde(rename = "LifecycleHooks")]
    list: List<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Hook {
    lifecycle_hook_name: String,
    lifecycle_transition: String,
}

impl LifecycleHooks {
    pub fn new(account: Account) -> Result<Self, Fault> {
        // An agent completes only its own instance's hook, so it needs no Lease.
        let permit = Permit::default();
        permit.grant();
        let gate = Arc::new(Gate::new(permit, WRITES_PER_SECOND));
        let url = account.auto_scaling_url.clone();
        let mut service = Service::new(API, &url, Arc::new(account), gate)?;
        service.policy = "iam-policy-agent.json";
        Ok(Self(AutoScaling(service)))
    }

    /// Completes the `named` hook, or else the group's only terminating hook. Safe to repeat.
    pub async fn complete(&self, instance: &str, named: Option<&str>) -> Result<(), Fault> {
        retry(|| self.try_to_complete(instance, named)).await
    }

    async fn try_to_complete(&self, instance: &str, named: Option<&str>) -> Result<(), Fault> {
        let Some(membership) = self.0.memberships(&[instance]).await?.pop() else { return Ok(()) };
        let group = &membership.auto_scaling_group_name;
        let hooks = self.terminating_hooks(group).await?;
        let Some(hook) = choose(group, &hooks, named)? else { return Ok(()) };
        let call = Call::new("CompleteLifecycleAction")
            .with("AutoScalingGroupName", group)
            .with("LifecycleHookName", hook)
            .with("InstanceId", instance)
            .with("LifecycleActionResult", "CONTINUE");
        match self.service().call::<IgnoredAny>(call).await {
            Ok(_) => Ok(()),
            Err(fault) if !finds_no_action(&fault) => Err(fault),
            Err(_) if membership.lifecycle_state.is_before_the_hook() => Err(Fault::new(
                Effect::Deferred,
                format_args!("{instance} has not reached the lifecycle hook {hook} yet; try later"),
            )),
            Err(_) => Ok(()),
        }
    }

    fn service(&self) -> &Service {
        &self.0.0
    }

    async fn terminating_hooks(&self, group: &str) -> Result<Vec<String>, Fault> {
        let call = Call::new("DescribeLifecycleHooks").with("AutoScalingGroupName", group);
        let Reply { result } = self.service().call(call).await?;
        let hooks = result.list.items.into_iter().filter(|h| h.lifecycle_transition == TERMINATING);
        Ok(hooks.map(|hook| hook.lifecycle_hook_name).collect())
    }
}

/// AWS has no error code for this case, so the message is matched.
fn finds_no_action(fault: &Fault) -> bool {
    fault.to_string().to_ascii_lowercase().contains("no active lifecycle action")
}

fn choose<'a>(
    group: &str,
    hooks: &'a [String],
    named: Option<&'a str>,
) -> Result<Option<&'a str>, Fault> {
    let cause = match (hooks, named) {
        ([], _) => return Ok(None),
        ([only], None) => return Ok(Some(only)),
        (_, Some(name)) if hooks.iter().any(|hook| hook == name) => return Ok(named),
        // Sent to AWS, a misspelt name could pass for a hook that is complete.
        (_, Some(name)) => format!("no terminating lifecycle hook {name:?}"),
        (_, None) => "several terminating lifecycle hooks".to_owned(),
    };
    Err(Fault::refused(format_args!(
        "the Auto Scaling group {group} has {cause}; set --aws-lifecycle-hook to one of: {}",
        hooks.join(", ")
    )))
}
