//! How everything else reaches the event loop.

use ebbtide_cloud::Group;
use ebbtide_engine::{Decision, Event};
use ebbtide_kube::Change;
use ebbtide_remote::Fault;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::snapshot::Snapshot;

const CAPACITY: usize = 1024;

pub(crate) enum Message {
    /// A watch's change, with the time at which it arrived.
    Change(Change, Instant),
    /// Sent before each poll of the cloud, whose result is the next [`Message::CloudGroups`].
    CloudReadBegan,
    CloudGroups(Vec<Group>),
    /// The result of any other poll.
    Event(Event),
    Ended(Box<Decision>, Result<(), Fault>),
    Question(Box<dyn FnOnce(&Snapshot<'_>) + Send>),
}

impl From<Change> for Message {
    fn from(change: Change) -> Self {
        Self::Change(change, Instant::now())
    }
}

#[derive(Clone)]
pub(crate) struct Inbox(pub mpsc::Sender<Message>);

impl Inbox {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Message>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    pub(crate) async fn send(&self, message: Message) {
        // Sending fails only once the event loop has stopped, and then the process is about to.
        let _ = self.0.send(message).await;
    }

    /// `None` once the event loop has stopped.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Snapshot<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Question(Box::new(|state| drop(reply.send(question(state)))))).await;
        answer.await.ok()
    }
}
