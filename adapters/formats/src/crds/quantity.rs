//! Quantities as Go's `resource.Quantity` writes them back.
//!
//! `input::Decimal` has no sign and rounds long numbers, and a hash needs every digit.

/// The syntax that [`canonical_quantity`] reads, for the API server. It lets a fraction in an
/// exponent through, as in every generated definition, though Go cannot read one.
pub(crate) const PATTERN: &str = r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$";

/// The suffixes, indexed by power of 1024.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// The suffixes, indexed by power of 1000 from [`NANO`].
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const NANO: i64 = -9;
/// This bound is far past any real amount.
const MAX_EXPONENT: i64 = 999;

#[derive(Clone, Copy)]
enum Suffix {
    /// A power of 1024.
    Binary(usize),
    /// A power of ten, as a letter.
    Decimal(i64),
    /// A power of ten, as `e3`.
    Exponent(i64),
}

/// `None` if `text` is no quantity, or too large to write in its notation.
pub(crate) fn canonical_quantity(text: &str) -> Option<String> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, rest) = split_digits(unsigned);
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let (whole, suffix) = (whole.trim_start_matches('0'), read_suffix(suffix)?);
    if is_kept_as_written(whole, fraction, suffix) {
        return Some(text.to_owned());
    }

    let digits = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
    let mut amount = Amount { digits, exponent: -i64::try_from(fraction.len()).ok()? };
    match suffix {
        Suffix::Binary(power) => (0..power).for_each(|_| amount.multiply_add(1024, 0)),
        Suffix::Decimal(power) | Suffix::Exponent(power) => amount.exponent += power,
    }
    amount.round_up_to_nano();
    if amount.digits.is_empty() {
        return Some("0".to_owned());
    }
    let magnitude = match suffix {
        Suffix::Binary(_) => amount.in_binary().or_else(|| amount.in_decimal())?,
        Suffix::Decimal(_) => amount.in_decimal()?,
        Suffix::Exponent(_) => amount.with_exponent()?,
    };
    Some(if text.starts_with('-') { format!("-{magnitude}") } else { magnitude })
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

fn read_suffix(text: &str) -> Option<Suffix> {
    if let Some((_, power)) = DECIMAL_SUFFIXES.iter().zip(0..).find(|(name, _)| **name == text) {
        return Some(Suffix::Decimal(NANO + 3 * power));
    }
    if let Some(power) = BINARY_SUFFIXES.iter().position(|name| *name == text) {
        return Some(Suffix::Binary(power));
    }
    Some(Suffix::Exponent(text.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()))
}

/// Go keeps the text of a short number that looks canonical, even one like `+1` or `1.500`.
/// `whole` has no leading zeros.
fn is_kept_as_written(whole: &str, fraction: &str, suffix: Suffix) -> bool {
    match suffix {
        Suffix::Binary(power) => {
            fraction.is_empty()
                && whole.len() + 3 * power <= 14
                && whole.parse::<u64>().is_ok_and(|number| number % 8 != 0)
        }
        Suffix::Decimal(power) | Suffix::Exponent(power) => {
            let scale = power - fraction.len() as i64;
            !whole.is_empty()
                && whole.len() + fraction.len() <= 18
                && (NANO..=MAX_EXPONENT).contains(&scale)
                && scale % 3 == 0
                && !format!("{whole}{fraction}").ends_with("000")
        }
    }
}

/// `digits` × 10^`exponent`, with the lowest digit first.
struct Amount {
    digits: Vec<u8>,
    exponent: i64,
}

impl Amount {
    fn multiply_add(&mut self, factor: u32, mut carry: u32) {
        for digit in &mut self.digits {
            carry += u32::from(*digit) * factor;
            *digit = (carry % 10) as u8;
            carry /= 10;
        }
        while carry > 0 {
            self.digits.push((carry % 10) as u8);
            carry /= 10;
        }
    }

    /// Leaves no zeros at either end, so no digits for zero.
    fn round_up_to_nano(&mut self) {
        if self.exponent < NANO {
            let excess = usize::try_from(NANO - self.exponent).unwrap_or(usize::MAX);
            let lost = self.digits.drain(..excess.min(self.digits.len())).any(|digit| digit != 0);
            self.exponent = NANO;
            self.multiply_add(1, lost.into());
        }
        while self.digits.pop_if(|digit| *digit == 0).is_some() {}
        let zeros = self.digits.iter().take_while(|digit| **digit == 0).count();
        self.digits.drain(..zeros);
        self.exponent += zeros as i64;
    }

    /// The digits that go with the nearest power of 1000 below, and its exponent.
    fn in_thousands(&self) -> (String, i64) {
        let zeros = self.exponent.rem_euclid(3);
        let digits = self.digits.iter().rev().map(|digit| char::from(b'0' + digit));
        (digits.chain((0..zeros).map(|_| '0')).collect(), self.exponent - zeros)
    }

    fn in_decimal(&self) -> Option<String> {
        let (digits, exponent) = self.in_thousands();
        Some(digits + DECIMAL_SUFFIXES.get(usize::try_from((exponent - NANO) / 3).ok()?)?)
    }

    fn with_exponent(&self) -> Option<String> {
        match self.in_thousands() {
            (digits, 0) => Some(digits),
            (digits, exponent) => {
                (exponent <= MAX_EXPONENT).then(|| format!("{digits}e{exponent}"))
            }
        }
    }

    /// `None` unless this is a multiple of 1024, or past the cap that Go puts on binary amounts.
    fn in_binary(&self) -> Option<String> {
        const CAP_IN_NANOS: u128 = i64::MAX as u128 * 1_000_000_000;
        let Some(nanos) = self.nanos().filter(|nanos| *nanos <= CAP_IN_NANOS) else {
            return Some(i64::MAX.to_string());
        };
        let whole = (nanos % 1_000_000_000 == 0).then_some(nanos / 1_000_000_000)?;
        let power = whole.trailing_zeros() as usize / 10;
        let suffix = BINARY_SUFFIXES.get(power).filter(|_| power > 0)?;
        Some(format!("{}{suffix}", whole >> (10 * power)))
    }

    fn nanos(&self) -> Option<u128> {
        let append = |sum: u128, digit: &u8| sum.checked_mul(10)?.checked_add((*digit).into());
        let scale = 10u128.checked_pow(u32::try_from(self.exponent - NANO).ok()?)?;
        self.digits.iter().rev().try_fold(0, append)?.checked_mul(scale)
    }
}
