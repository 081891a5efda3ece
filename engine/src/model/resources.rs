use alloc::format;
use alloc::vec::Vec;
use core::fmt;
use core::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use super::Name;

/// Millicores for CPU, else bytes or units. One quantity fits an `i64`, but anyone who can create
/// pods can make a sum that does not.
pub type Amount = i128;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const GPU: &str = "nvidia.com/gpu";

/// Whether the resource is a GPU or similar: expensive, and advertised only once its device plugin
/// runs.
pub fn is_accelerator(resource: &str) -> bool {
    const MAKERS: [&str; 4] =
        ["nvidia.com/", "google.com/tpu", "aws.amazon.com/neuron", "habana.ai/"];
    MAKERS.iter().any(|maker| resource.starts_with(maker)) || resource.contains("gpu")
}

/// Amounts by resource name. A resource that is absent is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub cpu: Amount,
    pub memory: Amount,
    /// Sorted and without zeros, so that equal amounts are equal values.
    other: Vec<(Name, Amount)>,
}

impl Resources {
    pub fn get(&self, name: &str) -> Amount {
        match name {
            CPU => self.cpu,
            MEMORY => self.memory,
            _ => self.other.iter().find(|(key, _)| *key == name).map_or(0, |(_, amount)| *amount),
        }
    }

    pub fn set(&mut self, name: &str, amount: Amount) {
        match name {
            CPU => self.cpu = amount,
            MEMORY => self.memory = amount,
            _ => self.add_other(&name.into(), amount - self.get(name)),
        }
    }

    /// The resources other than CPU and memory.
    pub fn others(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.other.iter().map(|(name, amount)| (name, *amount))
    }

    /// Every resource with a non-zero amount.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Amount)> {
        let cpu_and_memory =
            [(CPU, self.cpu), (MEMORY, self.memory)].into_iter().filter(|(_, amount)| *amount != 0);
        cpu_and_memory.chain(self.others().map(|(name, amount)| (&**name, amount)))
    }

    /// Raises each amount to at least that in `floor`.
    pub fn raise_to(&mut self, floor: &Self) {
        self.cpu = self.cpu.max(floor.cpu);
        self.memory = self.memory.max(floor.memory);
        for (name, amount) in floor.others() {
            self.add_other(name, (amount - self.get(name)).max(0));
        }
    }

    /// Adds `times` × `other`.
    pub(crate) fn add_times(&mut self, other: &Self, times: i32) {
        let times = Amount::from(times);
        self.cpu += times * other.cpu;
        self.memory += times * other.memory;
        for (name, amount) in other.others() {
            self.add_other(name, times * amount);
        }
    }

    fn add_other(&mut self, name: &Name, amount: Amount) {
        match self.other.binary_search_by(|(key, _)| key.cmp(name)) {
            Ok(at) if self.other[at].1 == -amount => drop(self.other.remove(at)),
            Ok(at) => self.other[at].1 += amount,
            Err(_) if amount == 0 => {}
            Err(at) => self.other.insert(at, (name.clone(), amount)),
        }
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.add_times(other, 1);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.add_times(other, -1);
    }
}

/// An amount of the named resource, formatted for display: `2.5` cores, `7.5Gi`, `4`.
#[derive(Clone, Copy, Debug)]
pub struct Quantity<'a>(pub &'a str, pub Amount);

impl fmt::Display for Quantity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BYTE_UNITS: [(Amount, &str); 4] =
            [(1 << 40, "Ti"), (1 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")];
        let Self(resource, amount) = *self;
        let in_bytes =
            matches!(resource, MEMORY | "ephemeral-storage") || resource.starts_with("hugepages-");
        let (thousandths, unit) = match BYTE_UNITS.iter().find(|(size, _)| amount.abs() >= *size) {
            Some((size, unit)) if in_bytes => (amount * 100 / size * 10, *unit),
            _ if resource == CPU => (amount, ""),
            _ => (amount * 1000, ""),
        };
        let sign = if thousandths < 0 { "-" } else { "" };
        let digits = format!("{}.{:03}", thousandths.abs() / 1000, thousandths.abs() % 1000);
        write!(f, "{sign}{}{unit}", digits.trim_end_matches('0').trim_end_matches('.'))
    }
}
