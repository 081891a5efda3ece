//! Exact decimal numbers and Kubernetes quantities. No floats: 0.1 CPU is 100m on every machine.

/// A number that is zero or more: `digits` × 10^`exponent`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    digits: u128,
    exponent: i32,
}

/// Enough for any `i64`, and leaves room to multiply by a unit.
const MAX_DIGITS: u128 = 10u128.pow(19);

const BINARY_SUFFIXES: [(&str, u32); 6] =
    [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];
const DECIMAL_SUFFIXES: [(&str, i32); 9] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

impl Decimal {
    /// Reads `12`, `+0.5`, `.5`, `5.` or `1.5e3`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let (number, power) = match text.split_once(['e', 'E']) {
            Some((number, power)) => (number, power.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let mut exponent = i32::from(power) - i32::from(u16::try_from(fraction.len()).ok()?);
        let (mut digits, mut dropped_some) = (0, false);
        for character in whole.chars().chain(fraction.chars()) {
            let digit = u128::from(character.to_digit(10)?);
            if digits < MAX_DIGITS {
                digits = digits * 10 + digit;
            } else {
                exponent = exponent.checked_add(1)?;
                dropped_some |= digit != 0;
            }
        }
        Some(Self { digits: digits + u128::from(dropped_some), exponent })
    }

    /// Reads a Kubernetes quantity: `500m`, `2`, `1.5Gi`, `128e9`.
    pub fn parse_quantity(text: &str) -> Option<Self> {
        for (suffix, bits) in BINARY_SUFFIXES {
            if let Some(number) = text.strip_suffix(suffix) {
                let plain = Self::parse(number)?;
                return Some(Self { digits: plain.digits.checked_mul(1 << bits)?, ..plain });
            }
        }
        for (suffix, power) in DECIMAL_SUFFIXES {
            if let Some(number) = text.strip_suffix(suffix) {
                return Some(Self::parse(number)?.shifted(power));
            }
        }
        Self::parse(text)
    }

    /// This number × 10^`power`.
    #[must_use]
    pub fn shifted(self, power: i32) -> Self {
        Self { exponent: self.exponent.saturating_add(power), ..self }
    }

    /// This number × `factor`, rounded up. `None` if that passes `i64`.
    pub fn ceil_times(self, factor: u64) -> Option<i64> {
        self.times(factor, u128::div_ceil)
    }

    /// This number × `factor`, rounded to the nearest. `None` if that passes `i64`.
    pub fn round_times(self, factor: u64) -> Option<i64> {
        self.times(factor, |n, d| n / d + u128::from(n % d > (d - 1) / 2))
    }

    fn times(self, factor: u64, divide: fn(u128, u128) -> u128) -> Option<i64> {
        let product = self.digits.checked_mul(u128::from(factor))?;
        let scale = 10u128.checked_pow(self.exponent.unsigned_abs());
        let result = match product {
            0 => 0,
            _ if self.exponent >= 0 => product.checked_mul(scale?)?,
            _ => divide(product, scale.unwrap_or(u128::MAX)),
        };
        i64::try_from(result).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_exact_and_round_up() {
        for (text, factor, expected) in [
            ("500m", 1000, 500),
            ("0.1", 1000, 100),
            ("2.15", 1000, 2150),
            ("100u", 1000, 1),
            ("1e-300", 1000, 1),
            ("0e300", 1, 0),
            ("0.75Ti", 1, 3 << 38),
            ("128e9", 1, 128_000_000_000),
            ("1E", 1, 1_000_000_000_000_000_000),
            ("1E3", 1, 1000),
            ("1.0000000000000000000000001", 1, 2),
            ("9223372036854775807", 1, i64::MAX),
        ] {
            let got = Decimal::parse_quantity(text).and_then(|q| q.ceil_times(factor));
            assert_eq!(got, Some(expected), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_quantity() {
        for text in
            ["", ".", "m", "-1", "1 Gi", "1GB", "1K", "1..2", "1e", "NaN", "٣", "8Ei", "1e99"]
        {
            let got = Decimal::parse_quantity(text).and_then(|q| q.ceil_times(1));
            assert_eq!(got, None, "{text}");
        }
    }

    #[test]
    fn rounding_takes_halves_up() {
        let round = |text| Decimal::parse(text).unwrap().round_times(1000);
        assert_eq!([round("0.0014"), round("0.0015"), round("7")], [Some(1), Some(2), Some(7000)]);
    }
}
