//! `ebbtide run`: checks what it was given, wins the Lease, and starts the parts.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::Cloud;
use ebbtide_formats::input::BadInput;
use ebbtide_formats::manifests::Settings;
use ebbtide_kube::{Daemons, Election, Kind, Need, check_access};
use tokio::sync::watch;

use crate::announce::Announcer;
use crate::clients::{Clients, Role};
use crate::http::Stage;
use crate::launch_record::LaunchRecord;
use crate::load_balancers::poll_load_balancers;
use crate::poller::Poller;
use crate::process::Process;
use crate::providers::connect_cloud;
use crate::reload::ConfigFile;
use crate::rollouts::watch_daemons;
use crate::runtime::{block_on, stop_signal};
use crate::terminating::delete_terminated_nodes;
use crate::{ControllerOptions, LeaderElection, Provider};

const TIME_TO_GIVE_UP_LEASE: Duration = Duration::from_secs(5);
const ROLLOUT_WRITES_PER_SECOND: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// By SIGTERM or SIGINT.
    Stopped,
    LostLease,
}

/// What the controller sets up before it wins the Lease.
struct Controller {
    process: Process,
    cloud: Arc<dyn Cloud>,
    settings: watch::Receiver<Settings>,
    election: Option<Election>,
    launches: Arc<LaunchRecord>,
}

/// Blocks until the process should end. An error is one that a restart would not fix.
pub fn run_controller(options: &ControllerOptions) -> Result<Ending, BadInput> {
    block_on(async {
        let mut stop = std::pin::pin!(stop_signal()?);
        let controller = tokio::select! {
            controller = Controller::prepare(options) => controller?,
            () = &mut stop => return Ok(Ending::Stopped),
        };
        Ok(controller.run(options.dry_run, stop).await)
    })?
}

impl Controller {
    async fn prepare(options: &ControllerOptions) -> Result<Self, BadInput> {
        let (file, settings) = ConfigFile::open(options)?;
        let lease = options.election.as_ref().map(LeaderElection::settings).transpose()?;
        let lease = lease.filter(|_| !options.dry_run);
        let process = Process::start(&options.process, false).await?;
        let Process { api, permit, metrics, .. } = &process;
        let launches = Arc::new(LaunchRecord::new(options, api, permit, metrics)?);

        let leading = lease.as_ref().map(Need::to_lead).unwrap_or_default();
        let scaling = if settings.rolls_out_alone() { Vec::new() } else { Need::to_scale() };
        let rolling =
            if settings.config.rollouts.enabled { Need::to_roll_out() } else { Vec::new() };
        let claiming = if options.provider == Provider::Karpenter {
            Need::to_use_node_claims()
        } else {
            Vec::new()
        };
        let needs = [Need::to_watch(&Kind::ALL), scaling, claiming, rolling, leading].concat();
        // An access review is a POST, and a dry run sends none.
        check_access(api, &Kind::ALL, if options.dry_run { &[] } else { &needs }).await?;
        let cloud = connect_cloud(options, &settings, api, permit.clone()).await?;

        let (changes, settings) = watch::channel(settings);
        tokio::spawn(file.follow(changes, cloud.clone(), metrics.clone()));
        let election = lease.map(|lease| Election::new(api.clone(), lease, permit.clone()));
        Ok(Self { process, cloud, settings, election, launches })
    }

    async fn run(mut self, is_dry: bool, mut stop: impl Future<Output = ()> + Unpin) -> Ending {
        let (mut election, Process { api, permit, metrics, site, .. }) =
            (self.election.take(), &self.process);
        let daemons = Daemons::new(api.at_rate(permit.clone(), ROLLOUT_WRITES_PER_SECOND));
        let role = Role::Controller {
            cloud: self.cloud.clone(),
            settings: self.settings.clone(),
            daemons,
            launches: self.launches.clone(),
        };
        let clients = Clients { api: api.clone(), role };
        let announcer = Announcer::new(clients.clone(), None, metrics.clone());
        match &mut election {
            Some(election) => {
                tokio::select! {
                    report = election.win(|news| site.enter(Stage::StandingBy(news.to_owned()))) => {
                        tracing::info!("{}", report.message);
                        announcer.post(report);
                    }
                    () = &mut stop => return Ending::Stopped,
                }
            }
            None if is_dry => {
                tracing::info!("this is a dry run: it writes nothing, and takes no Lease")
            }
            None => permit.grant(),
        }
        metrics.leader.set((!is_dry).into());
        let Some(mut election) = election else {
            self.host(clients, announcer, stop).await;
            return Ending::Stopped;
        };
        // The Lease is kept while actions under way finish.
        tokio::select! {
            () = self.host(clients, announcer, stop) => {}
            fault = election.keep() => {
                tracing::error!("{fault}");
                return Ending::LostLease;
            }
        }
        match tokio::time::timeout(TIME_TO_GIVE_UP_LEASE, election.give_up()).await {
            Ok(Ok(())) => tracing::info!("the Lease is given up"),
            _ => tracing::warn!("the Lease could not be given up, so a standby must wait it out"),
        }
        Ending::Stopped
    }

    async fn host(self, clients: Clients, announcer: Announcer, stop: impl Future<Output = ()>) {
        let Self { process, cloud, settings, launches, .. } = self;
        let (api, inbox) = (process.api.clone(), process.inbox.clone());
        tokio::spawn(delete_terminated_nodes(api, cloud.clone(), inbox));
        let poller = Poller {
            cloud,
            launches,
            settings: settings.clone(),
            permit: process.permit.clone(),
            inbox: process.inbox.clone(),
            metrics: process.metrics.clone(),
            wake_poller: process.wake_poller.clone(),
        };
        tokio::spawn(poller.run());
        tokio::spawn(watch_daemons(process.api.clone(), settings.clone(), process.inbox.clone()));
        poll_load_balancers(process.api.clone(), process.inbox.clone()).await;
        let watches = Kind::ALL.map(|kind| (kind, String::new())).into();
        process.host(watches, (clients, announcer), settings, stop).await;
    }
}
