//! Reads a catalogue's CSV file.

use std::collections::BTreeMap;
use std::path::Path;

use ebbtide_engine::model::{CPU, Catalog, InstanceType, MEMORY, Price};

use super::{LABEL, NAME, PODS, PRICE, SPOT_PRICE, VOLUME_LIMIT};
use crate::input::{BadInput, Decimal, MAX_SETTINGS_BYTES, did_you_mean, quoted, read_text};
use crate::traces::{Mark, Notation, Row, Table, candidate_tables, header, is_label_value};

const REQUIRED: [&str; 4] = [NAME, PRICE, CPU, MEMORY];
const PLAIN_COLUMNS: [&str; 7] = [NAME, PRICE, SPOT_PRICE, CPU, MEMORY, PODS, "ephemeral-storage"];
/// The kubelet's default.
const DEFAULT_MAX_PODS: u32 = 110;
/// A million an hour, which keeps sums of prices far from overflowing.
const HIGHEST_PRICE: i64 = 1_000_000_000_000;

enum Column<'a> {
    Name,
    Price,
    SpotPrice,
    Pods,
    Resource(&'a str),
    Label(&'a str),
    VolumeLimit(&'a str),
    Unnamed,
}

pub fn read_catalog(path: &Path) -> Result<Catalog, BadInput> {
    parse_catalog(&path.display().to_string(), &read_text(path, MAX_SETTINGS_BYTES)?)
}

/// `name` is what messages call the text.
pub fn parse_catalog(name: &str, text: &str) -> Result<Catalog, BadInput> {
    let table = find_table(name, text)?;
    let columns = (0..table.header.len()).map(|index| column(&table, index));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let notation = notation(&table, &columns)?;
    let mut types = BTreeMap::new();
    let mut records = table.records();
    while records.advance()? {
        let row = records.row();
        if !table.is_data(row) {
            continue;
        }
        if row.cells().skip(columns.len()).any(|cell| !cell.is_empty()) {
            let cause =
                "has more cells than the header; put quotes around a cell that holds the delimiter";
            return Err(table.error(row.line, cause));
        }
        let mut own = InstanceType::default();
        own.max_pods = DEFAULT_MAX_PODS;
        for (index, column) in columns.iter().enumerate() {
            read_cell(&mut own, column, row.cell(index), &notation)
                .map_err(|advice| table.bad_cell(row, index, advice))?;
        }
        add_type(&table, row, own, &mut types)?;
    }
    if types.is_empty() {
        return Err(BadInput::new(
            name,
            "has no instance type; expected a row for each under the header",
        ));
    }
    Ok(Vec::from_iter(types.into_values().map(|(_, own)| own)).into())
}

/// `types` has each with its line. A row that is merely repeated does no harm.
fn add_type(
    table: &Table<'_>,
    row: Row<'_>,
    own: InstanceType,
    types: &mut BTreeMap<String, (u64, InstanceType)>,
) -> Result<(), BadInput> {
    let (line, first) =
        types.entry(own.name.to_string()).or_insert_with(|| (row.line, own.clone()));
    if *first == own {
        return Ok(());
    }
    let cause =
        format!("gives {} other figures than line {line}; keep one of the two", quoted(&own.name));
    Err(table.error(row.line, cause))
}

fn find_table<'a>(name: &'a str, text: &'a str) -> Result<Table<'a>, BadInput> {
    let missing = |table: &Table<'_>| {
        Vec::from_iter(
            REQUIRED
                .into_iter()
                .filter(|wanted| header::positions(&table.header, wanted).is_empty()),
        )
    };
    let expected = format!("expected a header with the columns {}", header::listed(REQUIRED));
    let nearest = candidate_tables(name, text).min_by_key(|table| missing(table).len());
    let table = nearest.ok_or_else(|| BadInput::new(name, format_args!("is empty; {expected}")))?;
    match missing(&table).first() {
        None => Ok(table),
        Some(wanted) => {
            let cause = format!(
                "has no column {} among {}; {expected}",
                quoted(wanted),
                header::listed(&table.header)
            );
            Err(table.error(table.header_line, cause))
        }
    }
}

fn column<'a>(table: &'a Table<'_>, index: usize) -> Result<Column<'a>, BadInput> {
    let name = &*table.header[index];
    if name.is_empty() {
        return Ok(Column::Unnamed);
    }
    let plain = PLAIN_COLUMNS.into_iter().find(|own| header::same_name(own, name));
    table.column(plain.unwrap_or(name))?;
    let after = |prefix: &str| {
        let (start, rest) = name.split_at_checked(prefix.len())?;
        Some(rest.trim()).filter(|rest| header::same_name(start, prefix) && !rest.is_empty())
    };
    Ok(match (plain, after(LABEL), after(VOLUME_LIMIT)) {
        (Some(NAME), ..) => Column::Name,
        (Some(PRICE), ..) => Column::Price,
        (Some(SPOT_PRICE), ..) => Column::SpotPrice,
        (Some(PODS), ..) => Column::Pods,
        (Some(resource), ..) => Column::Resource(resource),
        (_, Some(key), _) => Column::Label(key),
        (.., Some(driver)) => Column::VolumeLimit(driver),
        _ if name.contains('/') || name.starts_with("hugepages-") => Column::Resource(name),
        // No pod can request such a resource, so this is a slip that would otherwise go unseen.
        _ => {
            let hint = did_you_mean(name, PLAIN_COLUMNS).map_or_else(
                || format!("expected a resource such as nvidia.com/gpu, or {LABEL}KEY or {VOLUME_LIMIT}DRIVER"),
                |near| format!("did you mean {}?", quoted(near)),
            );
            let cause = format!("column {} is not a resource; {hint}", quoted(name));
            return Err(table.error(table.header_line, cause));
        }
    })
}

/// The decimal mark is that of the first price which can have only one.
fn notation(table: &Table<'_>, columns: &[Column<'_>]) -> Result<Notation, BadInput> {
    let mut records = table.records();
    while records.advance()? {
        let row = records.row();
        let prices = row
            .cells()
            .zip(columns)
            .filter(|(_, own)| matches!(own, Column::Price | Column::SpotPrice));
        if let Some(mark) =
            prices.into_iter().find_map(|(cell, _)| Mark::shown_by(without_currency(cell)))
        {
            return Ok(Notation::Stated(mark));
        }
    }
    Ok(if table.delimiter == b',' { Notation::LikelyPoint } else { Notation::Unknown })
}

fn without_currency(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '$' | '€' | '£' | '¥'))
}

/// The error says what was expected.
fn read_cell(
    own: &mut InstanceType,
    column: &Column<'_>,
    cell: &str,
    notation: &Notation,
) -> Result<(), &'static str> {
    let price = || {
        let number = notation.number(without_currency(cell)).map_err(|_| "its decimal mark is ambiguous; write every price with a decimal point, such as 1.0060")?;
        let millionths = number
            .and_then(|own| own.round_times(1_000_000))
            .filter(|own| (1..=HIGHEST_PRICE).contains(own));
        millionths.map(|own| Price(own as u64)).ok_or("expected a price above 0, such as 0.0765")
    };
    let quantity = |factor| {
        let plain = notation.number(cell).ok().flatten();
        plain.or_else(|| Decimal::parse_quantity(cell))?.ceil_times(factor).filter(|own| *own >= 0)
    };
    let count =
        || quantity(1).and_then(|own| u32::try_from(own).ok()).ok_or("expected a whole number");
    match column {
        Column::Name if cell.is_empty() || !is_label_value(cell) => {
            return Err("expected a name such as m6a.large");
        }
        Column::Name => own.name = cell.into(),
        Column::Price => own.price = price()?,
        Column::Resource(CPU) => {
            own.allocatable.cpu = quantity(1000)
                .filter(|own| *own > 0)
                .ok_or("expected cores, such as 4 or 3920m")?
                .into();
        }
        Column::Resource(MEMORY) => {
            own.allocatable.memory = quantity(1)
                .filter(|own| *own >= 1 << 20)
                .ok_or("expected at least 1Mi, with its unit, such as 64Gi")?
                .into();
        }
        _ if cell.is_empty() => {}
        Column::SpotPrice => own.spot_price = Some(price()?),
        Column::Pods => own.max_pods = count()?,
        Column::Resource(name) => own
            .allocatable
            .set(name, quantity(1).ok_or("expected a quantity, such as 1 or 100Gi")?.into()),
        Column::Label(_) if !is_label_value(cell) => return Err("expected a label's value"),
        Column::Label(key) => own.labels.set(*key, cell),
        Column::VolumeLimit(driver) => drop(own.volume_limits.insert((*driver).into(), count()?)),
        Column::Unnamed => return Err("expected a name for this column in the header"),
    }
    Ok(())
}
