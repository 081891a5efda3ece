//! A cloud group that launches the instance types which its controller names.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{
    ARCH_LABEL, AllowedType, CAPACITY_TYPE_LABEL, CapacityType, Catalog, INSTANCE_TYPE_LABEL,
    Labelled, Name, NodeTemplate, NoticeKind, Offering, Pod, Price, ZONE_LABEL, is_accelerator,
};
use ebbtide_engine::{Config, GroupConfig, Span, in_zone};
use ebbtide_formats::input::{BadInput, Field};
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::hazards::{Fate, Hazard, Timing};
use super::offering_filter::OfferingFilter;

/// What EC2 gives before it reclaims a spot instance.
const SPOT_NOTICE: Span = Span::from_secs(120);

#[derive(SmartDefault, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct InstanceTypeKeys {
    /// With instance types, the type of the `initial`, `min_size` and `foreign` machines.
    initial_type: Option<Name>,
    /// With instance types, whether new nodes have the taint `ebbtide.io/starting`.
    #[default(true)]
    pub startup_taint: bool,
    /// With instance types, the prices and reclaim rates of certain offerings.
    offerings: Vec<OfferingKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct OfferingKeys {
    #[serde(flatten)]
    filter: OfferingFilter,
    /// In place of the catalogue's price.
    price_per_hour: Option<Price>,
    /// How often each spot machine is reclaimed, such as 0.05/h.
    #[schemars(extend("format" = "disruption-rate"))]
    reclaim_rate: Option<f64>,
}

#[derive(Clone, Debug)]
pub(crate) struct InstanceTypes {
    pub catalog: Arc<Catalog>,
    /// What any of the group's configs allows, the largest first.
    allowed: Vec<AllowedType>,
    capacity_types: Vec<CapacityType>,
    /// An index into the catalogue.
    pub initial: Option<usize>,
    /// Sorted by offering.
    pub prices: Arc<Vec<(Offering, Price)>>,
}

impl InstanceTypeKeys {
    /// `None` unless one of the `groups` has instance types. `templates` has one for each zone.
    pub(super) fn build(
        &self,
        field: Field<'_>,
        groups: &[(&Config, &GroupConfig)],
        templates: &[NodeTemplate],
    ) -> Result<Option<InstanceTypes>, BadInput> {
        let typed = groups.iter().filter(|(_, group)| group.has_instance_types());
        let Some(catalog) = typed.clone().next().map(|(config, _)| config.catalog_types.clone())
        else {
            return Ok(None);
        };
        if let Some(key) = ["spot", "committed"].into_iter().find(|key| field.get(key).is_present())
        {
            return Err(field
                .get(key)
                .error("has no effect with instance types; see `capacity_types` and `offerings`"));
        }
        let mut types = InstanceTypes {
            catalog,
            allowed: Vec::new(),
            capacity_types: Vec::new(),
            initial: None,
            prices: Arc::default(),
        };
        for packing in typed.filter_map(|(_, group)| group.packing()) {
            let requirements = packing.requirements_with(&[]);
            types.allowed.extend(types.catalog.allowed(&packing.instance_types, &requirements));
            types.capacity_types.extend(packing.capacity_types_under(&requirements));
        }
        let catalog = types.catalog.clone();
        types
            .allowed
            .sort_by_key(|own| (Reverse(catalog.types()[own.index].allocatable.memory), own.index));
        types.allowed.dedup();
        types.capacity_types.sort();
        types.capacity_types.dedup();
        if let Some(name) = &self.initial_type {
            let unknown =
                || field.get("initial_type").expected("an instance type of the catalogue");
            types.initial = Some(catalog.index_of(name).ok_or_else(unknown)?);
        }
        let mut prices = BTreeMap::new();
        for (keys, field) in self.offerings.iter().zip(field.get("offerings").items()?) {
            let matching =
                Vec::from_iter(types.offerings(templates).filter(|own| keys.filter.matches(own)));
            if matching.is_empty() {
                return Err(field.error(
                    "matches no offering of the group's instance types, zones and capacity types",
                ));
            }
            prices.extend(matching.into_iter().filter_map(|own| Some((own, keys.price_per_hour?))));
        }
        types.prices = Arc::new(prices.into_iter().collect());
        Ok(Some(types))
    }

    pub(super) fn reclaims(&self) -> impl Iterator<Item = Hazard> {
        self.offerings.iter().filter_map(|keys| {
            let fate = Fate {
                kind: Some(NoticeKind::Preemption),
                within: SPOT_NOTICE,
                downtime: Span::ZERO,
            };
            Some(Hazard {
                fate,
                timing: Timing::EachMachine(keys.reclaim_rate?),
                only: Some(keys.filter.clone()),
            })
        })
    }
}

impl InstanceTypes {
    /// Those that are launched without being asked for, with their sizes and prices.
    pub(crate) fn usual_offerings<'a>(
        &'a self,
        templates: &'a [NodeTemplate],
    ) -> impl Iterator<Item = (&'a ebbtide_engine::model::Resources, Offering, Price)> {
        let usual = self.allowed.iter().filter(|own| own.caveats.is_empty());
        let usual = BTreeMap::from_iter(
            usual.map(|own| &self.catalog.types()[own.index]).map(|own| (&own.name, own)),
        );
        self.offerings(templates).filter_map(move |offering| {
            let price = self.price(&offering)?;
            Some((&usual.get(&offering.instance_type)?.allocatable, offering, price))
        })
    }

    pub(crate) fn offerings<'a>(
        &'a self,
        templates: &'a [NodeTemplate],
    ) -> impl Iterator<Item = Offering> + 'a {
        self.allowed.iter().flat_map(move |own| {
            let places = templates
                .iter()
                .flat_map(|zone| self.capacity_types.iter().map(move |own| (zone, own)));
            places.map(|(template, &capacity_type)| Offering {
                instance_type: self.catalog.types()[own.index].name.clone(),
                zone: template.labels.get(ZONE_LABEL).cloned(),
                capacity_type,
            })
        })
    }

    /// `None` if the catalogue lacks the type.
    pub(crate) fn price(&self, offering: &Offering) -> Option<Price> {
        match self.prices.binary_search_by(|(own, _)| own.cmp(offering)) {
            Ok(at) => Some(self.prices[at].1),
            Err(_) => {
                Some(self.catalog.get(&offering.instance_type)?.price_as(offering.capacity_type))
            }
        }
    }

    /// Whether the price is only the default discount on the on-demand price.
    pub(crate) fn is_price_assumed(&self, offering: &Offering) -> bool {
        offering.capacity_type == CapacityType::Spot
            && self.catalog.get(&offering.instance_type).is_some_and(|own| own.spot_price.is_none())
            && self.prices.binary_search_by(|(own, _)| own.cmp(offering)).is_err()
    }

    /// `base` is the group's template for the offering's zone.
    pub(crate) fn template(&self, base: &NodeTemplate, offering: &Offering) -> NodeTemplate {
        let mut template = base.clone();
        let Some(own) = self.catalog.get(&offering.instance_type) else { return template };
        // The template may be a copy of a node of another type.
        for key in self.catalog.label_keys().iter().filter(|key| **key != ARCH_LABEL) {
            template.labels.remove(key);
        }
        for (name, _) in base.allocatable.others().filter(|(name, _)| is_accelerator(name)) {
            template.allocatable.set(name, 0);
        }
        for (key, value) in own.labels.iter() {
            template.labels.set(key.clone(), value.clone());
        }
        template.labels.set(CAPACITY_TYPE_LABEL, offering.capacity_type.code());
        for (name, amount) in own.allocatable.iter() {
            template.allocatable.set(name, amount);
        }
        template.max_pods = own.max_pods;
        template
            .drivers
            .extend(own.volume_limits.iter().map(|(name, limit)| (name.clone(), Some(*limit))));
        match &offering.zone {
            Some(zone) => in_zone(template, zone),
            None => template,
        }
    }

    /// Whether the node is of an Arm, burstable or metal type that neither the config nor the pod asks for.
    pub(crate) fn is_withheld_from(&self, node: &impl Labelled, pod: &Pod) -> bool {
        let index = node.label(INSTANCE_TYPE_LABEL).and_then(|name| self.catalog.index_of(name));
        let mut own = self.allowed.iter().filter(|own| Some(own.index) == index).peekable();
        own.peek().is_some()
            && own.all(|own| {
                !own.caveats.is_empty()
                    && !own
                        .caveats
                        .without(self.catalog.accepted_by(&pod.shape.rules.nodes))
                        .is_empty()
            })
    }
}
