//! How Slurm writes amounts and ranges.

use ebbtide_formats::input::Decimal;

/// Far beyond any job's request, and small enough to multiply without overflow.
const MAX_AMOUNT: i64 = 1 << 53;

/// `4`, `1.50K` or `16G`, where each letter is a power of 1,024. A plain number is in `unit`.
pub(super) fn amount(text: &str, unit: u64) -> Option<i64> {
    let letter = text.chars().next_back()?.to_ascii_uppercase();
    let (digits, factor) = match "KMGTP".find(letter) {
        Some(power) => (&text[..text.len() - 1], 1 << (10 * (power + 1))),
        None => (text, unit),
    };
    Decimal::parse(digits.trim_end())?.ceil_times(factor).filter(|&amount| amount <= MAX_AMOUNT)
}

/// How many numbers `1-5,7,10-20:2%4]` stands for. The limit after `%` does not change that.
pub(super) fn count_in_ranges(text: &str) -> usize {
    let count = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-')?;
        let [first, last, step] = [first, last, step].map(|number| number.parse::<u32>().ok());
        Some(last?.checked_sub(first?)?.checked_div(step?)? as usize + 1)
    };
    let ranges = text.split(['%', ']']).next().unwrap_or_default();
    ranges.split(',').map(|range| count(range).unwrap_or(1)).sum()
}

/// How many hosts a list such as `gpu[01-04,07],login1` has.
pub(super) fn count_hosts(list: &str) -> usize {
    let mut is_inside = false;
    let hosts = list.split(move |c| {
        is_inside = (is_inside || c == '[') && c != ']';
        c == ',' && !is_inside
    });
    let count =
        |host: &str| host.split('[').skip(1).map(count_in_ranges).fold(1, usize::saturating_mul);
    hosts.map(count).fold(0, usize::saturating_add)
}
