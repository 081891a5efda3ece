//! The actions of a group with instance types.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Name, Offering, Price, Uid};

/// Machines of one offering, which the cloud launches all together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Launch {
    /// Unique among all leaders. A cloud launches nothing for an id that it has seen.
    pub id: Name,
    pub offering: Offering,
    pub count: u32,
    /// The price of one machine.
    pub price: Price,
    /// How many pods are planned for the machines.
    pub pods: u32,
    /// The cheapest other type that would hold the pods of the first machine, with its price.
    pub runner_up: Option<(Name, Price)>,
}

/// Why this type, such as `on-demand c6a.large at 0.0765 an hour for 2 pods; the runner-up...`.
impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {} an hour", self.offering, self.price)?;
        match self.pods {
            0 => return Ok(()),
            1 => write!(f, " for 1 pod")?,
            pods => write!(f, " for {pods} pods")?,
        }
        match &self.runner_up {
            None => write!(f, ", which no other available type holds"),
            Some((name, price)) if *price >= self.price => {
                write!(f, "; the runner-up is {name} at {price}")
            }
            Some((name, price)) => write!(
                f,
                "; the runner-up, {name} at {price}, is less use to later pods or spreads spot less"
            ),
        }
    }
}

/// A hint to the scheduler: the pod's `status.nominatedNodeName`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Nomination {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
    pub node: Name,
}
