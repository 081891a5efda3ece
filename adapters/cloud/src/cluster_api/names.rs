//! How a group is named.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Deployment,
    Set,
    Pool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupName {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Kind {
    pub(crate) fn plural(self) -> &'static str {
        match self {
            Self::Deployment => "machinedeployments",
            Self::Set => "machinesets",
            Self::Pool => "machinepools",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let plural = format!("{}s", text.to_ascii_lowercase());
        [Self::Deployment, Self::Set, Self::Pool].into_iter().find(|kind| kind.plural() == plural)
    }
}

impl GroupName {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (kind, namespace, name) = match Vec::from_iter(text.split('/'))[..] {
            [namespace, name] => (Kind::Deployment, namespace, name),
            [kind, namespace, name] => (Kind::parse(kind)?, namespace, name),
            _ => return None,
        };
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
        };
        (is_name(namespace) && is_name(name)).then(|| Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_is_optional_and_the_rest_must_be_names() {
        let kind = |text| GroupName::parse(text).map(|name| name.kind);
        assert_eq!(kind("fleet/ci"), Some(Kind::Deployment));
        assert_eq!(kind("MachineSet/fleet/ci"), Some(Kind::Set));
        assert_eq!(kind("machinepool/fleet/ci.a"), Some(Kind::Pool));
        for text in ["ci", "Machine/fleet/ci", "fleet/..", "fleet/", "fleet/ci?watch=1", "a/b/c/d"]
        {
            assert_eq!(kind(text), None, "{text}");
        }
    }
}
