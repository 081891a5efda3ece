//! Where the metadata server is.

use ebbtide_remote::Fault;
use reqwest::Url;

use crate::metadata::Platform;

/// All three clouds use this address. GCE also has a host name, but a notice should not depend on DNS.
const LINK_LOCAL: &str = "169.254.169.254";
const AWS_IPV6: &str = "[fd00:ec2::254]";

pub(crate) fn choose(
    platform: Platform,
    given: Option<&str>,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<Url, Fault> {
    if let Some(given) = given {
        return parse("--metadata-url", given);
    }
    let variable = |name: &str| lookup(name).filter(|value| !value.trim().is_empty());
    let is_true = |value: String| value.trim().eq_ignore_ascii_case("true");
    let name = match platform {
        Platform::Aws => "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        Platform::Gce => "GCE_METADATA_HOST",
        Platform::Azure => "AZURE_METADATA_ENDPOINT",
    };
    match variable(name) {
        Some(address) => parse(name, &address),
        None if platform == Platform::Aws
            && variable("AWS_EC2_METADATA_DISABLED").is_some_and(is_true) =>
        {
            Err(Fault::refused(
                "AWS_EC2_METADATA_DISABLED is true, so no notice can be read; unset it, or pass --metadata-url",
            ))
        }
        None if platform == Platform::Aws => parse(name, aws_host(variable)?),
        None => parse(name, LINK_LOCAL),
    }
}

fn aws_host(variable: impl Fn(&str) -> Option<String>) -> Result<&'static str, Fault> {
    const MODE: &str = "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE";
    let Some(mode) = variable(MODE) else { return Ok(LINK_LOCAL) };
    match &*mode.trim().to_ascii_lowercase() {
        "ipv4" => Ok(LINK_LOCAL),
        "ipv6" => Ok(AWS_IPV6),
        _ => Err(Fault::refused(format_args!("{MODE} is {mode:?}; expected IPv4 or IPv6"))),
    }
}

fn parse(origin: &str, address: &str) -> Result<Url, Fault> {
    let scheme = if address.contains("://") { "" } else { "http://" };
    // Keys are appended to the URL, and errors quote it.
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    Url::parse(&format!("{scheme}{}", address.trim())).ok().filter(is_plain).ok_or_else(|| {
        Fault::refused(format_args!(
            "{origin} is {address:?}; expected HOST, HOST:PORT, or an HTTP URL with no user or query"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use Platform::{Aws, Azure, Gce};

    const ENDPOINT: &str = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
    const MODE: &str = "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE";

    fn chosen(platform: Platform, given: Option<&str>, variables: &[(&str, &str)]) -> String {
        let lookup = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
        choose(platform, given, lookup).map_or_else(|fault| fault.to_string(), String::from)
    }

    #[test]
    fn the_flag_outranks_the_variable_and_that_the_default() {
        for (platform, name) in
            [(Aws, ENDPOINT), (Gce, "GCE_METADATA_HOST"), (Azure, "AZURE_METADATA_ENDPOINT")]
        {
            assert_eq!(chosen(platform, None, &[]), "http://169.254.169.254/");
            assert_eq!(chosen(platform, None, &[(name, "")]), "http://169.254.169.254/");
            assert_eq!(chosen(platform, None, &[(name, "a:1")]), "http://a:1/");
            assert_eq!(chosen(platform, Some("https://b"), &[(name, "a:1")]), "https://b/");
        }
    }

    #[test]
    fn the_mode_picks_only_among_aws_defaults() {
        assert_eq!(chosen(Aws, None, &[(MODE, "IPv6")]), "http://[fd00:ec2::254]/");
        assert_eq!(chosen(Aws, None, &[(MODE, "IPv6"), (ENDPOINT, "a")]), "http://a/");
        assert_eq!(chosen(Gce, None, &[(MODE, "IPv6")]), "http://169.254.169.254/");
        assert!(chosen(Aws, None, &[(MODE, "6")]).ends_with("expected IPv4 or IPv6"));
    }

    #[test]
    fn disabled_metadata_is_reached_only_at_an_address_that_was_given() {
        let variables = [("AWS_EC2_METADATA_DISABLED", "True"), (ENDPOINT, "a")];
        assert!(chosen(Aws, None, &variables[..1]).ends_with("pass --metadata-url"));
        assert_eq!(chosen(Aws, None, &variables), "http://a/");
        assert_eq!(chosen(Aws, Some("b"), &variables), "http://b/");
        assert_eq!(chosen(Azure, None, &variables), "http://169.254.169.254/");
    }

    #[test]
    fn a_bad_address_names_its_origin() {
        for address in ["", "ftp://a", "a:port", "a?b", "me@a"] {
            assert!(chosen(Gce, Some(address), &[]).starts_with("--metadata-url is"), "{address}");
        }
        assert!(chosen(Aws, None, &[(ENDPOINT, "a b")]).starts_with(ENDPOINT));
    }
}
