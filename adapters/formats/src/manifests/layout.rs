//! Where each key of the config belongs. A key that would be passed over in the wrong place, or
//! with a slip in its name, is refused here before anything is read.

use crate::input::{BadInput, Field, Value, did_you_mean, is_near_miss};

use crate::manifests::{config, leaving, packing, rollouts, settings, template};

/// Keys whose loss costs only speed or money, or that cannot be left out. Every other key is a
/// safety key, so that a new one is guarded until someone decides otherwise.
const HARMLESS: &[&str] = &[
    "aws",
    "batch_window",
    "cloud_provider_group_name",
    "exclude_tainted_node_pods",
    "label_key",
    "label_value",
    "max_batch_window",
    "mean_wait_target",
    "name",
    "patience",
    "pin_by",
    "price_per_hour",
    "priority",
    "scale_on_starve",
    "scan_interval",
    "template",
    "zones",
];

/// What flags and other autoscalers call a safety key.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("dry", "dry_mode"),
    ("dry_run", "dry_mode"),
    ("pause", "pause_removals"),
    ("pause_scale_down", "pause_removals"),
    ("disable_removals", "pause_removals"),
    ("disable_scale_down", "pause_removals"),
    ("scale_down_enabled", "pause_removals"),
    ("min", "min_nodes"),
    ("max", "max_nodes"),
    ("min_size", "min_nodes"),
    ("max_size", "max_nodes"),
];

/// Escalator's own examples have this key, which it no longer reads.
const RETIRED: &str = "scale_up_cool_down_timeout";

/// A map with fixed keys.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Top,
    Group,
    Removal,
    Notices,
    Rollouts,
    Packing,
    Aws,
    Template,
    Headroom,
    Schedule,
}

impl Section {
    const ALL: [Self; 10] = [
        Self::Top,
        Self::Group,
        Self::Removal,
        Self::Notices,
        Self::Rollouts,
        Self::Packing,
        Self::Aws,
        Self::Template,
        Self::Headroom,
        Self::Schedule,
    ];

    fn keys(self) -> impl Iterator<Item = &'static str> {
        let lists: &[&[&str]] = match self {
            Self::Top => &[config::KEYS],
            Self::Group => &[config::GROUP_KEYS, config::THRESHOLD_KEYS, packing::GROUP_KEYS],
            Self::Removal => &[leaving::REMOVAL_KEYS],
            Self::Notices => &[leaving::NOTICE_KEYS],
            Self::Rollouts => &[rollouts::KEYS],
            Self::Packing => &[packing::KEYS],
            Self::Aws => &[settings::AWS_KEYS],
            Self::Template => &[template::KEYS],
            Self::Headroom => &[packing::HEADROOM_KEYS],
            Self::Schedule => &[packing::SCHEDULE_KEYS],
        };
        lists.iter().copied().flatten().copied()
    }

    fn has(self, key: &str) -> bool {
        self.keys().any(|own| own == key)
    }

    /// The section that one of its keys holds, or holds a list of.
    fn under(self, key: &str) -> Option<Self> {
        Some(match (self, key) {
            (Self::Top, "node_groups") => Self::Group,
            (Self::Top, "removal") => Self::Removal,
            (Self::Top, "notices") => Self::Notices,
            (Self::Top, "rollouts") => Self::Rollouts,
            (Self::Top, "packing") => Self::Packing,
            (Self::Group, "aws") => Self::Aws,
            (Self::Group, "template") => Self::Template,
            (Self::Group, "schedules") => Self::Schedule,
            (Self::Group | Self::Schedule, "headroom") => Self::Headroom,
            _ => return None,
        })
    }

    fn place(self) -> &'static str {
        match self {
            Self::Top => "at the top level of the config",
            Self::Group => "in a node group",
            Self::Removal => "in the top-level section `removal`",
            Self::Notices => "in the top-level section `notices`",
            Self::Rollouts => "in the top-level section `rollouts`",
            Self::Packing => "in the top-level section `packing`",
            Self::Aws => "in a node group's `aws`",
            Self::Template => "in a node group's `template`",
            Self::Headroom => "in a node group's `headroom`",
            Self::Schedule => "in one of a node group's `schedules`",
        }
    }
}

/// Those of `headroom` and `schedules` are left out: their readers refuse any unknown key.
fn safety_keys() -> impl Iterator<Item = &'static str> {
    use Section::{Group, Notices, Packing, Removal, Rollouts, Top};
    let sections = [Top, Group, Removal, Notices, Rollouts, Packing];
    sections.into_iter().flat_map(Section::keys).filter(|key| !HARMLESS.contains(key))
}

fn is_safety_key(key: &str) -> bool {
    safety_keys().any(|own| own == key)
}

/// The safety key that `found` is, or was probably meant to be.
fn intended_safety_key(found: &str) -> Option<&'static str> {
    // `removal.max_parallel`, as `--set` would have it.
    let found = found.rsplit('.').next().unwrap_or(found);
    let spellings = safety_keys().map(|key| (key, key)).chain(OTHER_NAMES.iter().copied());
    let near = spellings.filter(|(spelling, _)| found != RETIRED && is_near_miss(found, spelling));
    let near = Vec::from_iter(near);
    let nearest = did_you_mean(found, near.iter().map(|(spelling, _)| *spelling));
    let chosen = near.iter().find(|(spelling, _)| Some(*spelling) == nearest).or(near.first());
    chosen.map(|(_, key)| *key)
}

fn places_of(key: &str) -> String {
    let homes = Section::ALL.into_iter().filter(|section| section.has(key));
    Vec::from_iter(homes.map(Section::place)).join(", or ")
}

/// `key` is what the field's own key was meant to be.
fn misplaced(field: Field<'_>, found: &str, key: &str) -> BadInput {
    let places = places_of(key);
    if found == key {
        field.error(format_args!("has no effect here; it belongs {places}"))
    } else {
        field.error(format_args!("is not a known key; did you mean `{key}`, {places}?"))
    }
}

fn entries(field: Field<'_>) -> impl Iterator<Item = (&str, Field<'_>)> {
    field.is_map().then(|| field.entries().ok()).flatten().into_iter().flatten()
}

/// The field if it is a map, or the maps in it if it is a list.
fn maps_in(field: Field<'_>) -> Vec<Field<'_>> {
    match field.is_list().then(|| field.items()) {
        Some(Ok(items)) => items.flat_map(maps_in).collect(),
        _ => Vec::from_iter(field.is_map().then_some(field)),
    }
}

/// The sections of one config, whether or not its groups' policies read them.
pub(crate) struct Layout<'a>(Vec<(Section, Field<'a>)>);

pub(crate) struct Refusal {
    pub error: BadInput,
    pub is_over_safety_key: bool,
}

impl<'a> Layout<'a> {
    pub(crate) fn of(root: Field<'a>) -> Self {
        let mut layout = Self(Vec::new());
        layout.add(Section::Top, root);
        layout
    }

    fn add(&mut self, section: Section, map: Field<'a>) {
        self.0.push((section, map));
        for (key, child) in entries(map) {
            if let Some(inner) = section.under(key) {
                maps_in(child).into_iter().for_each(|map| self.add(inner, map));
            }
        }
    }

    pub(crate) fn refusals(&self) -> impl Iterator<Item = Refusal> {
        self.0.iter().flat_map(move |&(section, map)| {
            entries(map).filter_map(move |(key, field)| self.judge(section, map, key, field))
        })
    }

    /// The values of its safety keys, in the file's order.
    pub(crate) fn safety_settings(&self) -> Vec<(&'a str, Option<&'a Value>)> {
        let mut settings = Vec::new();
        for &(section, map) in &self.0 {
            let guards = |key: &str| match section {
                Section::Aws | Section::Template => false,
                _ => section.has(key) && !HARMLESS.contains(&key),
            };
            // A section's own keys come in their turn.
            let is_section =
                |key, field| section.under(key).is_some() && !maps_in(field).is_empty();
            let own = entries(map).filter(|&(key, field)| guards(key) && !is_section(key, field));
            settings.extend(own.map(|(key, field)| (key, field.value())));
        }
        settings
    }

    fn judge(
        &self,
        section: Section,
        map: Field<'a>,
        key: &'a str,
        field: Field<'a>,
    ) -> Option<Refusal> {
        let over_safety_key = |error| Refusal { error, is_over_safety_key: true };
        if section.has(key) {
            if is_safety_key(key) && map.get(key).value() != field.value() {
                return Some(over_safety_key(field.error("is given twice, with different values")));
            }
            let is_free_form = section.under(key).is_none();
            return is_free_form.then(|| self.buried(field, true))?.map(over_safety_key);
        }
        if Section::ALL.iter().any(|other| other.has(key)) {
            let is_over_safety_key = is_safety_key(key) || self.buried(field, false).is_some();
            return Some(Refusal { error: misplaced(field, key, key), is_over_safety_key });
        }
        if section == Section::Top && self.is_anchor(key, field) {
            return None;
        }
        let near_miss = intended_safety_key(key).map(|intended| match section.has(intended) {
            true => field.error(format_args!("is not a known key; did you mean `{intended}`?")),
            false => misplaced(field, key, intended),
        });
        near_miss.or_else(|| self.buried(field, false)).map(over_safety_key)
    }

    /// A safety key anywhere below a field that is no section. Among `labels` and the like, where
    /// any name may stand, only an exact match with an underscore counts.
    fn buried(&self, field: Field<'a>, is_free_form: bool) -> Option<BadInput> {
        let mut unused = maps_in(field).into_iter().filter(|map| !self.has_merged(*map));
        unused.find_map(|map| {
            entries(map).find_map(|(key, child)| {
                let intended = match is_free_form {
                    true => (key.contains('_') && is_safety_key(key)).then_some(key),
                    false => intended_safety_key(key).filter(|_| !self.has_merged(child)),
                };
                let error = intended.map(|intended| misplaced(child, key, intended));
                error.or_else(|| self.buried(child, is_free_form))
            })
        })
    }

    /// Whether an unknown key seems to be there only to hold a YAML anchor, such as
    /// `group_defaults: &defaults {...}` or `default_max_nodes: &max 30`.
    fn is_anchor(&self, key: &str, field: Field<'a>) -> bool {
        let is_used_as = |own: &'static str| {
            key.contains(own)
                && key.len() > own.len() + 1
                && self.0.iter().any(|(_, map)| map.get(own).value() == field.value())
        };
        field.is_present() && (self.has_merged(field) || Section::Group.keys().any(is_used_as))
    }

    /// Whether a section has what `<<: *holder` would give it: every key, and a value unchanged.
    fn has_merged(&self, holder: Field<'a>) -> bool {
        let has_merged = |map: Field<'a>| {
            entries(holder).all(|(key, _)| entries(map).any(|(own, _)| own == key))
                && entries(holder).any(|(key, field)| map.get(key).value() == field.value())
        };
        holder.is_map() && self.0.iter().any(|&(_, map)| has_merged(map))
    }
}

/// Refuses a key of the config that stands in the ConfigMap around it.
pub(crate) fn check_config_map(root: Field<'_>) -> Result<(), BadInput> {
    let mut outside = entries(root).chain(entries(root.get("data")));
    let stray = outside.find_map(|(key, field)| {
        // An entry may be named after what it holds, such as `node_groups`.
        let holds_config = field.text().is_ok_and(config::holds_config);
        let known = Section::Top.has(key).then_some(key);
        let intended = known.or_else(|| intended_safety_key(key)).filter(|_| !holds_config)?;
        Some(misplaced(field, key, intended))
    });
    stray.map_or(Ok(()), Err)
}
