//! The names of units and their sizes.

use crate::input::Decimal;

/// A unit as `factor` × 10^`power` milliseconds, millicores or bytes.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    factor: u64,
    power: i32,
}

impl Scale {
    pub(crate) const ONE: Self = Self::of(1);
    pub(crate) const SECONDS: Self = Self::of(1000);
    pub(crate) const CORES: Self = Self::of(1000);

    const fn of(factor: u64) -> Self {
        Self { factor, power: 0 }
    }

    const fn ten_to(power: i32) -> Self {
        Self { factor: 1, power }
    }

    pub(crate) fn nearest(self, number: Decimal) -> Option<i64> {
        number.shifted(self.power).round_times(self.factor)
    }

    pub(crate) fn rounded_up(self, number: Decimal) -> Option<i64> {
        number.shifted(self.power).ceil_times(self.factor)
    }
}

pub type Units = &'static [(&'static [&'static str], Scale)];

pub const TIME: Units = &[
    (&["s", "sec", "secs", "second", "seconds"], Scale::SECONDS),
    (&["ms", "millis", "millisecond", "milliseconds"], Scale::ONE),
    (&["us", "µs", "μs", "micros", "microsecond", "microseconds"], Scale::ten_to(-3)),
    (&["ns", "nanos", "nanosecond", "nanoseconds"], Scale::ten_to(-6)),
    (&["m", "min", "mins", "minute", "minutes"], Scale::of(60_000)),
    (&["h", "hr", "hrs", "hour", "hours"], Scale::of(3_600_000)),
    (&["d", "day", "days"], Scale::of(86_400_000)),
];

pub(crate) const UNIX_TIME: Units = &[
    (&["unix", "unix_s", "unix_seconds", "epoch"], Scale::SECONDS),
    (&["unix_ms", "unix_millis", "unix_milliseconds", "epoch_ms"], Scale::ONE),
    (&["unix_us", "unix_micros", "unix_microseconds"], Scale::ten_to(-3)),
    (&["unix_ns", "unix_nanos", "unix_nanoseconds"], Scale::ten_to(-6)),
];

pub const CPU: Units = &[
    (&["cores", "core", "cpu", "cpus", "vcpu", "vcpus"], Scale::CORES),
    (&["millicores", "millicore", "millicpu", "millis", "milli"], Scale::ONE),
];

pub const MEMORY: Units = &[
    (&["bytes", "byte", "B"], Scale::ONE),
    (&["KiB", "Ki", "kibibytes"], Scale::of(1 << 10)),
    (&["MiB", "Mi", "mebibytes"], Scale::of(1 << 20)),
    (&["GiB", "Gi", "gibibytes"], Scale::of(1 << 30)),
    (&["TiB", "Ti", "tebibytes"], Scale::of(1 << 40)),
    (&["kB", "kilobytes"], Scale::ten_to(3)),
    (&["MB", "megabytes"], Scale::ten_to(6)),
    (&["GB", "gigabytes"], Scale::ten_to(9)),
    (&["TB", "terabytes"], Scale::ten_to(12)),
];

fn entry(units: Units, name: &str) -> Option<&'static (&'static [&'static str], Scale)> {
    units.iter().find(|(names, _)| names.iter().any(|known| known.eq_ignore_ascii_case(name)))
}

/// The unit called `name`, in any case.
pub(crate) fn find(units: Units, name: &str) -> Option<Scale> {
    entry(units, name).map(|(_, scale)| *scale)
}

pub fn usual_name(units: Units, name: &str) -> Option<&'static str> {
    entry(units, name).map(|(names, _)| names[0])
}

/// Each unit's first name, for a message.
pub(crate) fn listed(units: Units) -> String {
    Vec::from_iter(units.iter().map(|(names, _)| format!("`{}`", names[0]))).join(", ")
}

/// The unit that ends a CPU cell. `4Gi` is a quantity too, but here it means swapped columns.
pub(crate) fn cpu_suffix(suffix: &str) -> Option<Scale> {
    match suffix {
        "m" => Some(Scale::ONE),
        "u" => Some(Scale::ten_to(-3)),
        "n" => Some(Scale::ten_to(-6)),
        _ => find(CPU, suffix),
    }
}

/// The unit that ends a memory cell. A single letter keeps the case that Kubernetes gives it.
pub(crate) fn memory_suffix(suffix: &str) -> Option<Scale> {
    match suffix {
        "m" => Some(Scale::ten_to(-3)),
        "k" => Some(Scale::ten_to(3)),
        "M" => Some(Scale::ten_to(6)),
        "G" => Some(Scale::ten_to(9)),
        "T" => Some(Scale::ten_to(12)),
        "P" => Some(Scale::ten_to(15)),
        "Pi" => Some(Scale::of(1 << 50)),
        _ => find(MEMORY, suffix),
    }
}
