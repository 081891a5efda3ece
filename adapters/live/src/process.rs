//! What the controller and the agent both do to start and to stop.

use std::sync::Arc;

use ebbtide_engine::host::Host;
use ebbtide_formats::input::BadInput;
use ebbtide_formats::manifests::Settings;
use ebbtide_journal::Keeper;
use ebbtide_kube::{Api, Kind};
use ebbtide_remote::Permit;
use tokio::sync::{Notify, mpsc, watch};

use crate::actions::Actions;
use crate::announce::Announcer;
use crate::clients::Clients;
use crate::clock::Clock;
use crate::event_loop::EventLoop;
use crate::http::{Site, Stage, listen};
use crate::inbox::{Inbox, Message};
use crate::journal_writer::Opening;
use crate::metrics::Metrics;
use crate::options::ProcessOptions;
use crate::recorder::Recorder;
use crate::watches::{KindWatch, Watches};

/// A process that serves HTTP and holds its journal, and whose engine does not run yet.
pub(crate) struct Process {
    pub api: Api,
    pub permit: Permit,
    pub metrics: Arc<Metrics>,
    pub site: Arc<Site>,
    pub inbox: Inbox,
    /// Notified when a write to the cloud has ended, or the config has changed.
    pub wake_poller: Arc<Notify>,
    inputs: mpsc::Receiver<Message>,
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
        Ok(Self { api, permit, metrics, site, inbox, wake_poller: Arc::default(), inputs, journal })
    }

    /// Runs the engine until `stop`, on the objects of each kind that match its field selector.
    pub(crate) async fn host(
        self,
        watches: Vec<(Kind, String)>,
        (clients, announcer): (Clients, Announcer),
        settings: watch::Receiver<Settings>,
        stop: impl Future<Output = ()>,
    ) {
        let mut kinds = Vec::from_iter(watches.iter().map(|(kind, _)| *kind));
        if !clients.is_agent() {
            // These watches start only once rollouts are enabled.
            kinds.extend(Kind::OF_ROLLOUTS);
        }
        for (kind, fields) in watches {
            tokio::spawn(ebbtide_kube::watch(self.api.clone(), kind, fields, self.inbox.0.clone()));
        }
        let (recorder, resumed) = Recorder::take_over(self.journal, self.metrics.clone()).await;
        let (engine, last) = resumed.map(|resumed| (resumed.engine, resumed.last)).unzip();
        let event_loop = EventLoop {
            host: Host::new(engine.unwrap_or_default(), kinds.into_iter().map(KindWatch)),
            clock: Clock::after(last),
            watches: Watches::default(),
            announcer,
            recorder,
            actions: Actions::new(clients, self.inbox),
            metrics: self.metrics,
            settings,
            wake_poller: self.wake_poller,
        };
        self.site.enter(Stage::Running);
        event_loop.run(self.inputs, stop).await;
    }
}
