//! The HTTP client with which the SDK fetches credentials. It picks a proxy as other calls do.

use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
    SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use ebbtide_remote::is_on_this_machine;
use reqwest::Url;

/// STS is reached through the environment's proxy. The instance's and the container's credential
/// servers never are, whatever `NO_PROXY` says: a proxy would answer with its own role.
#[derive(Debug)]
struct ByHost {
    settings: HttpConnectorSettings,
    components: RuntimeComponents,
}

pub(crate) fn sdk_client() -> SharedHttpClient {
    http_client_fn(|settings, components| {
        let (settings, components) = (settings.clone(), components.clone());
        SharedHttpConnector::new(ByHost { settings, components })
    })
}

impl HttpConnector for ByHost {
    /// Credentials are fetched about once an hour, so no connection is kept.
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let is_direct = Url::parse(request.uri()).is_ok_and(|url| is_on_this_machine(&url));
        let proxy = if is_direct { ProxyConfig::disabled() } else { ProxyConfig::from_env() };
        let mut builder =
            Connector::builder().connector_settings(self.settings.clone()).proxy_config(proxy);
        builder.set_sleep_impl(self.components.sleep_impl());
        builder.tls_provider(Provider::Rustls(CryptoMode::Ring)).build().call(request)
    }
}
