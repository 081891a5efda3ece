use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Client, Url, redirect};

use crate::{Fault, causes};

/// A client for the host of `url`. It follows no redirect, so credentials go nowhere else.
pub fn http_client(url: &Url, timeout: Duration) -> Result<Client, Fault> {
    build(url, timeout, is_on_this_machine(url))
}

/// Like [`http_client`], but it ignores every proxy, whatever the host.
pub fn direct_http_client(url: &Url, timeout: Duration) -> Result<Client, Fault> {
    build(url, timeout, true)
}

fn build(url: &Url, timeout: Duration, is_direct: bool) -> Result<Client, Fault> {
    #[expect(deprecated, reason = "kube uses ring, and a second provider is a long C build")]
    // Installing the provider fails only when another client has done so already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("ebbtide/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(timeout.min(Duration::from_secs(5)))
        .timeout(timeout);
    if is_direct {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // Spares loading the system's certificates, which need not exist.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| Fault::refused(causes(&error)))
}

/// A proxy would reach its own loopback or metadata server, not ours.
pub fn is_on_this_machine(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        // EC2's metadata and credential servers are under fd00:ec2::/32.
        Ok(IpAddr::V6(address)) => {
            address.is_loopback() || address.segments().starts_with(&[0xfd00, 0xec2])
        }
        Err(_) => host == "localhost",
    }
}
