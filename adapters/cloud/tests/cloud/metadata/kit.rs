use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::metadata::{Metadata, Options, Platform, connect};
use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Due, Notice, NoticeKind};
use ebbtide_remote::Fault;
use ebbtide_testkit::metadata::{Failure, Proxy};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// It only ends a test that has failed.
const PATIENCE: Duration = Duration::from_secs(60);

type Found = Result<Vec<Notice>, Fault>;

/// With an address given, nothing is read from the environment.
pub(crate) fn client(platform: Platform, url: &str) -> Arc<dyn Metadata> {
    assert!(url.starts_with("http://127.0.0.1:"));
    let mut options = Options::default();
    options.url = Some(url.to_owned());
    connect(platform, &options).unwrap()
}

pub(crate) fn at(millis: i64) -> Due {
    Due::At(WallTime::from_millis(millis))
}

pub(crate) async fn identity(metadata: &dyn Metadata) -> [String; 4] {
    let identity = metadata.identity().await.unwrap();
    [identity.instance, identity.machine_type, identity.zone, identity.project]
}

/// The readings of one source.
pub(crate) struct Feed(UnboundedReceiver<Found>);

impl Feed {
    pub(crate) fn of(platform: Platform, url: &str, source: &'static str) -> Self {
        let (metadata, (sender, receiver)) = (client(platform, url), unbounded_channel());
        assert!(metadata.sources().contains(&source));
        tokio::spawn(async move {
            let report = move |reading: ebbtide_cloud::metadata::Reading| {
                assert_eq!(reading.source, source);
                let _ = sender.send(reading.result);
            };
            metadata.follow(source, &report).await;
        });
        Self(receiver)
    }

    async fn first<T>(&mut self, pick: impl Fn(Found) -> Option<T>) -> T {
        let search = async {
            loop {
                if let Some(picked) = pick(self.0.recv().await.unwrap()) {
                    return picked;
                }
            }
        };
        tokio::time::timeout(PATIENCE, search).await.unwrap()
    }

    pub(crate) async fn next(&mut self) -> Found {
        self.first(Some).await
    }

    /// The next set of this size. No fault may come before it.
    pub(crate) async fn notices(&mut self, count: usize) -> Vec<Notice> {
        self.first(|found| Some(found.unwrap()).filter(|notices| notices.len() == count)).await
    }

    pub(crate) async fn notice(&mut self) -> (NoticeKind, Due) {
        let notice = self.notices(1).await.remove(0);
        (notice.kind, notice.due)
    }

    /// A standing notice turns unknown and comes back the same, and is never missing in between.
    pub(crate) async fn outlasts(&mut self, proxy: &Proxy, failures: &[(Failure, &str)]) {
        let standing = self.notices(1).await;
        let is_standing = |found: Found| found.inspect(|notices| assert_eq!(*notices, standing));
        for &(failure, cause) in failures {
            proxy.fail_with(failure);
            let fault = self.first(|found| is_standing(found).err()).await.to_string();
            assert!(fault.contains(cause) && fault.contains("http://127.0.0.1:"), "{fault}");
            proxy.clear_failure();
            self.first(|found| is_standing(found).ok()).await;
        }
    }
}

pub(crate) const BAD_REPLIES: [(Failure, &str); 4] = [
    (Failure::Status(503), "HTTP 503"),
    (Failure::Status(429), "HTTP 429"),
    (Failure::Garbage, "odd reply"),
    (Failure::Oversized, "the reply is over"),
];
pub(crate) const HANG: [(Failure, &str); 1] = [(Failure::Hang, "timed out")];
