//! Holds the models to recordings of Karpenter v1.13.0 and Cluster Autoscaler 1.36.1.
//! `docs/reference/other-autoscalers.md` says how those were made.

use std::fs::write;

use ebbtide_formats::catalog::built_in;
use ebbtide_simulator::{ActionLine, Report, Scenario, simulate};
use serde_json::{Value, json};

const SEEDS: u64 = 8;

fn cases(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), str::to_owned)
}

fn workload(kind: &str, name: &Value, requests: &Value, replicas: &Value) -> Value {
    let requests = json!({"cpu": requests["cpu"], "memory": requests["memory"]});
    let tolerations = if kind == "DaemonSet" { json!([{"operator": "Exists"}]) } else { json!([]) };
    let template = json!({"spec": {"containers": [{"resources": {"requests": requests}}], "tolerations": tolerations}});
    json!({"kind": kind, "metadata": {"name": name}, "spec": {"replicas": replicas, "template": template}})
}

fn scenario(case: &Value, catalog: Option<&str>) -> Scenario {
    scenario_under(case["rival"].as_str().unwrap_or("karpenter"), case, catalog)
}

fn scenario_under(autoscaler: &str, case: &Value, catalog: Option<&str>) -> Scenario {
    let batch = items(&case["pods"]).iter().flat_map(|row| {
        vec![
            format!("0,7200,{},{},{}\n", text(&row[1]), text(&row[2]), row[3]);
            row[0].as_u64().unwrap() as usize
        ]
    });
    let jobs = items(&case["jobs"])
        .iter()
        .map(|job| format!("{},0\n", Vec::from_iter(items(job).iter().map(text)).join(",")));
    let jobs = String::from_iter(batch.chain(jobs));
    let steps = items(&case["services"]).iter().flat_map(|service| {
        items(&service["replicas"]).iter().map(|step| {
            json!({"at": format!("{}s", step[0]), "apply": workload("Deployment", &service["name"], service, &step[1])})
        })
    });
    let annotations = json!({"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
    let trace =
        json!({"trace": "jobs.csv", "template": {"metadata": {"annotations": annotations}}});
    let mut keys = json!({
        "version": 1,
        "duration": format!("{}s", case["duration_seconds"].as_u64().unwrap_or(30)),
        "autoscaler": autoscaler,
        "config": {"catalog": catalog, "node_groups": [{
            "name": "m", "label_key": "pool", "label_value": "m", "cloud_provider_group_name": "m",
            "max_nodes": 1000, "policy": "packing", "instance_types": case["types"],
        }]},
        "machines": {"m": {"boot_time": "60s"}},
        "cluster": [workload("DaemonSet", &json!("agent"), &case["daemon"], &Value::Null)],
        "timeline": Vec::from_iter(steps),
        "workloads": Vec::from_iter((!jobs.is_empty()).then_some(trace)),
    });
    match case["rival"].as_str() {
        Some("cluster-autoscaler") => keys["cluster_autoscaler"] = case["settings"].clone(),
        _ => keys["karpenter"] = json!({"m": case["settings"]}),
    }
    let folder = tempfile::tempdir().unwrap();
    write(folder.path().join("jobs.csv"), format!("submit,duration,cpu,memory,gpu\n{jobs}"))
        .unwrap();
    Scenario::parse(&folder.path().join("s.json"), &keys.to_string(), &[], &mut Vec::new()).unwrap()
}

fn assert_launches_agree(cases: &[Value], catalog: Option<&str>) {
    let differing = cases.iter().filter(|case| {
        let mut transcript: Vec<ActionLine> = Vec::new();
        simulate(&scenario(case, catalog), &mut transcript);
        let mut types =
            Vec::from_iter(transcript.into_iter().filter_map(|line| line.instance_type));
        types.sort();
        json!(types) != case["observed"]["machines"]
    });
    let differing = Vec::from_iter(differing.map(|case| &case["name"]));
    assert!(
        cases.len() >= 15 && differing.len() * 10 <= cases.len(),
        "of {}: {differing:?}",
        cases.len()
    );
}

#[test]
fn karpenter_launches_the_recorded_machines() {
    let mut cases = cases(include_str!("recordings/launches.jsonl"));
    cases.retain(|case| {
        items(&case["types"]).iter().all(|name| built_in().get(&text(name)).is_some())
    });
    assert_launches_agree(&cases, None);
}

#[test]
#[ignore = "needs EBBTIDE_FULL_CATALOG, a catalogue of us-east-1 with all types"]
fn karpenter_launches_the_recorded_machines_of_a_full_catalogue() {
    let catalog = std::env::var("EBBTIDE_FULL_CATALOG").unwrap();
    assert_launches_agree(&cases(include_str!("recordings/launches.jsonl")), Some(&catalog));
}

#[test]
fn the_models_cost_and_wait_are_within_their_stated_errors_of_the_recorded_runs() {
    let mut cost_errors = Vec::new();
    let mut wait_errors = Vec::new();
    for case in cases(include_str!("recordings/runs.jsonl")) {
        let scenario = scenario(&case, None);
        let reports = Vec::from_iter(
            (1..=SEEDS).map(|seed| simulate(&scenario.clone().with_seed(seed), &mut ())),
        );
        let error = |key: &str, of: fn(&Report) -> f64| {
            let mean = reports.iter().map(of).sum::<f64>() / SEEDS as f64;
            Some(100.0 * (mean / case["observed"][key].as_f64()? - 1.0).abs())
        };
        let cost = error("cost", |report| report.total.cost).unwrap();
        let wait = error("mean_wait_seconds", |report| report.total.wait_seconds.mean);
        let stated = scenario.autoscaler().model_error().unwrap();
        assert!(
            cost <= stated.cost_percent.into()
                && wait.unwrap_or(0.0) <= stated.mean_wait_percent.into(),
            "{} under {}: {cost:.1}% and {wait:?}%",
            case["name"],
            case["rival"]
        );
        cost_errors.push(cost);
        wait_errors.extend(wait);
    }
    let mean = |errors: &[f64]| errors.iter().sum::<f64>() / errors.len() as f64;
    assert!(
        mean(&cost_errors) <= 7.0 && mean(&wait_errors) <= 15.0,
        "{cost_errors:?} {wait_errors:?}"
    );
}

#[test]
fn ebbtide_costs_less_than_the_recorded_programs_at_their_wait_with_half_the_evictions() {
    let (mut costs, mut waits, mut evictions) = (Vec::new(), Vec::new(), 0.0);
    for case in cases(include_str!("recordings/runs.jsonl")) {
        let scenario = scenario_under("ebbtide", &case, None);
        for seed in 1..=SEEDS {
            let total = simulate(&scenario.clone().with_seed(seed), &mut ()).total;
            let real = |key: &str| case["observed"][key].as_f64();
            assert_eq!((total.jobs.completed, total.jobs.killed), (total.jobs.submitted, 0));
            costs.extend(real("cost").map(|real| total.cost / real));
            waits.extend(real("mean_wait_seconds").map(|real| total.wait_seconds.mean / real));
            evictions += total.disruptions.pods_evicted as f64 - real("evictions").unwrap() / 2.0;
        }
    }
    let [cost, wait] = [costs, waits].map(|all| all.iter().sum::<f64>() / all.len() as f64);
    assert!(cost <= 0.8 && wait <= 1.1 && evictions <= 0.0, "{cost} {wait} {evictions}");
}
