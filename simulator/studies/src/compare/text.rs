//! A comparison as text and as CSV.

use std::fmt;

use ebbtide_simulator::{counted, figure};

use super::{Comparison, Difference, Figure, answer};
use crate::table::{as_text_cell, signed_percent, to_csv, write_table};

impl Difference {
    fn cells(self, key: &str) -> Vec<String> {
        if self.mean == 0.0 && self.margin == Some(0.0) {
            return vec!["same".into()];
        }
        vec![
            format!("{}{}", if self.mean < 0.0 { "" } else { "+" }, figure(key, self.mean)),
            self.margin
                .filter(|&margin| margin > 0.0)
                .map_or(String::new(), |m| format!("± {}", figure(key, m))),
            match (self.within_noise, self.margin) {
                (_, None) => "noise unknown".into(),
                (true, _) => "within noise".into(),
                _ => self.percent.map(signed_percent).unwrap_or_default(),
            },
        ]
    }
}

impl Comparison {
    pub fn to_csv(&self) -> String {
        let header =
            ["variant", "key", "mean", "difference", "margin", "within_noise"].map(str::to_owned);
        let rows = self.variants.iter().flat_map(|compared| {
            compared.figures.iter().map(|(key, Figure { mean, difference })| {
                let number =
                    |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
                vec![
                    as_text_cell(&compared.variant.name),
                    as_text_cell(key),
                    mean.to_string(),
                    number(difference.map(|d| d.mean)),
                    number(difference.and_then(|d| d.margin)),
                    difference.map(|d| d.within_noise.to_string()).unwrap_or_default(),
                ]
            })
        });
        to_csv([header.to_vec()].into_iter().chain(rows))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seeds = self.seeds.len();
        if let Some(answer) = &self.answer {
            answer::write(f, answer, &self.table_of_autoscalers())?;
            if self.variants.iter().all(|own| own.changes_only_the_autoscaler()) {
                writeln!(f, "Simulated; means of {}.", counted(seeds, "seed"))?;
                for own in self.autoscalers().iter().filter(|own| !own.missed.is_empty()) {
                    let keys = Vec::from_iter(own.missed.keys().map(String::as_str)).join(", ");
                    writeln!(f, "{} misses `expect` in {keys}.", own.autoscaler)?;
                }
                return self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"));
            }
        }
        match self.has_chance {
            true => writeln!(
                f,
                "Means of {}; ± is the 95% interval of the difference from the baseline.",
                counted(seeds, "seed")
            )?,
            false => writeln!(f, "The scenario has no randomness, so each variant was run once.")?,
        }
        let mut rows = Vec::new();
        for key in &self.keys {
            rows.extend([vec![], vec![key.clone()]]);
            for (compared, found) in self
                .variants
                .iter()
                .filter_map(|compared| Some((compared, compared.figures.get(key)?)))
            {
                let gap =
                    found.difference.map(|difference| difference.cells(key)).unwrap_or_default();
                rows.push(
                    [vec![format!("  {}", compared.variant.name), figure(key, found.mean)], gap]
                        .concat(),
                );
            }
        }
        write_table(f, "lrrll", &rows)?;
        let has_misses = self.variants.iter().any(|compared| !compared.missed.is_empty());
        let header = ["", "held up most by", if has_misses { "expect" } else { "" }];
        let mut rows = vec![vec![], header.map(str::to_owned).to_vec()];
        rows.extend(self.variants.iter().map(|compared| {
            let missed = compared
                .missed
                .iter()
                .map(|(key, count)| format!("{key} missed in {count} of {seeds}"));
            let verdict = if compared.missed.is_empty() && has_misses {
                "met".into()
            } else {
                Vec::from_iter(missed).join(", ")
            };
            vec![
                format!("  {}", compared.variant.name),
                compared.held_up_most_by.unwrap_or("-").into(),
                verdict,
            ]
        }));
        write_table(f, "lll", &rows)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"))
    }
}
