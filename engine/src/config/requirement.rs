//! A requirement as a NodePool writes it, and what a group's requirements allow.

use alloc::string::ToString;
use alloc::vec::Vec;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Packing;
use crate::model::{CAPACITY_TYPE_LABEL, CapacityType, Name, Operator, Requirement};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRequirement {
    /// The key of a node label.
    pub key: Name,
    operator: PoolOperator,
    /// One whole number for a comparison, and none for `Exists` and `DoesNotExist`.
    #[serde(default)]
    pub values: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum PoolOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

impl NodeRequirement {
    /// The same in the operators of a node selector, which has no `Gte` or `Lte`.
    pub fn requirement(&self) -> Requirement {
        let (operator, shift) = match self.operator {
            PoolOperator::In => (Operator::In, 0),
            PoolOperator::NotIn => (Operator::NotIn, 0),
            PoolOperator::Exists => (Operator::Exists, 0),
            PoolOperator::DoesNotExist => (Operator::DoesNotExist, 0),
            PoolOperator::Gt => (Operator::Gt, 0),
            PoolOperator::Lt => (Operator::Lt, 0),
            PoolOperator::Gte => (Operator::Gt, -1),
            PoolOperator::Lte => (Operator::Lt, 1),
        };
        let shifted = |value: &Name| match value.parse::<i64>() {
            Ok(bound) if shift != 0 => bound.saturating_add(shift).to_string().into(),
            _ => value.clone(),
        };
        Requirement {
            key: self.key.clone(),
            operator,
            values: self.values.iter().map(shifted).collect(),
        }
    }
}

impl Packing {
    /// The group's own requirements, and then those of its cloud group.
    pub fn requirements_with(&self, of_the_cloud: &[Requirement]) -> Vec<Requirement> {
        let own = self.requirements.iter().map(NodeRequirement::requirement);
        own.chain(of_the_cloud.iter().cloned()).collect()
    }

    /// Spot is allowed only where `capacity_types` or a requirement names it.
    pub fn capacity_types_under(&self, requirements: &[Requirement]) -> Vec<CapacityType> {
        let about_it = requirements.iter().filter(|own| own.key == CAPACITY_TYPE_LABEL);
        let is_allowed = |own: &CapacityType| {
            let value = Name::from(own.code());
            let is_named = match (&self.capacity_types[..], own) {
                ([], CapacityType::OnDemand) => true,
                ([], CapacityType::Spot) => about_it.clone().next().is_some(),
                (listed, _) => listed.contains(own),
            };
            is_named && about_it.clone().all(|wanted| wanted.accepts(Some(&value)))
        };
        CapacityType::ALL.into_iter().filter(is_allowed).collect()
    }
}
