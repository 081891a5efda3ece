//! The capacity planning commands, from an empty folder to a tested plan.

use std::path::Path;

use crate::kit::Folder;

const SHORT: &str = "--set duration=14h";

fn with_example() -> Folder {
    let folder = Folder::with(&[]);
    assert_eq!(folder.run("example").status, 0);
    folder
}

#[test]
fn the_example_runs_and_its_plan_writes_a_config_that_gives_the_planned_cost() {
    let folder = with_example();
    let plan = folder
        .run(&format!("plan scenario.yaml {SHORT} --seeds 1 --write best.yaml -o json"))
        .json();
    assert_eq!(folder.run("validate --strict best.yaml scenario.yaml").status, 0);
    let report = folder
        .run(&format!("simulate scenario.yaml {SHORT} --set config=best.yaml --seed 2 -o json"))
        .json();
    assert_eq!(report["cost"], plan["winner"]["whole"]["cost"]);
    assert!(report["cost"].as_f64() < plan["baseline"]["cost"].as_f64());
}

#[test]
fn one_command_compares_the_three_autoscalers_and_its_page_leads_with_the_answer() {
    let folder = with_example();
    let compare = format!(
        "compare scenario.yaml {SHORT} --seeds 2 --vary autoscaler=karpenter,cluster-autoscaler,ebbtide"
    );
    let json = folder.run(&format!("{compare} --html page -o json")).json();
    let cost = |at: usize| json["variants"][at]["figures"]["cost"]["mean"].as_f64().unwrap();
    let saving = &json["answer"]["savings"][0];
    assert_eq!((&saving["against"], cost(0)), (&"karpenter".into(), cost(3)));
    assert!((saving["percent"].as_f64().unwrap() - 100.0 * (1.0 - cost(3) / cost(1))).abs() < 0.01);
    assert_eq!(saving["model_error_percent"], json["variants"][1]["model_error"]["cost_percent"]);
    let sentence = json["answer"]["sentence"].as_str().unwrap();
    let page = folder.read("page");
    assert!(
        page.contains(&format!(r#""lead":{{"sentence":"{sentence}""#))
            && page.contains(r#""reason":"provisioning""#)
    );
    let text = folder.run(&compare).stdout;
    assert!(text.starts_with(sentence) && text.contains("evictions  jobs killed"), "{text}");
    folder
        .run("simulate scenario.yaml --set autoscaler=karpenter --record r")
        .assert_refused("--transcript");
    folder
        .run("compare scenario.yaml --vary karpenter.ci.consolidateAfter=0s,1m")
        .assert_refused("only Karpenter reads it");
}

#[test]
fn a_plan_under_a_model_writes_a_node_pool_or_flags() {
    let folder = with_example();
    let plan = |model: &str, range: &str| {
        let search = format!(
            "plan scenario.yaml {SHORT} --seeds 1 --set expect.wait_seconds.p95.max=10m --set autoscaler={model} --vary {range}"
        );
        assert_eq!(folder.run(&format!("{search} --write {model}.yaml")).status, 0);
        folder.read(&format!("{model}.yaml"))
    };
    let flags = plan("cluster-autoscaler", "cluster_autoscaler.scale-down-unneeded-time=1m,1d");
    assert!(
        flags.contains("--scale-down-unneeded-time=1m") && flags.contains("--expander=least-waste"),
        "{flags}"
    );
    let pool = plan("karpenter", "karpenter.ci.consolidateAfter=30s,Never");
    assert!(
        pool.contains("kind: NodePool")
            && pool.contains("consolidateAfter: 30s")
            && pool.contains("r6a.48xlarge"),
        "{pool}"
    );
    assert_eq!(folder.run("import karpenter.yaml").status, 0);
    assert!(folder.read("imported/scenario.yaml").contains("consolidateAfter: 30s"));
}

#[test]
fn no_command_overwrites_a_users_file_without_force() {
    let folder = with_example();
    folder.write("mine", b"mine");
    let simulate = format!("simulate scenario.yaml {SHORT}");
    assert_eq!(
        folder.run(&format!("{simulate} --record day --html page --transcript lines")).status,
        0
    );
    for command in [
        "example",
        &format!("{simulate} --html"),
        &format!("{simulate} --record"),
        &format!("{simulate} --transcript"),
        "replay day --html",
        "compare scenario.yaml --html",
        "compare scenario.yaml --csv",
        "plan scenario.yaml --write",
        "test scenario.yaml --junit",
    ] {
        folder.run(&format!("{command} mine")).assert_refused("exists already");
    }
    assert_eq!(folder.read("mine"), "mine");
    folder.run(&format!("{simulate} --force --html scenario.yaml")).assert_refused("is an input");
    assert_eq!(
        folder.run(&format!("{simulate} --record day --html page --transcript lines")).status,
        0
    );
    assert_eq!(folder.run("example mine --force").status, 0);
}

#[test]
fn a_journal_is_backtested_and_asked_about_another_config_in_one_command() {
    let folder = with_example();
    let truth =
        folder.run(&format!("simulate scenario.yaml {SHORT} --journal journal -o json")).json();
    let backtest = folder.run("backtest journal --seeds 2 -o json").json();
    let hours = &backtest["figures"][0];
    assert!(
        (hours["real"].as_f64().unwrap() - truth["node_hours"].as_f64().unwrap()).abs() < 0.01,
        "{hours}"
    );
    let cost = &backtest["figures"][1];
    assert!(cost["key"] == "cost" && cost["error_percent"].as_f64().unwrap().abs() < 5.0, "{cost}");
    folder.write("new.yaml", include_bytes!("../../../scenarios/data/ci-packing.yaml"));
    let comparison =
        folder.run("compare journal --config new.yaml --from 8h --seeds 3 -o json").json();
    assert!(
        comparison["variants"][1]["figures"]["cost"]["difference"]["percent"].as_f64().unwrap()
            < -10.0
    );
}

#[test]
fn test_fails_on_a_change_until_it_is_accepted() {
    let scenario = |nodes: u32| {
        format!(
            "version: 1\nduration: 1h\nexpect: {{peak_nodes: {{max: 2}}}}\nmachines: {{'<a>&': {{initial: {nodes}, allocatable: {{cpu: 1, memory: 1Gi}}}}}}"
        )
    };
    let folder = Folder::with(&[("pool.yaml", &scenario(1)), ("groups.yaml", "node_groups: []")]);
    assert_eq!(
        ["test .", "test . --update", "test ."].map(|command| folder.run(command).status),
        [1, 0, 0]
    );
    folder.write("pool.yaml", scenario(2).as_bytes());
    let changed = folder.run("test . --junit results.xml");
    assert!(
        changed.status == 1 && changed.stdout.contains("    +Cost      0.00 for 2.0 node-hours"),
        "{}",
        changed.stdout
    );
    let junit = folder.read("results.xml");
    assert!(
        junit.contains(r#"tests="1" failures="1""#)
            && junit.contains("+&lt;a&gt;&amp;")
            && !junit.contains("<a>"),
        "{junit}"
    );
    folder.write("pool.yaml", scenario(3).as_bytes());
    assert_eq!(folder.run("test . --update").status, 1);
    folder.write("pool.yaml", b"machines: [");
    assert_eq!(folder.run("test .").status, 2);
}

#[test]
fn names_cannot_escape_from_the_pages_data() {
    let name = "</script><!--<img>";
    let scenario = format!(
        "version: 1\nduration: 1h\nmachines: {{'{name}': {{initial: 1, allocatable: {{cpu: 1, memory: 1Gi}}}}}}"
    );
    let folder = Folder::with(&[("s.yaml", &scenario)]);
    assert_eq!(folder.run("simulate s.yaml --html page").status, 0);
    let page = folder.read("page");
    let (data, _) = page.split_once(r#"id="data">"#).unwrap().1.split_once('<').unwrap();
    let data: serde_json::Value = serde_json::from_str(data).unwrap();
    assert_eq!(
        (&data["runs"][0]["groups"][0]["name"], &data["runs"][0]["nodes"][0][1][0]),
        (&name.into(), &1.0.into())
    );
    assert!(page.contains("Copyright (c) 2022 Leon Sorokin"));
}

#[test]
fn completions_and_help_know_every_command() {
    let folder = Folder::with(&[]);
    let help = folder.run("--help").stdout;
    let script = folder.run("completions bash").stdout;
    let listed = help
        .split_once("Commands:\n")
        .unwrap()
        .1
        .lines()
        .map_while(|line| line.split_whitespace().next());
    for command in listed.filter(|command| *command != "help") {
        assert!(
            script.contains(command)
                && folder.run(&format!("{command} --help")).stdout.contains("Example"),
            "{command}"
        );
    }
}

/// `UPDATE_DOCS=1` regenerates the outputs.
#[test]
fn the_cookbook_shows_what_its_commands_print() {
    const OPENING: &str = "```console\n$ ebbtide ";
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let path = root.join("docs/guides/cookbook.md");
    let folder = Folder::with(&[]);
    std::os::unix::fs::symlink(root.join("scenarios"), folder.path("scenarios")).unwrap();
    let stored = std::fs::read_to_string(&path).unwrap();
    let mut parts = stored.split(OPENING);
    let mut fresh = parts.next().unwrap().to_owned();
    assert_eq!(parts.clone().count(), 9);
    for part in parts {
        let (command, _) = part.split_once('\n').unwrap();
        let (_, after) = part.split_once("```\n").unwrap();
        let finished = folder.run(command);
        assert_eq!((finished.status, &*finished.stderr), (0, ""), "{command}");
        fresh += &format!("{OPENING}{command}\n{}```\n{after}", finished.stdout);
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, fresh).unwrap();
    }
    let difference = stored.lines().zip(fresh.lines()).find(|(stored, fresh)| stored != fresh);
    assert!(
        stored == fresh,
        "{difference:?}; if that is meant, run with UPDATE_DOCS=1 and check the prose"
    );
}
