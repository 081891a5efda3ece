use crate::traces::*;

#[test]
fn the_standard_header_needs_no_mapping_and_ties_keep_their_order() {
    let file = "submit,duration,cpu,memory,gpu\n9,60,500m,4Gi,\n1.5,0,2,2Gi,1\n9,1,1,1Gi,NA\n";
    let trace = read("trace: jobs.csv", file);
    assert_eq!(
        numbers(&trace),
        [[1500, 0, 2000, 2 * GI, 1], [9000, 60_000, 500, 4 * GI, 0], [9000, 1000, 1000, GI, 0]]
    );
    assert_eq!(Vec::from_iter(trace.jobs.iter().map(|job| job.line)), [3, 2, 4]);
    assert_eq!((trace.node_selectors, trace.warnings), (vec![vec![]], vec![]));
}

#[test]
fn skipped_rows_are_counted_and_still_extend_the_last_time() {
    let workload = "columns:
      submit: {column: created, empty: first}
      start: {column: scheduled, empty: skip}
      end: {column: deleted, empty: last}
      cpu: {column: cpu_milli, unit: millicores, empty: 250}
      memory: {value: 4Gi}";
    let trace =
        read(workload, "created,scheduled,deleted,cpu_milli\n10,12,20,100\n,30,,\n5,,99,1\n");
    assert_eq!(numbers(&trace), [[5000, 69_000, 250, 4 * GI, 0], [10_000, 8000, 100, 4 * GI, 0]]);
    assert_eq!(trace.skipped_rows, 1);
    assert_one_warning(&trace, &["skipped 1 row (line 4)", "\"scheduled\""]);
}

#[test]
fn without_a_start_the_duration_runs_from_submit() {
    let file = "submit,done,cpu,memory\n2026-03-02 09:00,2026-03-02 09:01,1,1Gi\n";
    assert_eq!(numbers(&read("columns: {end: done}", file)), [[NINE_AM, 60_000, 1000, GI, 0]]);
    let file = "submit,done,cpu,memory\n1,1,1,1Gi\n9,8,1,1Gi\n";
    assert_refused("columns: {end: done}", file, &["line 3", "\"8\"", "\"9\"", "not before"]);
}

#[test]
fn a_constant_submit_goes_with_a_dated_start_and_end() {
    let file = "from,to,cpu,memory\n2026-03-02,2026-03-03,1,1Gi\n";
    let trace = read("columns: {submit: {value: 0}, start: from, end: to}", file);
    assert_eq!((numbers(&trace), trace.dated), (vec![[0, 86_400_000, 1000, GI, 0]], false));
    assert_refused("columns: {submit: {value: 0}, end: to}", file, &["two dates or two offsets"]);
}

#[test]
fn a_start_before_submit_gets_a_warning() {
    let trace = read("columns: {start: a, end: b}", "submit,a,b,cpu,memory\n5,4,9,1,1Gi\n");
    assert_one_warning(&trace, &["`start` is before `submit`", "line 2"]);
}

#[test]
fn a_mapped_gpu_column_needs_a_rule_for_empty_cells() {
    let file = "submit,duration,cpu,memory,gpus\n0,1,1,1Gi,\n";
    assert_refused("columns: {gpu: gpus}", file, &["line 2", "is empty", "`columns.gpu.empty`"]);
    assert_one_warning(&read("", file), &["\"gpus\" is ignored"]);
    assert_eq!(read("columns: {gpu: {value: 0}}", file).warnings, []);
}

const TEAMS: &str = "submit,duration,cpu,memory,team\n0,1,1,1Gi,red\n1,1,1,1Gi,\n2,1,1,1Gi,NA\n";

fn selecting(settings: &str) -> String {
    format!("columns: {{node_selector: {{column: team, {settings}}}}}")
}

#[test]
fn a_column_picks_the_node_selector() {
    for (settings, picked, distinct) in [
        ("label: t, empty: none", &["t=red", "", "t=NA"][..], 3),
        ("label: t, empty: skip", &["t=red", "t=NA"], 2),
        ("label: t, empty: red", &["t=red", "t=red", "t=NA"], 2),
        (
            "values: {red: {b: 1, a: 2}, NA: {}}, empty: {a: 2, b: 1}",
            &["a=2 b=1", "a=2 b=1", ""],
            2,
        ),
    ] {
        let trace = read(&selecting(settings), TEAMS);
        let selectors = trace.jobs.iter().map(|job| {
            let labels = trace.node_selectors[job.node_selector].iter();
            Vec::from_iter(labels.map(|(label, value)| format!("{label}={value}"))).join(" ")
        });
        assert_eq!(Vec::from_iter(selectors), picked, "{settings}");
        assert_eq!(trace.node_selectors.len(), distinct, "{settings}");
    }
}

#[test]
fn a_cell_that_picks_no_selector_is_refused() {
    assert_refused(&selecting("label: t"), TEAMS, &["line 3", "is empty", "`none`"]);
    assert_refused(&selecting("values: {blue: {}}"), TEAMS, &["line 2", "\"red\"", "\"blue\""]);
    let spaced = TEAMS.replace("red", "red team");
    assert_refused(&selecting("label: t"), &spaced, &["line 2", "a label's value"]);
}

#[test]
fn a_bad_mapping_is_named_by_its_key() {
    for (workload, message) in [
        ("columns: {memroy: m}", "`columns.memroy` is not a known key; did you mean `memory`?"),
        ("columns: {cpu: {colum: c}}", "`columns.cpu.colum` is not a known key"),
        ("columns: {cpu: {unit: GiB}}", "`columns.cpu.unit` is \"GiB\"; expected one of `cores`"),
        ("columns: {duration: {unit: iso}}", "`columns.duration.unit` is \"iso\""),
        ("columns: {cpu: {empty: last}}", "`columns.cpu.empty` is \"last\""),
        ("columns: {cpu: {value: lots}}", "`columns.cpu.value` is \"lots\""),
        ("columns: {cpu: {value: 1, column: c}}", "neither `column` nor `empty`"),
        ("columns: {cpu: [a]}", r#"`columns.cpu` is ["a"]"#),
        ("columns: {end: e, duration: d}", "`columns.end` is given with `duration`"),
        ("columns: {start: s}", "`columns.start` is given without `end`"),
        ("columns: {submit: {format: DD/MM/YYYY}}", "expected a strftime pattern"),
        ("columns: {submit: {format: '%H:%M %'}}", "expected a strftime pattern"),
        ("columns: {node_selector: {column: c}}", "exactly one of `label` and `values`"),
        ("columns: {node_selector: {column: c, values: {a: b}}}", "values.a` is \"b\""),
        ("columns: [submit]", r#"`columns` is ["submit"]; expected a map"#),
        ("delimiter: ';;'", "`delimiter` is \";;\""),
        ("decimal: ';'", "`decimal` is \";\""),
    ] {
        assert_refused(workload, HEADER, &["scenario.yaml: ", message]);
    }
}

#[test]
fn a_job_has_one_pod_unless_a_column_counts_them() {
    let pods = |workload: &str, file: &str| {
        Vec::from_iter(read(workload, file).jobs.iter().map(|job| job.pods))
    };
    let file = "submit,duration,cpu,memory,pods,nodes\n0,1,1,1Gi,8,2\n1,1,1,1Gi,,3.0";
    assert_eq!(pods("{}", file), [8, 1]);
    assert_eq!(pods("columns: {pods: nodes}", file), [2, 3]);
    assert_eq!(pods("columns: {pods: {value: 4}}", file), [4, 4]);
    for count in ["0", "1.5", "100001", "-2"] {
        assert_refused(
            "{}",
            &file.replace(",8,", &format!(",{count},")),
            &["line 2", "pods from 1 to 100000"],
        );
    }
    assert_one_warning(&read("{}", file.replace("pods", "pod_status")), &["\"nodes\" is ignored"]);
}
