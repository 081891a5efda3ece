//! Either the given config can run the jobs that an import writes, or the import asks the user.

use serde_json::{Value, json};

use crate::import::kit::*;
use crate::import::*;

fn jobs(count: usize, row: &str) -> String {
    format!("submit,duration,cpu,gpu\n{}", format!("{row}\n").repeat(count))
}

fn serve(
    groups: &[Value],
    nodes: &[Value],
    jobs: &str,
    group: Option<&str>,
) -> Result<Outcome, String> {
    let config = config(groups);
    let dump = list(nodes);
    let mut files = vec![("groups.yaml", &*config), ("jobs.csv", jobs)];
    files.extend((!nodes.is_empty()).then_some(("dump.json", &*dump)));
    outcome(&files, |request| request.group = group.map(String::from))
}

fn assert_served(found: &Outcome) {
    let total = &found.report.total;
    assert_eq!(total.jobs.completed, total.jobs.submitted, "{}", found.file("scenario.yaml"));
    assert!(
        total.wait_seconds.max < 600.0,
        "{:?}\n{}",
        total.wait_seconds,
        found.file("scenario.yaml")
    );
}

#[test]
fn each_kind_of_group_scales_up_for_its_jobs_and_down_after_them() {
    for name in ["default", "ci"] {
        for group in [thresholds(name), packing(name)] {
            let tainted = json!({"spec": {"taints": [{"key": "ci", "value": "yes", "effect": "NoSchedule"}]}});
            for nodes in [vec![], vec![node("a", name, json!({}))], vec![node("a", name, tainted)]]
            {
                let groups = [group.clone(), thresholds("other")];
                let found = serve(&groups, &nodes, &jobs(12, "0,3600,1,0"), Some(name)).unwrap();
                assert_served(&found);
                assert_eq!(found.report.groups[name].jobs.completed, 12);
                assert!(!found.all_text().contains("[{operator: Exists}]"));
            }
        }
    }
}

#[test]
fn a_synthetic_machine_starves_no_job_under_thresholds() {
    for jobs in [jobs(10, "0,3600,9,0"), jobs(30, "0,3600,4,1")] {
        assert_served(&serve(&[thresholds("default")], &[], &jobs, None).unwrap());
    }
    // These jobs really ran at once, so the real machines were larger than the default guess.
    let ran = format!("submit,start,end,cpu\n{}", "0,0,3600,4\n".repeat(200));
    assert_served(&serve(&[thresholds("ci")], &[], &ran, None).unwrap());
}

#[test]
fn a_config_that_no_common_machine_suits_gets_a_question_that_a_key_answers() {
    for (key, asked, answer, jobs) in [
        ("extra_resources", json!([]), json!(["nvidia.com/gpu"]), jobs(50, "0,3600,1,1")),
        ("max_nodes", json!(1), json!(100), jobs(100, "0,86400,64,0")),
        ("dry_mode", json!(true), json!(false), jobs(1, "0,60,1,0")),
    ] {
        let with = |value| {
            let group =
                merged(thresholds("ci"), json!({"hard_delete_grace_period": "99h", key: value}));
            serve(&[group], &[], &jobs, None)
        };
        let question = with(asked).err().unwrap();
        assert!(question.contains("? Answer") && question.contains(key), "{question}");
        assert_served(&with(answer).unwrap());
    }
}

#[test]
fn jobs_that_could_run_in_several_groups_get_a_question() {
    let nodes = [node("a", "ci", json!({})), node("b", "database", json!({}))];
    let jobs = jobs(3, "0,3600,2,0");
    let dump = list(&nodes);
    for refused in [
        outcome(&[("dump.json", &dump), ("jobs.csv", &jobs)], |_| ()),
        serve(&[packing("ci"), packing("database")], &nodes, &jobs, None),
        serve(&[packing("ci"), packing("database")], &[], &jobs, None),
    ] {
        assert!(refused.err().unwrap().contains("Answer with --group NAME"));
    }
}

#[test]
fn nodes_that_one_label_does_not_sort_get_a_question_too() {
    let large = json!({"status": {"allocatable": {"cpu": 32}}});
    let of_karpenter = json!({"metadata": {"labels": {"karpenter.sh/nodepool": "burst"}}});
    for (pool, other, answer) in
        [("system", of_karpenter, "burst"), ("ci", json!({}), "ci"), ("", large, "main")]
    {
        let dump = list(&[node("a", pool, json!({})), node("b", "", other)]);
        let files = [("dump.json", &*dump), ("jobs.csv", &jobs(40, "0,3600,1,0"))];
        assert!(outcome(&files, |_| ()).err().unwrap().contains("--group"));
        let found = outcome(&files, |request| request.group = Some(answer.into())).unwrap();
        assert_served(&found);
        assert_eq!(found.report.groups[answer].jobs.completed, 40);
    }
}

#[test]
fn groups_with_one_label_need_no_question_and_have_the_same_machine() {
    let spot = merged(
        thresholds("ci"),
        json!({"name": "spot", "cloud_provider_group_name": "spot", "max_nodes": 1}),
    );
    let nodes = [node("a", "ci", json!({}))];
    let found = serve(&[spot, thresholds("ci")], &nodes, &jobs(12, "0,3600,1,0"), None).unwrap();
    assert_served(&found);
    assert_eq!(found.report.groups["spot"].peak_nodes, 1);
    assert_eq!(found.file("scenario.yaml").matches("allocatable: {cpu: 4,").count(), 2);
}

#[test]
fn a_config_that_would_starve_jobs_on_the_nodes_of_a_dump_gets_a_question_that_a_key_answers() {
    let size = json!({"status": {"allocatable": {"cpu": 16, "nvidia.com/gpu": 4}}});
    let nodes = [node("a", "ci", size)];
    let gang = |pods: u32, cpu: u32| format!("submit,duration,cpu,pods\n0,60,{cpu},{pods}\n");
    for (key, answer, jobs) in [
        ("scale_on_starve", json!(true), gang(10, 9)),
        ("scale_on_starve", json!(true), jobs(10, "0,3600,9,0")),
        ("extra_resources", json!(["nvidia.com/gpu"]), jobs(10, "0,3600,1,4")),
        ("max_nodes", json!(100), gang(40, 15)),
    ] {
        let question = serve(&[thresholds("ci")], &nodes, &jobs, None).err().unwrap();
        assert!(question.contains("? Answer") && question.contains(key), "{question}");
        let group = merged(thresholds("ci"), json!({key: answer}));
        assert_served(&serve(&[group], &nodes, &jobs, None).unwrap());
    }
    for jobs in [gang(4, 9), jobs(4, "0,3600,9,0"), jobs(10, "0,3600,4,1")] {
        assert_served(&serve(&[thresholds("ci")], &nodes, &jobs, None).unwrap());
    }
}

#[test]
fn an_enlarged_machine_names_the_smallest_one_and_the_key_that_gives_it() {
    let jobs = jobs(10, "0,3600,120000m,8");
    let smallest = "128 cpu, 512Gi memory, 8 nvidia.com/gpu";
    let text = serve(&[thresholds("ci")], &[], &jobs, None).unwrap().imported.to_string();
    for part in ["has 512 cpu", smallest, "set `scale_on_starve: true`"] {
        assert!(text.contains(part), "{text}");
    }
    let group = merged(thresholds("ci"), json!({"scale_on_starve": true}));
    let found = serve(&[group], &[], &jobs, None).unwrap();
    assert!(found.imported.to_string().contains(&format!("has {smallest}\n")));
    assert_served(&found);
}
