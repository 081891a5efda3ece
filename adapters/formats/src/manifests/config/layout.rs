//! Where each key of the config belongs. A key that would be ignored because it is misplaced or
//! misspelled is refused here, before anything is read.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::file::SCHEMA;
use crate::input::{BadInput, Document, Field, Value, did_you_mean, is_near_miss, parse_document};
use crate::schema::Node;

/// Keys whose loss costs only speed or money, or that cannot be left out. Every other key is a
/// safety key, so that a new one is guarded until someone decides otherwise.
const HARMLESS: &[&str] = &[
    "aws",
    "batch_window",
    "catalog",
    "cloud_provider_group_name",
    "capacity_types",
    "catalog",
    "exclude_tainted_node_pods",
    "instance_types",
    "label_key",
    "label_value",
    "max_batch_window",
    "mean_wait_target",
    "name",
    "patience",
    "pin_by",
    "price_per_hour",
    "priority",
    "requirements",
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
const OBSOLETE: &str = "scale_up_cool_down_timeout";

/// A map with fixed keys: the config itself, or a struct at its top level or in a node group.
struct Section {
    /// The key that holds the section, or a list of them. It is empty for the config itself.
    key: &'static str,
    keys: BTreeMap<&'static str, &'static Node>,
    /// Where the section belongs, for messages.
    place: String,
    is_in_a_group: bool,
}

static SECTIONS: LazyLock<Vec<Section>> = LazyLock::new(|| {
    let section = |key, node: &'static Node, place, is_in_a_group| Section {
        key,
        keys: node.items.as_deref().unwrap_or(node).keys(),
        place,
        is_in_a_group,
    };
    let top = section("", &SCHEMA.root, "at the top level of the config".into(), false);
    let group = section(GROUPS, top.keys[GROUPS], "in a node group".into(), false);
    let at_the_top =
        top.keys.iter().filter(|(key, _)| **key != GROUPS).map(|(key, node)| {
            section(key, node, format!("in the top-level section `{key}`"), false)
        });
    let in_a_group = group.keys.iter().map(|(key, node)| {
        let one_of = if node.items.is_some() { "one of " } else { "" };
        section(key, node, format!("in {one_of}a node group's `{key}`"), true)
    });
    let inner = Vec::from_iter(at_the_top.chain(in_a_group).filter(|own| !own.keys.is_empty()));
    [top, group].into_iter().chain(inner).collect()
});

const GROUPS: &str = "node_groups";

impl Section {
    fn top() -> &'static Self {
        &SECTIONS[0]
    }

    fn group() -> &'static Self {
        &SECTIONS[1]
    }

    fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.keys.keys().copied()
    }

    fn has(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    /// The section that one of its keys holds, or holds a list of.
    fn under(&self, key: &str) -> Option<&'static Self> {
        SECTIONS.iter().find(|inner| inner.key == key && self.has(key))
    }
}

/// The keys inside a group's own sections are left out: those are harmless, or refuse any unknown key.
fn safety_keys() -> impl Iterator<Item = &'static str> {
    let sections = SECTIONS.iter().filter(|section| !section.is_in_a_group);
    sections.flat_map(Section::keys).filter(|key| !HARMLESS.contains(key))
}

fn is_safety_key(key: &str) -> bool {
    safety_keys().any(|own| own == key)
}

/// The safety key that `found` is, or was probably meant to be.
fn intended_safety_key(found: &str) -> Option<&'static str> {
    // `removal.max_parallel`, as `--set` would have it.
    let found = found.rsplit('.').next().unwrap_or(found);
    let spellings = safety_keys().map(|key| (key, key)).chain(OTHER_NAMES.iter().copied());
    let near = spellings.filter(|(spelling, _)| found != OBSOLETE && is_near_miss(found, spelling));
    let near = Vec::from_iter(near);
    let nearest = did_you_mean(found, near.iter().map(|(spelling, _)| *spelling));
    let chosen = near.iter().find(|(spelling, _)| Some(*spelling) == nearest).or(near.first());
    chosen.map(|(_, key)| *key)
}

fn places_of(key: &str) -> String {
    let homes = SECTIONS.iter().filter(|section| section.has(key));
    Vec::from_iter(homes.map(|section| &*section.place)).join(", or ")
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
struct Layout<'a>(Vec<(&'static Section, Field<'a>)>);

struct Refusal {
    error: BadInput,
    is_over_safety_key: bool,
}

impl<'a> Layout<'a> {
    fn of(root: Field<'a>) -> Self {
        let mut layout = Self(Vec::new());
        layout.add(Section::top(), root);
        layout
    }

    fn add(&mut self, section: &'static Section, map: Field<'a>) {
        self.0.push((section, map));
        for (key, child) in entries(map) {
            if let Some(inner) = section.under(key) {
                maps_in(child).into_iter().for_each(|map| self.add(inner, map));
            }
        }
    }

    fn refusals(&self) -> impl Iterator<Item = Refusal> {
        self.0.iter().flat_map(move |&(section, map)| {
            entries(map).filter_map(move |(key, field)| self.judge(section, map, key, field))
        })
    }

    /// The values of its safety keys, in the file's order.
    fn safety_settings(&self) -> Vec<(&'a str, Option<&'a Value>)> {
        let mut settings = Vec::new();
        for &(section, map) in &self.0 {
            let guards = |key: &str| {
                section.has(key) && !HARMLESS.contains(&key) && !HARMLESS.contains(&section.key)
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
        section: &Section,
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
        if SECTIONS.iter().any(|other| other.has(key)) {
            let is_over_safety_key = is_safety_key(key) || self.buried(field, false).is_some();
            return Some(Refusal { error: misplaced(field, key, key), is_over_safety_key });
        }
        if section.key.is_empty() && self.is_anchor(key, field) {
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
        field.is_present() && (self.has_merged(field) || Section::group().keys().any(is_used_as))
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
fn check_config_map(root: Field<'_>) -> Result<(), BadInput> {
    let mut outside = entries(root).chain(entries(root.get("data")));
    let stray = outside.find_map(|(key, field)| {
        // An entry may be named after what it holds, such as `node_groups`.
        let is_the_config = field.text().is_ok_and(holds_config);
        let known = Section::top().has(key).then_some(key);
        let intended = known.or_else(|| intended_safety_key(key)).filter(|_| !is_the_config)?;
        Some(misplaced(field, key, intended))
    });
    stray.map_or(Ok(()), Err)
}

/// Parses a config file, or the ConfigMap that holds one.
pub fn parse_config(name: &str, text: &str) -> Result<Document, BadInput> {
    let value = parse_document(name, text)?;
    if value.get("kind").and_then(Value::as_text) != Some("ConfigMap") {
        return Ok(Document::new(name, value));
    }
    let config_map = Document::new(name, value);
    let data = config_map.root().get("data");
    check_config_map(config_map.root())?;
    let configs = data.entries()?.filter(|(_, entry)| entry.text().is_ok_and(holds_config));
    match configs.collect::<Vec<_>>()[..] {
        [(key, entry)] => {
            let name = format!("{name}: {}", key.escape_debug());
            Ok(Document::new(&name, parse_document(&name, entry.text()?)?))
        }
        _ => Err(data.error("must have exactly one entry with `node_groups`")),
    }
}

fn holds_config(text: &str) -> bool {
    text.contains("node_groups") || text.contains("rollouts:")
}

/// Whether a config's text that was `refused` gets a safety key wrong, or sets one otherwise than
/// the text `in_force`. One that cannot be parsed may do either, and so it counts.
pub fn touches_safety_key(refused: &str, in_force: &str) -> bool {
    let (Ok(refused), Ok(in_force)) = (parse_config("", refused), parse_config("", in_force))
    else {
        return true;
    };
    let refused = Layout::of(refused.root());
    refused.refusals().any(|refusal| refusal.is_over_safety_key)
        || refused.safety_settings() != Layout::of(in_force.root()).safety_settings()
}

pub(super) fn check_layout(root: Field<'_>) -> Result<(), BadInput> {
    Layout::of(root).refusals().next().map_or(Ok(()), |refusal| Err(refusal.error))
}
