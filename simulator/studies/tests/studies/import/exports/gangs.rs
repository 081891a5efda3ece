use super::*;

/// A job of one pod, and then one of several.
fn file(header: &str, single: &str, gang: &str) -> String {
    format!("submit,duration,{header}\n0,60,{single}\n1,60,{gang}")
}

#[test]
fn totals_are_divided_among_a_jobs_pods() {
    for (header, single, gang, expected) in [
        (
            "node_num,gpu_num,cpu_num,mem_gib",
            "1,8,64,512",
            "8,64,512,4096",
            (8, 64_000, 512 * GI, 8),
        ),
        ("num_nodes,cpus,memory", "1,4,1Gi", "4,64,8Gi", (4, 16_000, 2 * GI, 0)),
        ("nodes,total_cpus,mem_gib_per_node", "1,8,2", "3,8,2", (3, 2667, 2 * GI, 0)),
        ("nodes,cpus_per_node,gpus_per_node", "1,4,1", "2,64,8", (2, 64_000, 0, 8)),
        ("workers,cpus,gpus", "1,8,1", "4,8,1", (4, 8000, 0, 1)),
        ("pods,cpu", "1,4", "4,64", (4, 64_000, 0, 0)),
        ("nodes,cpu", "n01,4", "\"n02,n03\",8", (1, 8000, 0, 0)),
        ("node,node_id,max_nodes,cpu", "1,1,1,4", "2,2,2,8", (1, 8000, 0, 0)),
    ] {
        let found = read(&[&file(header, single, gang)], &["--unit", "cpu=cores"]).unwrap();
        assert_eq!(found.sizes()[1], expected, "{header}");
    }
}

#[test]
fn sizes_that_may_be_totals_or_not_are_a_question() {
    for header in ["nodes,cpu", "workers,cpu"] {
        let text = file(header, "1,8", "4,8");
        assert_refused(&[&text], &[], &["--sizes total or --sizes per-pod"]);
        let gang = |flags: &[&str]| read(&[&text], flags).unwrap().sizes()[1];
        assert_eq!(gang(&["--sizes", "total"]), (4, 2000, 0, 0));
        assert_eq!(gang(&["--sizes", "per-pod"]), (4, 8000, 0, 0));
        assert_eq!(gang(&["--column", "pods={value: 1}"]), (1, 8000, 0, 0));
    }
}

#[test]
fn a_size_from_a_flag_is_each_pods() {
    let text = file("nodes,cpu", "1,8", "4,32");
    assert_eq!(
        read(&[&text], &["--column", "memory={value: 4Gi}"]).unwrap().sizes()[1],
        (4, 8000, 4 * GI, 0)
    );
    assert_eq!(read(&[&text], &["--label", "*={cpu: 3}"]).unwrap().sizes()[1], (4, 3000, 0, 0));
}

#[test]
fn jobs_with_no_count_of_nodes_can_be_split() {
    let text = file("cpu,memory", "4,4Gi", "96,12Gi");
    let found = read(&[&text], &["--cpus-per-node", "32"]).unwrap();
    assert_eq!(found.sizes(), [(1, 4000, 4 * GI, 0), (3, 32_000, 4 * GI, 0)]);
}
