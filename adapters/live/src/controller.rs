//! `ebbtide run`: checks what it was given, wins the Lease, and starts the parts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::Cloud;
use ebbtide_cluster::{Api, Election, Kind, Need, check_access};
use ebbtide_engine::Event;
use ebbtide_input::BadInput;
use ebbtide_journal::{Journal, Resumed};
use ebbtide_manifests::Settings;
use ebbtide_remote::Permit;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};

use crate::actions::Actions;
use crate::announce::Announcer;
use crate::clock::Clock;
use crate::host::Host;
use crate::http::{Site, Stage, listen};
use crate::inbox::{Inbox, Input};
use crate::metrics::Metrics;
use crate::poller::Poller;
use crate::providers::connect_cloud;
use crate::recorder::Recorder;
use crate::reload::ConfigFile;
use crate::view::View;
use crate::{ControllerOptions, LeaderElection};

const TIME_TO_GIVE_UP_LEASE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// By SIGTERM or SIGINT.
    Stopped,
    LostLease,
}

/// All that is in place before the Lease is won.
struct Controller {
    api: Api,
    cloud: Arc<dyn Cloud>,
    permit: Permit,
    settings: watch::Receiver<Settings>,
    metrics: Arc<Metrics>,
    site: Arc<Site>,
    inbox: (Inbox, mpsc::Receiver<Input>),
    journal: Option<(Journal, Option<Resumed>)>,
    election: Option<Election>,
}

/// Blocks until the process should end. An error is one that a restart would not mend.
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

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T, BadInput> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| BadInput::new("this process", error))?;
    let result = runtime.block_on(work);
    // A write to a hung disk must not keep the process alive.
    runtime.shutdown_background();
    Ok(result)
}

fn stop_signal() -> Result<impl Future<Output = ()>, BadInput> {
    let listen = |kind| signal(kind).map_err(|error| BadInput::new("this process", error));
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}

fn open_journal(
    options: &ControllerOptions,
) -> Result<Option<(Journal, Option<Resumed>)>, BadInput> {
    let Some(folder) = &options.journal else {
        tracing::warn!("without --journal, nothing can be explained or replayed later");
        return Ok(None);
    };
    let mut warnings = Vec::new();
    let opened = Journal::open(folder, options.journal_bytes, &mut warnings);
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    opened.map(Some)
}

impl Controller {
    async fn prepare(options: &ControllerOptions) -> Result<Self, BadInput> {
        let (file, settings) = ConfigFile::open(options)?;
        let lease = options.election.as_ref().map(LeaderElection::settings).transpose()?;
        let lease = lease.filter(|_| !options.dry_run);
        let journal = open_journal(options)?;
        let metrics = Arc::new(Metrics::new().map_err(|error| BadInput::new("metrics", error))?);
        let (permit, inbox) = (Permit::default(), Inbox::new());
        let api = Api::new(options.kubeconfig.as_deref(), permit.clone()).await?;
        let listener = listen(&options.address).await?;
        let site = Site::serve(listener, inbox.0.clone(), metrics.clone(), options.journal.clone());

        let leading = lease.as_ref().map(Need::to_lead).unwrap_or_default();
        let needs = [Need::to_watch(&Kind::ALL), Need::to_scale(), leading].concat();
        // Even the question is a POST, and a dry run sends none.
        check_access(&api, &Kind::ALL, if options.dry_run { &[] } else { &needs }).await?;
        let cloud = connect_cloud(options, &settings, &api, permit.clone()).await?;

        let (changes, settings) = watch::channel(settings);
        tokio::spawn(file.follow(changes, cloud.clone(), metrics.clone()));
        let election = lease.map(|lease| Election::new(api.clone(), lease, permit.clone()));
        Ok(Self { api, cloud, permit, settings, metrics, site, inbox, journal, election })
    }

    async fn run(mut self, is_dry: bool, mut stop: impl Future<Output = ()> + Unpin) -> Ending {
        let (mut election, permit) = (self.election.take(), self.permit.clone());
        let announcer = Announcer::new(self.api.clone(), self.cloud.clone(), self.metrics.clone());
        match &mut election {
            Some(election) => {
                self.site.enter(Stage::StandingBy);
                tokio::select! {
                    report = election.win() => {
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
        self.metrics.leader.set((!is_dry).into());
        let Some(mut election) = election else {
            self.host(announcer, stop).await;
            return Ending::Stopped;
        };
        // The Lease is kept while actions under way finish.
        tokio::select! {
            () = self.host(announcer, stop) => {}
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

    async fn host(self, announcer: Announcer, stop: impl Future<Output = ()>) {
        let Self {
            api,
            cloud,
            permit,
            settings,
            metrics,
            site,
            inbox: (inbox, inputs),
            journal,
            ..
        } = self;
        for kind in Kind::ALL {
            tokio::spawn(ebbtide_cluster::watch(api.clone(), kind, String::new(), inbox.0.clone()));
        }
        let prompt = Arc::new(Notify::new());
        let poller = Poller {
            cloud: cloud.clone(),
            settings: settings.clone(),
            permit,
            inbox: inbox.clone(),
            metrics: metrics.clone(),
            prompt: prompt.clone(),
        };
        tokio::spawn(poller.run());

        let (journal, resumed) = journal.unzip();
        let (engine, last) =
            resumed.flatten().map(|resumed| (resumed.engine, resumed.last)).unzip();
        let config = Event::Config(Arc::new(settings.borrow().config.clone()));
        let host = Host {
            engine: engine.unwrap_or_default(),
            clock: Clock::after(last),
            view: View::of(&Kind::ALL),
            announcer,
            recorder: Recorder::new(journal, metrics.clone()),
            actions: Actions::new(api, cloud, settings.clone(), inbox),
            metrics,
            settings,
            prompt_poller: prompt,
            last_writes: BTreeMap::new(),
            has_read_cloud: false,
        };
        site.enter(Stage::Running);
        host.run(config, inputs, stop).await;
    }
}
