//! Writes a catalogue as the CSV file that [`read_catalog`](super::read_catalog) reads.

use std::collections::BTreeSet;

use ebbtide_engine::model::{Catalog, INSTANCE_TYPE_LABEL};

use super::{LABEL, NAME, PODS, PRICE, SPOT_PRICE, VOLUME_LIMIT};
use crate::input::format_quantity;

pub fn write_catalog(catalog: &Catalog) -> String {
    let all = catalog.types().iter().flat_map(|own| own.allocatable.iter());
    let resources = BTreeSet::from_iter(all.map(|(name, _)| name));
    let labels =
        Vec::from_iter(catalog.label_keys().iter().filter(|key| **key != INSTANCE_TYPE_LABEL));
    let mut header = Vec::from([NAME, PRICE, SPOT_PRICE, PODS].map(str::to_owned));
    header.extend(resources.iter().map(|name| name.to_string()));
    header.extend(labels.iter().map(|key| format!("{LABEL}{key}")));
    header.extend(catalog.drivers().iter().map(|driver| format!("{VOLUME_LIMIT}{driver}")));
    let rows = catalog.types().iter().map(|own| {
        let mut row = vec![
            own.name.to_string(),
            own.price.to_string(),
            or_empty(own.spot_price),
            own.max_pods.to_string(),
        ];
        row.extend(resources.iter().map(|name| {
            let amount = Some(own.allocatable.get(name)).filter(|&amount| amount > 0);
            or_empty(amount.map(|amount| format_quantity(name, amount)))
        }));
        row.extend(labels.iter().map(|key| or_empty(own.labels.get(key))));
        row.extend(catalog.drivers().iter().map(|driver| or_empty(own.volume_limits.get(driver))));
        row
    });
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in [header].into_iter().chain(rows) {
        writer.write_record(row).expect("every row has the header's width, and goes to memory");
    }
    String::from_utf8(writer.into_inner().expect("memory takes any write"))
        .expect("the cells are text")
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|own| own.to_string()).unwrap_or_default()
}
