//! A scenario's account of a trace file: which column holds what, in which unit.

use crate::input::{BadInput, Field, quoted};
use crate::traces::cell::Content;
use crate::traces::number::{Mark, Notation, Reading};
use crate::traces::selector::SelectorColumn;
use crate::traces::time::{self, TimeUnit};
use crate::traces::units::{self, Scale, Units};

/// How to read a trace file. The default is the header `submit,duration,cpu,memory[,gpu][,pods]`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub(crate) delimiter: Option<u8>,
    pub(crate) decimal: Option<Mark>,
    /// In the order of [`Role`].
    pub(crate) columns: Vec<Column>,
    pub(crate) selector: Option<SelectorColumn>,
}

/// What a column tells of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Submit,
    Start,
    End,
    Duration,
    Cpu,
    Memory,
    Gpu,
    Pods,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub(crate) role: Role,
    pub(crate) source: Source,
    pub(crate) content: Content,
    pub(crate) empty: Empty,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Header(String),
    /// The column named after the role, or its default if the file has none.
    OptionalHeader,
    Constant(Reading),
}

/// The rule for an empty cell.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Empty {
    Error,
    Skip,
    Use(Reading),
    First,
    Last,
}

impl Default for Mapping {
    fn default() -> Self {
        let roles = [Role::Submit, Role::Duration, Role::Cpu, Role::Memory, Role::Gpu, Role::Pods];
        let columns = roles.map(Column::standard).into();
        Self { delimiter: None, decimal: None, columns, selector: None }
    }
}

impl Mapping {
    /// Reads a workload's `columns`, `delimiter` and `decimal`. Its other keys are the caller's.
    pub fn read(workload: Field<'_>) -> Result<Self, BadInput> {
        Self::read_by(workload, read_columns)
    }

    /// Like [`Self::read`], but maps only the stated columns, and accepts any combination of them.
    pub fn read_as_stated(workload: Field<'_>) -> Result<Self, BadInput> {
        Self::read_by(workload, |columns| {
            let stated = Role::ALL.into_iter().filter(|role| columns.get(role.key()).is_present());
            stated.map(|role| Column::read(role, columns.get(role.key()))).collect()
        })
    }

    fn read_by(
        workload: Field<'_>,
        read_columns: fn(Field<'_>) -> Result<Vec<Column>, BadInput>,
    ) -> Result<Self, BadInput> {
        let keys = [&Role::ALL.map(Role::key)[..], &[SelectorColumn::KEY]].concat();
        let columns = workload.map()?.get("columns").only(&keys)?;
        let mapping = Self {
            delimiter: workload.get("delimiter").optional(read_delimiter)?,
            decimal: workload.get("decimal").optional(read_decimal)?,
            columns: read_columns(columns)?,
            selector: columns.get(SelectorColumn::KEY).optional(SelectorColumn::read)?,
        };
        if mapping.required_headers().is_empty() {
            return Err(columns.error("has only constants; expected at least one `column`"));
        }
        Ok(mapping)
    }

    /// The headers that the file must have, each after its key under `columns`.
    pub(crate) fn required_headers(&self) -> Vec<(&'static str, &str)> {
        let numbers = self.columns.iter().filter_map(|column| match &column.source {
            Source::Header(header) => Some((column.role.key(), header.as_str())),
            Source::OptionalHeader | Source::Constant(_) => None,
        });
        let selector = self.selector.iter().map(|column| (SelectorColumn::KEY, &*column.header));
        numbers.chain(selector).collect()
    }
}

fn read_delimiter(field: Field<'_>) -> Result<u8, BadInput> {
    field.parse("one punctuation mark, such as \",\", \";\" or \"|\", or `tab`", |text| match text
        .as_bytes()
    {
        b"tab" | b"\\t" | b"\t" => Some(b'\t'),
        b"comma" => Some(b','),
        b"semicolon" => Some(b';'),
        b"pipe" => Some(b'|'),
        b"space" | b" " => Some(b' '),
        &[mark] if mark.is_ascii_punctuation() && mark != b'"' => Some(mark),
        _ => None,
    })
}

fn read_decimal(field: Field<'_>) -> Result<Mark, BadInput> {
    field.parse("\".\" or \",\"", |text| match text {
        "." | "point" | "dot" => Some(Mark::Point),
        "," | "comma" => Some(Mark::Comma),
        _ => None,
    })
}

fn read_columns(columns: Field<'_>) -> Result<Vec<Column>, BadInput> {
    let [start, end, duration] = ["start", "end", "duration"].map(|key| columns.get(key));
    if end.is_present() && duration.is_present() {
        return Err(end.error("is given with `duration`; expected one of the two"));
    }
    if start.is_present() && !end.is_present() {
        return Err(start.error("is given without `end`; it serves only to measure a duration"));
    }
    let in_use = |role: &Role| match role {
        Role::Start => start.is_present(),
        Role::End => end.is_present(),
        Role::Duration => !end.is_present(),
        _ => true,
    };
    let read = |role: Role| {
        columns.get(role.key()).or(Column::standard(role), |field| Column::read(role, field))
    };
    Role::ALL.into_iter().filter(in_use).map(read).collect()
}

impl Role {
    pub const ALL: [Self; 8] = [
        Self::Submit,
        Self::Start,
        Self::End,
        Self::Duration,
        Self::Cpu,
        Self::Memory,
        Self::Gpu,
        Self::Pods,
    ];

    /// The key under `columns`, which is also the standard header.
    pub fn key(self) -> &'static str {
        match self {
            Self::Submit => "submit",
            Self::Start => "start",
            Self::End => "end",
            Self::Duration => "duration",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Gpu => "gpu",
            Self::Pods => "pods",
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Submit | Self::Start | Self::End)
    }

    fn settings(self) -> &'static [&'static str] {
        match self {
            Self::Submit | Self::Start | Self::End => {
                &["column", "value", "unit", "format", "empty"]
            }
            Self::Duration | Self::Cpu | Self::Memory => &["column", "value", "unit", "empty"],
            Self::Gpu | Self::Pods => &["column", "value", "empty"],
        }
    }

    fn standard_content(self) -> Content {
        match self {
            Self::Submit | Self::Start | Self::End => Content::Time(TimeUnit::Detect),
            Self::Duration => Content::Duration(Scale::SECONDS),
            Self::Cpu => Content::Cpu(None),
            Self::Memory => Content::Memory(None),
            Self::Gpu => Content::Gpus,
            Self::Pods => Content::Pods,
        }
    }
}

impl Column {
    fn standard(role: Role) -> Self {
        let named = Self::named(role, role.key());
        let default = match role {
            Role::Gpu => 0,
            Role::Pods => 1,
            _ => return named,
        };
        Self { source: Source::OptionalHeader, empty: Empty::Use(Reading::of(default)), ..named }
    }

    fn named(role: Role, header: &str) -> Self {
        let source = Source::Header(header.to_owned());
        Self { role, source, content: role.standard_content(), empty: Empty::Error }
    }

    fn read(role: Role, field: Field<'_>) -> Result<Self, BadInput> {
        if !field.is_map() {
            let expected = "a column's name, or a map with `column` or `value`";
            let header = field.parse(expected, |text| (!text.is_empty()).then_some(text))?;
            return Ok(Self::named(role, header));
        }
        let field = field.only(role.settings())?;
        let content = read_content(role, field)?;
        let [header, value, empty] = ["column", "value", "empty"].map(|key| field.get(key));
        let source = if !value.is_present() {
            Source::Header(header.or(role.key(), Field::name)?.to_owned())
        } else if header.is_present() || empty.is_present() {
            return Err(value.error(
                "stands for a missing column, so it goes with neither `column` nor `empty`; \
                 to fill a column's empty cells, put the value in `empty`",
            ));
        } else {
            Source::Constant(read_value(value, &content, "")?)
        };
        let empty = empty.or(Empty::Error, |empty| read_empty(empty, &content))?;
        Ok(Self { role, source, content, empty })
    }
}

fn read_content(role: Role, column: Field<'_>) -> Result<Content, BadInput> {
    let (unit, format) = (column.get("unit"), column.get("format"));
    if format.is_present() {
        if unit.is_present() {
            return Err(format.error("is given with `unit`; expected one of the two"));
        }
        let expected = "a strftime pattern for a whole date, such as \"%d/%m/%Y %H:%M\"";
        let pattern = format.parse(expected, |text| time::is_date_pattern(text).then_some(text))?;
        return Ok(Content::Time(TimeUnit::Pattern(pattern.to_owned())));
    }
    match role {
        Role::Submit | Role::Start | Role::End if unit.is_present() => {
            read_time_unit(unit).map(Content::Time)
        }
        Role::Duration if unit.is("slurm") => Ok(Content::SlurmDuration),
        Role::Duration if unit.is_present() => {
            let expected = format!("one of {}", units::listed(units::TIME));
            unit.parse(expected, |name| units::find(units::TIME, name)).map(Content::Duration)
        }
        Role::Cpu if unit.is_present() => read_amount_unit(unit, units::CPU).map(Content::Cpu),
        Role::Memory if unit.is("slurm") => Ok(Content::SlurmMemory),
        Role::Memory if unit.is_present() => {
            read_amount_unit(unit, units::MEMORY).map(Content::Memory)
        }
        _ => Ok(role.standard_content()),
    }
}

fn read_time_unit(unit: Field<'_>) -> Result<TimeUnit, BadInput> {
    const ISO: [&str; 4] = ["iso", "iso8601", "iso_8601", "rfc3339"];
    let expected = format!(
        "one of {}, `iso`, {}",
        units::listed(units::TIME),
        units::listed(units::UNIX_TIME)
    );
    unit.parse(expected, |name| {
        let count = units::find(units::TIME, name).map(TimeUnit::Count);
        let unix = units::find(units::UNIX_TIME, name).map(TimeUnit::Unix);
        let iso = ISO.iter().any(|iso| iso.eq_ignore_ascii_case(name)).then_some(TimeUnit::Iso);
        count.or(unix).or(iso)
    })
}

/// `None` for a Kubernetes quantity.
fn read_amount_unit(unit: Field<'_>, units: Units) -> Result<Option<Scale>, BadInput> {
    unit.parse(format!("one of {}, `quantity`", units::listed(units)), |name| match name {
        "quantity" => Some(None),
        _ => units::find(units, name).map(Some),
    })
}

fn read_empty(field: Field<'_>, content: &Content) -> Result<Empty, BadInput> {
    let rules = match content.is_time() {
        true => ", or else `error`, `skip`, `first` or `last`",
        false => ", or else `error` or `skip`",
    };
    match field.parse(format_args!("a value to use{rules}"), Some)? {
        "error" => Ok(Empty::Error),
        "skip" => Ok(Empty::Skip),
        "first" if content.is_time() => Ok(Empty::First),
        "last" if content.is_time() => Ok(Empty::Last),
        _ => read_value(field, content, rules).map(Empty::Use),
    }
}

/// A value is written like a cell of its column, but always with a decimal point.
fn read_value(
    field: Field<'_>,
    content: &Content,
    other_choices: &str,
) -> Result<Reading, BadInput> {
    let text = field.parse("one value, written like a cell of the column", Some)?;
    content
        .read(text.trim(), &Notation::Stated(Mark::Point))
        .map_err(|advice| field.error(format!("is {}; {advice}{other_choices}", quoted(text))))
}
