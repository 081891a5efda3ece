use super::*;

const JOBS: &str = include_str!("../../../data/exports/sacct.txt");
const MI: i64 = 1 << 20;

/// One job of an hour, with these further fields.
fn job(fields: &str, cells: &str) -> String {
    format!(
        "JobID|Submit|Start|End|{fields}\n7|2026-03-02T09:00:00|2026-03-02T09:00:00|2026-03-02T10:00:00|{cells}\n"
    )
}

#[test]
fn each_run_of_a_job_counts_once_from_when_it_was_eligible() {
    for text in [
        JOBS,
        &JOBS.replace('\n', "|\n"),
        &JOBS.replace('\n', "\r\n"),
        &JOBS.replace('\n', "\r"),
        &JOBS.replace("Req", "Req "),
        &JOBS.repeat(2),
    ] {
        let found = read(&[text], &[]).unwrap();
        // CPU-hours: 4, 64, an array's 1 and 6, two components' 1 and 4, and two runs' 1 and 2.
        assert_eq!(found.summary(), (8, 83.0, 60.0, 120.0), "{text}");
    }
    let found = read(&[JOBS], &[]).unwrap();
    assert_eq!(found.report.total.jobs.completed, 8);
    assert!(found.sizes().contains(&(2, 16_000, 128 * GI, 4)));
    assert!(found.sizes().contains(&(1, 8000, 16 * GI, 1)));
    assert_eq!(found.left_out("steps"), 2);
    assert_eq!(found.left_out("jobs that had not started"), 5);
    assert_eq!(found.left_out("rows of jobs that never ran"), 2);
    assert_eq!(
        read(&[JOBS], &["--column", "submit=Submit"]).unwrap().observed("wait_seconds.max"),
        3780.0
    );
}

#[test]
fn sizes_are_read_from_whichever_fields_were_exported() {
    for (fields, cells, expected) in [
        ("NNodes|ReqCPUS|ReqMem", "2|8|16G", (2, 4000, 8 * GI, 0)),
        ("NNodes|ReqCPUS|ReqMem", "2|8|16Gn", (2, 4000, 16 * GI, 0)),
        ("NNodes|ReqCPUS|ReqMem", "2|8|500Mc", (2, 4000, 2000 * MI, 0)),
        ("ReqCPUS|ReqMem|AllocTRES", "1|0?|cpu=2,mem=3G,node=1", (1, 1000, 3 * GI, 0)),
        ("AllocTRES", "cpu=6,mem=1536,node=3,gres/gpu:a=2,gres/gpu:b=1", (3, 2000, 512 * MI, 1)),
        ("NNodes|ReqTRES", "4|cpu=64,node=1", (4, 16_000, 0, 0)),
        ("NCPUS|NodeList|ReqGRES", "20|gpu[01-03,07],big1|gpu:v100:2", (5, 4000, 0, 2)),
        ("AllocCPUS|AllocNodes|AllocGRES|TotalCPU", "8|2|gpu:4|07:59:00", (2, 4000, 0, 2)),
        ("AllocCPUS|NNodes", "2K|1K", (1024, 2000, 0, 0)),
        ("ReqCPUS|Constraints|NNodes|gpus", "4|skylake|rome|2|2", (2, 2000, 0, 1)),
    ] {
        assert_eq!(read(&[&job(fields, cells)], &[]).unwrap().sizes(), [expected], "{cells}");
    }
}

#[test]
fn a_request_beats_an_allocation_unless_a_flag_says_otherwise() {
    let text = job("ReqTRES|AllocTRES", "cpu=1,node=1|cpu=64,node=1");
    let found = read(&[&text], &[]).unwrap();
    assert_eq!((found.cpu_hours(), found.left_out("jobs that held more CPUs")), (1.0, 1));
    assert_eq!(read(&[&text], &["--column", "cpu=AllocTRES"]).unwrap().cpu_hours(), 64.0);
}

#[test]
fn elapsed_gives_the_length_when_the_clocks_go_back_and_the_start_when_there_is_none() {
    let text = "JobIDRaw|Submit|Start|End|Elapsed|NCPUS\n1|2026-10-25T02:40:00|2026-10-25T02:45:00|2026-10-25T02:15:00|30:00|2";
    assert_eq!(read(&[text], &[]).unwrap().summary(), (1, 1.0, 300.0, 300.0));
    let text = "JobID|Submit|End|ElapsedRaw|NCPUS\n1|1772442000|1772445660|3600|2";
    assert_eq!(read(&[text], &[]).unwrap().summary(), (1, 2.0, 60.0, 60.0));
}

#[test]
fn partitions_are_labels() {
    let flags = [
        "--where",
        "State!=TIMEOUT,CANCELLED*",
        "--label",
        "gpu={group: accel}",
        "--label",
        "cpu={group: batch}",
    ];
    let found = read(&[JOBS], &flags).unwrap();
    assert_eq!(found.imported.groups, ["accel", "batch"]);
    assert_eq!(found.cpu_hours(), 19.0);
}

#[test]
fn what_cannot_be_read_says_how_to_export_it() {
    let padded = "JobID    JobName  AllocCPUS      State ExitCode\n-------- -------- --------- ---------- --------\n1 a 1 COMPLETED 0:0";
    assert_refused(&[padded], &[], &["with -P"]);
    assert_refused(
        &["JobID|JobName|AllocCPUS|State|ExitCode\n1|a|1|COMPLETED|0:0"],
        &[],
        &["sacct -aXDP"],
    );
    assert_refused(&[&job("ReqTRES", "cpu=lots")], &[], &["line 2: column \"ReqTRES\""]);
    assert_refused(&[&job("ReqCPUS|NNodes", "1|999999")], &[], &["line 2: column \"NNodes\""]);
    assert_refused(&[&job("ReqCPUS", "512")], &[], &["--cpus-per-node N"]);
    assert_refused(&[&job("ReqCPUS", "1|2")], &[], &["line 2: has 6 cells"]);
}

#[test]
fn a_request_is_divided_by_its_own_count_of_nodes() {
    let requested = "cpu=32,gres/gpu=4,mem=128G,node=1";
    for (allocated, expected) in [
        ("cpu=128,gres/gpu=16,mem=512G,node=4", (4, 32_000, 128 * GI, 4)),
        // `--ntasks` is for the whole job, and so are `--gpus` and the memory of its tasks.
        ("cpu=32,gres/gpu=16,mem=512G,node=4", (4, 8000, 128 * GI, 4)),
        ("cpu=32,gres/gpu=4,mem=128G,node=4", (4, 8000, 32 * GI, 1)),
        // Whole nodes hold more than was asked for.
        ("cpu=256,gres/gpu=32,mem=2T,node=4", (4, 32_000, 128 * GI, 4)),
        ("", (4, 8000, 128 * GI, 4)),
    ] {
        let text = job("NNodes|ReqTRES|AllocTRES", &format!("4|{requested}|{allocated}"));
        let found = read(&[&text], &[]).unwrap();
        assert_eq!(found.sizes(), [expected], "{allocated}");
        assert_eq!(found.left_out("jobs on other than"), u64::from(allocated.is_empty()));
    }
    for (memory, each) in [("16G", 8 * GI), ("16Gn", 16 * GI), ("1Gc", 2 * GI)] {
        let text = job("NNodes|ReqNodes|ReqCPUS|ReqMem", &format!("4|2|8|{memory}"));
        assert_eq!(read(&[&text], &[]).unwrap().sizes(), [(4, 2000, each, 0)], "{memory}");
    }
}

#[test]
fn json_and_tables_without_times_or_a_header_name_the_command() {
    let of_sacct = r#"{"job_id": 1, "time": {"submission": 1772442000, "start": 1772442060, "end": 1772445660},
        "required": {"CPUs": 64}, "allocation_nodes": 8}"#;
    let of_squeue = r#"{"job_id": 1, "submit_time": 1772442000, "start_time": 1772442060,
        "end_time": 1772445660, "cpus": 8, "tres_req_str": "cpu=8,node=2,gres/gpu=2"}"#;
    let default_fields = "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode
1|a|cpu|x|4|COMPLETED|0:0
1.batch|batch||x|4|COMPLETED|0:0";
    for text in [
        of_sacct,
        &format!(r#"{{"meta": {{}}, "jobs": [{of_sacct}]}}"#),
        &format!(r#"{{"jobs": [{of_squeue}]}}"#),
        default_fields,
        &default_fields.replace('|', ","),
        &default_fields.replace('\n', "|\n"),
        "JobID|Partition|AllocCPUS|Elapsed|State\n1|gpu|4|01:00:00|COMPLETED",
        JOBS.split_once('\n').unwrap().1,
    ] {
        assert_refused(&[text], &[], &["export them with `sacct -aXDP"]);
    }
}
