//! How groups and instances are named. Each part is checked, since it becomes part of a URL.

use ebbtide_engine::model::Name;
use ebbtide_remote::Fault;

/// A zone or a region of a project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    project: String,
    is_region: bool,
    name: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct GroupName {
    pub location: Location,
    name: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct InstanceName {
    zone: Location,
    name: String,
}

/// A project of an organisation's domain has a dot and a colon.
fn is_plain(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c))
}

/// Reads `projects/P/zones/Z/COLLECTION/NAME`, alone or at the end of a URL.
fn locate(text: &str, collection: &str) -> Option<(Location, String)> {
    let is_url = text.starts_with("https://") || text.starts_with("http://");
    let path =
        if is_url { text.split_once("/projects/")?.1 } else { text.strip_prefix("projects/")? };
    match Vec::from_iter(path.split('/'))[..] {
        [project, scope @ ("zones" | "regions"), place, found, name]
            if found == collection && is_plain(name) =>
        {
            let location = Location::zone(project, place)?;
            Some((Location { is_region: scope == "regions", ..location }, name.to_owned()))
        }
        _ => None,
    }
}

impl Location {
    pub(crate) fn zone(project: &str, zone: &str) -> Option<Self> {
        let location = Self { project: project.into(), is_region: false, name: zone.into() };
        (is_plain(project) && is_plain(zone)).then_some(location)
    }

    pub(crate) fn is_region(&self) -> bool {
        self.is_region
    }

    pub(crate) fn path<'a>(&'a self, rest: &[&'a str]) -> Vec<&'a str> {
        let scope = if self.is_region { "regions" } else { "zones" };
        [&["projects", &self.project, scope, &self.name], rest].concat()
    }
}

impl GroupName {
    /// A bare name is taken to be at `home`.
    pub(crate) fn parse(text: &str, home: Option<&Location>) -> Option<Self> {
        let (location, name) = match is_plain(text) {
            true => (home?.clone(), text.to_owned()),
            false => locate(text, "instanceGroupManagers")?,
        };
        Some(Self { location, name })
    }

    pub(crate) fn path<'a>(&'a self, method: Option<&'a str>) -> Vec<&'a str> {
        let mut path = self.location.path(&["instanceGroupManagers", &self.name]);
        path.extend(method);
        path
    }
}

impl InstanceName {
    pub(crate) fn from_url(url: &str) -> Option<Self> {
        locate(url, "instances").map(|(zone, name)| Self { zone, name })
    }

    pub(crate) fn from_provider_id(id: &str) -> Result<Self, Fault> {
        let parts = Vec::from_iter(id.strip_prefix("gce://").unwrap_or_default().split('/'));
        let instance = match parts[..] {
            [project, zone, name] if is_plain(name) => {
                Location::zone(project, zone).map(|zone| Self { zone, name: name.to_owned() })
            }
            _ => None,
        };
        instance.ok_or_else(|| {
            Fault::refused(format_args!(
                "{id:?} names no GCE instance; expected gce://PROJECT/ZONE/NAME"
            ))
        })
    }

    pub(crate) fn provider_id(&self) -> Name {
        format!("gce://{}/{}/{}", self.zone.project, self.zone.name, self.name).into()
    }

    pub(crate) fn path(&self) -> Vec<&str> {
        self.zone.path(&["instances", &self.name])
    }

    /// The instance's URL in the form that `deleteInstances` takes.
    pub(crate) fn partial_url(&self) -> String {
        format!("zones/{}/instances/{}", self.zone.name, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> Option<String> {
        let home = Location::zone("home", "z");
        GroupName::parse(text, home.as_ref()).map(|name| name.path(None).join("/"))
    }

    #[test]
    fn a_group_is_named_by_its_path_its_url_or_its_bare_name() {
        let regional = "projects/example.com:p/regions/r/instanceGroupManagers/m";
        assert_eq!(path(regional).unwrap(), regional);
        assert_eq!(
            path(&format!("https://www.googleapis.com/compute/v1/{regional}")).unwrap(),
            regional
        );
        assert_eq!(path("m").unwrap(), "projects/home/zones/z/instanceGroupManagers/m");
        assert_eq!(GroupName::parse("m", None), None);
    }

    #[test]
    fn text_that_would_change_a_url_names_nothing() {
        for name in ["", "..", "m?size=0", "m/resize", "m#", "m%2F", "a b"] {
            assert_eq!(path(name), None);
            assert_eq!(path(&format!("projects/p/zones/z/instanceGroupManagers/{name}")), None);
            assert!(InstanceName::from_provider_id(&format!("gce://p/z/{name}")).is_err());
        }
    }
}
