//! What a page opens with: its answer in a sentence, and a few large figures.

use ebbtide_simulator::{Report, figure};
use serde::Serialize;

use crate::{Comparison, Plan};

#[derive(Debug, Serialize)]
pub(super) struct Lead {
    sentence: String,
    /// Each figure with its caption.
    figures: Vec<(String, String)>,
    /// A heading, and then rows.
    table: Vec<Vec<String>>,
}

fn wait(seconds: f64) -> String {
    figure("_seconds", (seconds * 10.0).round() / 10.0)
}

impl Lead {
    pub(super) fn of_simulation(report: &Report) -> Self {
        let total = &report.total;
        let length = figure("_seconds", report.simulated_seconds.round());
        let cost = figure("cost", total.cost);
        let model = if report.autoscaler.is_model() { "a model of " } else { "" };
        let mut sentence = format!("Under {model}{}, {length} costs {cost}", report.autoscaler);
        let mut figures = vec![(cost, "cost".to_owned())];
        if total.jobs.submitted > 0 {
            let waits = total.wait_so_far_seconds;
            sentence += &format!(", and jobs wait {} on average", wait(waits.mean));
            figures.push((wait(waits.mean), "mean wait".into()));
            figures.push((wait(waits.p95), "p95 wait".into()));
            figures.push((total.jobs.killed.to_string(), "jobs killed".into()));
        }
        if report.service_pods > 0 {
            figures.push((total.disruptions.pods_evicted.to_string(), "evictions".into()));
            figures.push((wait(report.missing_replica_seconds.round()), "replicas missing".into()));
        }
        figures.push((figure("utilisation.", total.utilisation.cpu), "of CPU requested".into()));
        let parts =
            total.cost_split.parts().into_iter().chain([("lower bound", total.cost_lower_bound)]);
        let columns = [("", "cost".to_owned())]
            .into_iter()
            .chain(parts.map(|(name, part)| (name, figure("cost", part))));
        let (heading, row) = columns.map(|(name, cell)| (name.to_owned(), cell)).unzip();
        let table = if total.cost > 0.0 { vec![heading, row] } else { Vec::new() };
        Self { sentence: sentence + ".", figures, table }
    }

    pub(super) fn of_comparison(comparison: &Comparison) -> Option<Self> {
        let Some(answer) = &comparison.answer else { return Self::of_variants(comparison) };
        let savings = answer.savings.iter().map(|own| {
            let caption = format!("cost against {}, ±{}%", own.against, own.model_error_percent);
            (format!("{:+.0}%", -own.percent), caption)
        });
        let subject =
            comparison.autoscalers().into_iter().find(|own| own.autoscaler == answer.autoscaler)?;
        let mut figures = Vec::from_iter(savings);
        for (key, caption) in [("cost", "cost"), ("wait_seconds.mean", "mean wait")] {
            let Some(own) = subject.figures.get(key).filter(|own| own.mean > 0.0) else { continue };
            let shown = if key == "cost" { figure(key, own.mean) } else { wait(own.mean) };
            figures.push((shown, format!("{caption} under {}", answer.autoscaler)));
        }
        Some(Self {
            sentence: answer.sentence.clone(),
            figures,
            table: comparison.table_of_autoscalers(),
        })
    }

    fn of_variants(comparison: &Comparison) -> Option<Self> {
        let key = comparison.keys.iter().find(|key| ["cost", "node_hours"].contains(&&***key))?;
        let cheapest =
            comparison.variants.iter().min_by(|a, b| a.mean_of(key).total_cmp(&b.mean_of(key)))?;
        let name = &cheapest.variant.name;
        let sentence = match cheapest.figures[key].difference {
            None => "No variant is cheaper than the baseline.".into(),
            Some(own) if own.within_noise => {
                "No variant is clearly cheaper than the baseline.".into()
            }
            Some(own) => {
                format!("The cheapest is {name}, at {:.0}% less than the baseline.", -own.percent?)
            }
        };
        let figures = comparison
            .keys
            .iter()
            .take(5)
            .map(|key| (figure(key, cheapest.mean_of(key)), key.clone()));
        Some(Self { sentence, figures: figures.collect(), table: Vec::new() })
    }

    pub(super) fn of_plan(plan: &Plan) -> Self {
        let Some(winner) = &plan.winner else {
            return Self {
                sentence: "No candidate meets the targets.".into(),
                figures: Vec::new(),
                table: Vec::new(),
            };
        };
        let key = plan.expense_key();
        let mut figures = vec![
            (figure(key, winner.whole.expense()), key.to_owned()),
            (wait(winner.whole.wait_seconds), winner.whole.wait_key.clone()),
        ];
        if plan.baseline.expense() > 0.0 {
            let change = 100.0 * (winner.whole.expense() / plan.baseline.expense() - 1.0);
            figures.insert(0, (format!("{change:+.0}%"), "against the baseline".into()));
        }
        let sentence =
            format!("The cheapest settings that meet the targets are {}.", winner.variant.name);
        Self { sentence, figures, table: Vec::new() }
    }
}
