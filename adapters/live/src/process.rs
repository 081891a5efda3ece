//! What the controller and the agent both do to start and to stop.

use std::path::PathBuf;
use std::sync::Arc;

use ebbtide_engine::Event;
use ebbtide_formats::input::BadInput;
use ebbtide_formats::manifests::Settings;
use ebbtide_journal::Keeper;
use ebbtide_kube::{Api, Kind};
use ebbtide_remote::Permit;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};

use crate::actions::Actions;
use crate::announce::Announcer;
use crate::clock::Clock;
use crate::hands::Hands;
use crate::host::Host;
use crate::http::{Site, Stage, listen};
use crate::inbox::{Inbox, Input};
use crate::metrics::Metrics;
use crate::recorder::Recorder;
use crate::upkeep::Opening;
use crate::view::View;

/// `docs/reference/controller.md` describes each, as a flag.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProcessOptions {
    pub kubeconfig: Option<PathBuf>,
    pub journal: Option<PathBuf>,
    pub journal_bytes: u64,
    pub address: String,
    pub exposes_status: bool,
}

/// A process that serves HTTP and holds its journal, and whose engine does not run yet.
pub(crate) struct Process {
    pub api: Api,
    pub permit: Permit,
    pub metrics: Arc<Metrics>,
    pub site: Arc<Site>,
    pub inbox: Inbox,
    /// Rung when a write to the cloud has ended, or the config has changed.
    pub prompt: Arc<Notify>,
    inputs: mpsc::Receiver<Input>,
    journal: Option<Opening>,
}

impl Process {
    pub(crate) async fn start(options: &ProcessOptions, is_agent: bool) -> Result<Self, BadInput> {
        let metrics =
            Arc::new(Metrics::new(is_agent).map_err(|error| BadInput::new("metrics", error))?);
        let (permit, (inbox, inputs)) = (Permit::default(), Inbox::new());
        let api = Api::new(options.kubeconfig.as_deref(), permit.clone()).await?;
        let listener = listen(&options.address).await?;
        let site = Site::serve(listener, inbox.clone(), metrics.clone(), options);
        let journal = options.journal.as_deref().map(|folder| {
            Opening::start(Keeper::new(folder, options.journal_bytes), metrics.clone(), is_agent)
        });
        if journal.is_none() {
            tracing::warn!("without --journal, nothing can be explained or replayed later");
        }
        Ok(Self { api, permit, metrics, site, inbox, prompt: Arc::default(), inputs, journal })
    }

    /// Runs the engine until `stop`, on the objects of each kind that match its field selector.
    pub(crate) async fn host(
        self,
        watches: Vec<(Kind, String)>,
        (hands, announcer): (Hands, Announcer),
        settings: watch::Receiver<Settings>,
        stop: impl Future<Output = ()>,
    ) {
        let view = View::of(watches.iter().map(|(kind, _)| *kind));
        for (kind, fields) in watches {
            tokio::spawn(ebbtide_kube::watch(self.api.clone(), kind, fields, self.inbox.0.clone()));
        }
        let (recorder, resumed) = Recorder::take_over(self.journal, self.metrics.clone()).await;
        let (engine, last) = resumed.map(|resumed| (resumed.engine, resumed.last)).unzip();
        let config = Event::Config(Arc::new(settings.borrow().config.clone()));
        let host = Host {
            engine: engine.unwrap_or_default(),
            clock: Clock::after(last),
            view,
            announcer,
            recorder,
            awaits_cloud: !hands.is_agent(),
            actions: Actions::new(hands, self.inbox),
            metrics: self.metrics,
            settings,
            prompt_poller: self.prompt,
            last_writes: Default::default(),
        };
        self.site.enter(Stage::Running);
        host.run(config, self.inputs, stop).await;
    }
}

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T, BadInput> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| BadInput::new("this process", error))?;
    let result = runtime.block_on(work);
    // A write to a hung disk must not keep the process alive.
    runtime.shutdown_background();
    Ok(result)
}

pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>, BadInput> {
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
