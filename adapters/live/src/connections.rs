//! Accepts HTTP connections, within limits that no client can use up.
//!
//! A connection serves one request. It is closed when its client is slow, or when it is the
//! slowest and a new one needs its place: a cap alone would let idle clients lock out the probes.

use std::net::IpAddr;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::clock::sleep_until;

/// An eighth of the usual limit on file descriptors. Calls to the cloud and cluster need the rest.
const MAX_CONNECTIONS: usize = 128;
/// How long a client has to send its request, and again to take the response.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// A client has at least this long before a new connection may take its place.
const GRACE: Duration = Duration::from_millis(25);
const MAX_HEADER_BYTES: usize = 32 << 10;

/// The addresses of a connection, which every request carries as an extension.
#[derive(Clone, Copy)]
pub(crate) struct Endpoints {
    pub peer: IpAddr,
    pub local: IpAddr,
}

impl Endpoints {
    /// The local address counts too, because a sidecar proxy calls the pod's address from loopback.
    pub(crate) fn are_loopback(self) -> bool {
        self.peer.to_canonical().is_loopback() && self.local.to_canonical().is_loopback()
    }
}

/// Since when a connection has waited for its client; `None` while its request is being handled.
type WaitingSince = Option<Instant>;

struct Connection {
    task: JoinHandle<()>,
    waiting_since: watch::Receiver<WaitingSince>,
}

pub(crate) async fn serve(mut listener: TcpListener, routes: Router) {
    let mut open = Vec::new();
    loop {
        let (stream, peer) = Listener::accept(&mut listener).await;
        let Ok(local) = stream.local_addr() else { continue };
        free_a_place(&mut open).await;
        let endpoints = Endpoints { peer: peer.ip(), local: local.ip() };
        let (waiting, waiting_since) = watch::channel(Some(Instant::now()));
        let task = tokio::spawn(answer(stream, endpoints, routes.clone(), waiting));
        open.push(Connection { task, waiting_since });
    }
}

async fn free_a_place(open: &mut Vec<Connection>) {
    loop {
        open.retain(|connection| !connection.task.is_finished());
        if open.len() < MAX_CONNECTIONS {
            return;
        }
        let waiting = open.iter().enumerate().filter_map(|(position, connection)| {
            connection.waiting_since.borrow().map(|since| (since, position))
        });
        match waiting.min().filter(|(since, _)| since.elapsed() >= GRACE) {
            Some((_, slowest)) => {
                let task = open.swap_remove(slowest).task;
                task.abort();
                // Its socket is closed only once the task has been dropped.
                let _ = task.await;
            }
            None => tokio::time::sleep(GRACE).await,
        }
    }
}

async fn answer(
    stream: TcpStream,
    endpoints: Endpoints,
    routes: Router,
    waiting: watch::Sender<WaitingSince>,
) {
    let waiting_since = waiting.subscribe();
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(endpoints);
        waiting.send_replace(None);
        let (handling, waiting) = (routes.call(request), waiting.clone());
        async move {
            let response = handling.await;
            waiting.send_replace(Some(Instant::now()));
            response
        }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        biased;
        // A client's fault is not worth a line of the log.
        _ = connection => {}
        () = client_timeout(waiting_since) => {}
    }
}

async fn client_timeout(mut waiting_since: watch::Receiver<WaitingSince>) {
    loop {
        let deadline = waiting_since.borrow_and_update().map(|since| since + CLIENT_TIMEOUT);
        tokio::select! {
            biased;
            Ok(()) = waiting_since.changed() => {}
            () = sleep_until(deadline) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_client_that_does_not_read_is_dropped() {
        /// Far more than the sockets' buffers hold.
        const BYTES: usize = 64 << 20;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        client.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        let (stream, peer) = listener.accept().await.unwrap();
        let endpoints = Endpoints { peer: peer.ip(), local: peer.ip() };
        let routes = Router::new().route("/", get(async || vec![0u8; BYTES]));

        answer(stream, endpoints, routes, watch::Sender::new(None)).await;
        let received = client.read_to_end(&mut Vec::new()).await.unwrap();
        assert!((1..BYTES).contains(&received), "{received}");
    }
}
