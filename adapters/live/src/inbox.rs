//! How everything else reaches the host.

use ebbtide_cloud::Group;
use ebbtide_engine::Decision;
use ebbtide_engine::model::Notice;
use ebbtide_kube::Change;
use ebbtide_remote::Fault;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::host::Host;

const CAPACITY: usize = 1024;

pub(crate) enum Input {
    /// With the time that it arrived.
    Change(Change, Instant),
    /// With the time that the read began.
    CloudGroups(Vec<Group>, Instant),
    Notices(&'static str, Vec<Notice>),
    /// Whether the cluster has any.
    LoadBalancers(bool),
    Ended(Box<Decision>, Result<(), Fault>),
    Question(Box<dyn FnOnce(&Host) + Send>),
}

impl From<Change> for Input {
    fn from(change: Change) -> Self {
        Self::Change(change, Instant::now())
    }
}

#[derive(Clone)]
pub(crate) struct Inbox(pub mpsc::Sender<Input>);

impl Inbox {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Input>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    pub(crate) async fn send(&self, input: Input) {
        // The host has stopped, and the process is about to.
        let _ = self.0.send(input).await;
    }

    /// `None` once the host has stopped.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Host) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.send(Input::Question(Box::new(|host| drop(reply.send(question(host)))))).await;
        answer.await.ok()
    }
}
