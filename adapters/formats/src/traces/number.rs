//! Numbers with a decimal point or comma, and with or without thousands separators.

use std::borrow::Cow;

use crate::input::{Decimal, quoted};

/// What would be accepted. In a message it follows the place and the value.
pub(crate) type Advice = String;

/// Milliseconds, millicores, bytes, GPUs or pods.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub value: i64,
    /// Whether the value is a time that counts from the Unix epoch.
    pub dated: bool,
    /// Whether a fraction of a GPU was rounded up to a whole one.
    pub(crate) rounded_up: bool,
}

impl Reading {
    pub(crate) fn of(value: i64) -> Self {
        Self { value, dated: false, rounded_up: false }
    }
}

/// Separators that no locale uses as its decimal mark.
const GROUP_SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Point,
    Comma,
}

impl Mark {
    /// The mark that `text` proves, if it is a number with one mark and not with the other.
    pub(crate) fn shown_by(text: &str) -> Option<Self> {
        if !text.contains(['.', ',']) {
            return None;
        }
        match (Self::Point.plain(text), Self::Comma.plain(text)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }

    fn character(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }

    /// `text` as [`Decimal`] reads it, if it is a number with this decimal mark.
    fn plain(self, text: &str) -> Option<String> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let (whole, fraction) = text.split_once(self.character()).unzip();
        let separator = |c| c == self.other().character() || GROUP_SPACERS.contains(&c);
        let mut plain = ungrouped(whole.unwrap_or(text), separator)?.into_owned();
        plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
        Decimal::parse(&plain).map(|_| plain)
    }
}

/// `whole` without its thousands separators, if they stand where such separators do.
fn ungrouped(whole: &str, separator: impl Fn(char) -> bool + Copy) -> Option<Cow<'_, str>> {
    let Some((first, rest)) = whole.split_once(separator) else { return Some(whole.into()) };
    let mut groups = rest.rsplit(separator);
    let well_placed = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.next()?.len() == 3
        // India writes 12,34,567.
        && groups.all(|group| (2..=3).contains(&group.len()));
    let digits = whole.replace(separator, "");
    (well_placed && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(digits.into())
}

/// What is known of a file's decimal mark.
#[derive(Clone, Debug)]
pub(crate) enum Notation {
    Stated(Mark),
    Shown {
        mark: Mark,
        line: u64,
        cell: String,
    },
    /// No cell proves a mark, but commas part the cells, so `1.234` has a decimal point.
    LikelyPoint,
    Unknown,
}

impl Notation {
    /// Reads a number that is 0 or more. `None` if `text` is no such number with either mark.
    pub(crate) fn number(&self, text: &str) -> Result<Option<Decimal>, Advice> {
        let point_is_decimal =
            self.mark() == Some(Mark::Point) || matches!(self, Self::LikelyPoint);
        if (point_is_decimal || !text.contains('.'))
            && let Some(number) = Decimal::parse(text)
        {
            return Ok(Some(number));
        }
        let Some(mark) = self.mark() else { return number_with_either_mark(text) };
        match mark.plain(text) {
            Some(plain) => Ok(Decimal::parse(&plain)),
            None if mark.other().plain(text).is_some() => Err(self.conflict(mark)),
            None => Ok(None),
        }
    }

    /// Reads the number before a unit, as in `1,5Gi`. A spreadsheet leaves such cells as they were
    /// typed, so their mark need not be the file's.
    pub(crate) fn number_before_unit(&self, text: &str) -> Result<Option<Decimal>, Advice> {
        if let Some(number) = Decimal::parse(text) {
            return Ok(Some(number));
        }
        number_with_either_mark(text).or_else(|_| self.number(text))
    }

    fn mark(&self) -> Option<Mark> {
        match self {
            Self::Stated(mark) | Self::Shown { mark, .. } => Some(*mark),
            Self::LikelyPoint | Self::Unknown => None,
        }
    }

    fn conflict(&self, mark: Mark) -> Advice {
        let expected = format!("expected \"{}\" as the decimal mark", mark.character());
        match self {
            Self::Shown { line, cell, .. } => format!(
                "{expected}, as in {} on line {line}; a file has one mark, which `decimal` states",
                quoted(cell)
            ),
            _ => expected,
        }
    }
}

fn number_with_either_mark(text: &str) -> Result<Option<Decimal>, Advice> {
    match (Mark::Point.plain(text), Mark::Comma.plain(text)) {
        (Some(point), Some(comma)) if point != comma => Err(format!(
            "that is ambiguous: set `decimal: \".\"` to read {point} or `decimal: \",\"` to read \
             {comma}"
        )),
        (point, comma) => Ok(point.or(comma).and_then(|plain| Decimal::parse(&plain))),
    }
}

/// Reads a number with a decimal point or, failing that, with a decimal comma.
pub fn parse_with_any_mark(text: &str) -> Option<Decimal> {
    let parse = |mark| Notation::Stated(mark).number(text).ok()?;
    parse(Mark::Point).or_else(|| parse(Mark::Comma))
}
