//! Amazon EC2.

use crate::aws::{Account, LifecycleHooks};
use async_trait::async_trait;
use ebbtide_engine::model::Notice;
use ebbtide_remote::{Fault, retry};
use tokio::sync::OnceCell;

use crate::metadata::imds::Imds;
use crate::metadata::parse::{Parsed, aws};
use crate::metadata::poll::{SECOND, every, no_such_source};
use crate::metadata::server::Server;
use crate::metadata::{Identity, Metadata, Options, Reading};

const SPOT: &str = "spot";
const REBALANCE: &str = "rebalance";
const SCHEDULED: &str = "scheduled-events";
const LIFECYCLE: &str = "lifecycle";

pub(crate) struct Aws {
    imds: Imds,
    options: Options,
    /// The client is made at the first approval, since the SDK and the system's certificates cost memory.
    hooks: OnceCell<LifecycleHooks>,
}

impl Aws {
    pub(crate) fn new(server: Server, options: &Options) -> Self {
        Self { imds: Imds::new(server), options: options.clone(), hooks: OnceCell::new() }
    }

    async fn poll(&self, source: &str) -> Result<Vec<Notice>, Fault> {
        match source {
            SPOT => self.notices("spot/instance-action", aws::spot).await,
            REBALANCE => self.notices("events/recommendations/rebalance", aws::rebalance).await,
            SCHEDULED => self.notices("events/maintenance/scheduled", aws::scheduled_events).await,
            LIFECYCLE => {
                let parse = |text: &str| aws::lifecycle(text, self.options.lifecycle_timeout);
                self.notices("autoscaling/target-lifecycle-state", parse).await
            }
            _ => Err(no_such_source(source, self.sources())),
        }
    }

    async fn notices(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Parsed<Vec<Notice>>,
    ) -> Result<Vec<Notice>, Fault> {
        let reply = self.imds.get(&format!("meta-data/{key}")).await?;
        if reply.status == 404 { Ok(Vec::new()) } else { reply.read(parse) }
    }

    async fn instance(&self) -> Result<aws::Instance, Fault> {
        self.imds.get("dynamic/instance-identity/document").await?.read(aws::instance)
    }
}

#[async_trait]
impl Metadata for Aws {
    fn sources(&self) -> &'static [&'static str] {
        &[SPOT, REBALANCE, SCHEDULED, LIFECYCLE]
    }

    async fn follow(&self, source: &'static str, report: &(dyn Fn(Reading) + Send + Sync)) {
        every(SECOND, source, report, || self.poll(source)).await
    }

    async fn approve(&self, source: &str, _id: &str) -> Result<(), Fault> {
        if source != LIFECYCLE {
            return Err(Fault::refused(format_args!("AWS awaits no approval of {source:?}")));
        }
        let aws::Instance { identity, region } = retry(|| self.instance()).await?;
        let connect =
            || async { LifecycleHooks::new(Account::with_default_region(&region).await?) };
        let hooks = self.hooks.get_or_try_init(connect).await?;
        hooks.complete(&identity.instance, self.options.lifecycle_hook.as_deref()).await
    }

    async fn identity(&self) -> Result<Identity, Fault> {
        Ok(self.instance().await?.identity)
    }

    async fn node_name(&self) -> Result<String, Fault> {
        Err(Fault::refused("AWS's metadata server does not know the Node's name; pass --node"))
    }
}

/// Here, because only from within can the account be given instead of found in the environment.
#[cfg(test)]
mod tests {
    use ebbtide_testkit::{aws, metadata};

    use super::*;
    use crate::metadata::Platform;

    #[tokio::test]
    async fn approval_completes_the_named_hook_of_this_instance() {
        let (imds, cloud) = (metadata::Imds::start().await, aws::Aws::mock().await);
        cloud.add_group("ci", [0, 2, 2]).await;
        cloud.with_mock(|mock| {
            mock.group("ci").terminating_hooks = vec!["logs", "drain"];
            mock.group("ci").desired = 0;
        });
        imds.set_instance("i-0002");
        let options = Options { lifecycle_hook: Some("drain".into()), ..Options::default() };
        let server = Server::new(Platform::Aws, imds.url.parse().unwrap()).unwrap();
        let account = Account::at(&cloud.url, aws::REGION, "fake", "fake");
        let hooks = OnceCell::from(LifecycleHooks::new(account).unwrap());
        let metadata = Aws { hooks, ..Aws::new(server, &options) };

        assert!(metadata.approve(SPOT, "any").await.is_err());
        assert!(cloud.writes().is_empty());
        metadata.approve(LIFECYCLE, "terminated").await.unwrap();
        let completed = cloud.with_mock(|mock| mock.completed_hooks.clone());
        assert_eq!(completed, [("i-0002".into(), "drain".into())]);
    }
}
