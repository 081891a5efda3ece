use crate::traces::*;

const CLEAN: &str = "submit,duration,cpu,memory\n0,3600,0.5,1.5Gi\n1234.5,60,2,1Gi\n";
const JOBS: [[i64; 5]; 2] = [[0, 3_600_000, 500, 3 * GI / 2, 0], [1_234_500, 60_000, 2000, GI, 0]];

#[test]
fn every_way_of_saving_gives_the_clean_files_jobs() {
    let semicolons = CLEAN.replace(',', ";");
    let quoted = CLEAN.replace(',', "\",\"").replace('\n', "\"\r\n\"");
    for file in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace('\n', ",\n\n , ,\n"),
        CLEAN.replace("Gi\n", "Gi,\n"),
        CLEAN.replace(HEADER, " Submit ,DURATION,\u{a0}CPU, \"Memory\"\n"),
        CLEAN.replace("1234", &format!("\u{feff}{HEADER}1234")),
        CLEAN.replace("3600", "\"3,600\""),
        format!("# {CLEAN}"),
        format!("\"Jobs; March, by cpu\n\nExported 2026-03-02,,,\n{CLEAN}"),
        format!("sep=:\n{}", CLEAN.replace(',', ":")),
        format!(
            "#TYPE System.Management.Automation.PSCustomObject\r\n\"{}",
            quoted.trim_end_matches('"')
        ),
        semicolons.replace('.', ",").replace("3600", "3.600").replace("1234", "1\u{202f}234"),
        semicolons.replace('.', ",").replace("1,5Gi", "1.5Gi"),
        semicolons,
    ] {
        let utf16 = Vec::from_iter(file.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [file.as_bytes(), &[&[0xff, 0xfe], &utf16[..]].concat()] {
            let trace = read("", bytes);
            assert_eq!((numbers(&trace), trace.warnings), (JOBS.to_vec(), vec![]), "{file}");
        }
    }
    assert_eq!(numbers(&read("delimiter: '~'", CLEAN.replace(',', "~"))), JOBS);
}

#[test]
fn an_ambiguous_number_needs_evidence_or_the_decimal_key() {
    for (cell, with_point, with_comma) in [("1,234", 1_234_000, 1234), ("1.234", 1234, 1_234_000)] {
        let file = format!("submit;duration;cpu;memory\n0;{cell};1;1Gi\n");
        assert_refused("", &file, &["line 2", cell, "`decimal: \",\"`"]);
        let duration = |workload, more| read(workload, format!("{file}{more}")).jobs[0].duration_ms;
        assert_eq!(duration("decimal: '.'", ""), with_point);
        assert_eq!(duration("decimal: ','", ""), with_comma);
        assert_eq!(duration("", "1;1;0.125;1Gi"), with_point);
        assert_eq!(duration("", "1;1;0,5;1Gi"), with_comma);
    }
    assert_eq!(read("", format!("{HEADER}0,1.234,1,1Gi")).jobs[0].duration_ms, 1234);
    assert_refused("", &format!("{HEADER}0,\"1,234\",1,1Gi"), &["ambiguous"]);
    let mixed = "submit;duration;cpu;memory\n0;1;0,5;1Gi\n0;1;0.5;1Gi\n";
    assert_refused("", mixed, &["line 3", "\"0.5\"", "\"0,5\" on line 2"]);
}

#[test]
fn lines_count_titles_blanks_and_breaks_inside_cells() {
    let file =
        "Title\n\nsubmit,duration,cpu,memory,note\n\n0,1,1,1Gi,\"a\n\"\"b\"\"\"\n\n\n1,1,1,1Gi,\n";
    for line_end in ["\n", "\r\n", "\r", "\r\r\n"] {
        let trace = read("", file.replace('\n', line_end));
        assert_eq!(Vec::from_iter(trace.jobs.iter().map(|job| job.line)), [5, 9], "{line_end:?}");
    }
}

#[test]
fn rows_that_lose_or_shift_a_cell_are_refused() {
    for (rows, message) in [
        ("0,1,1\n", "line 2: has 3 cells"),
        ("0,1,0,5,1Gi,7\n", "line 2: has 6 cells"),
        ("0,1,1,1Gi,\n0,1,0,5,1Gi,\n", "line 3: has 6 cells"),
        ("0,1,1,7\n0,1,1,1Gi,7\n", "line 2: has 4 cells"),
        ("0,1,1,1Gi,\"open\n1,1,1,1Gi,b\n", "line 2: has a quote that is not closed"),
        ("0,1,1,1Gi,\"open\n1,1,1,1Gi,\"b\"\n", "line 2: has a quote that is not closed"),
    ] {
        assert_refused("", &format!("submit,duration,cpu,memory,extra\n{rows}"), &[message]);
    }
}

#[test]
fn a_row_may_leave_off_text_that_is_not_needed() {
    let trace = read("", "submit,duration,cpu,memory,note\n0,1,1,1Gi,first\n1,1,1,1Gi\n");
    assert_eq!(trace.jobs.len(), 2);
    assert_one_warning(&trace, &["1 row (line 3)", "fewer cells"]);
}

#[test]
fn a_job_above_the_header_is_not_dropped_silently() {
    assert_one_warning(&read("", format!("0,1,1,1Gi\n{CLEAN}")), &["line 1 looks like a job"]);
}

#[test]
fn a_header_alone_is_no_jobs_but_nothing_at_all_is_an_error() {
    let trace = read("", HEADER);
    assert_eq!(trace.jobs, []);
    assert_one_warning(&trace, &["no rows"]);
    assert_refused("", "\u{feff}\r\n", &["jobs.csv: is empty"]);
}

#[test]
fn a_wrong_header_is_shown_with_the_fix() {
    let file = "Jobs\nsubmit;duration;cpu;memory_mib\n";
    assert_refused("", file, &["line 2", "\"memory\" (is it \"memory_mib\"?)", "`columns.memory`"]);
    assert_refused("", "submit duration cpu memory\n", &["set `delimiter`"]);
    assert_refused("", "submit,duration,cpu,memory,cpu\n", &["columns 3 and 5"]);
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let file = "sep=;\nsubmit;duration;cpu;memory\n2026-03-02 09:00;1-01:30:00;0,5;1.5Gi\n";
    for at in 0..file.len() {
        let (before, after) = file.split_at(at);
        for noise in ["\"", "é", "\u{feff}", "\r", ";", ",", "e", "99999999999999999999"] {
            for damaged in [format!("{before}{noise}{after}"), format!("{before}{noise}")] {
                let jobs = try_read("", &damaged).map_or(Vec::new(), |trace| numbers(&trace));
                assert!(jobs.iter().flatten().all(|&number| number >= 0), "{damaged}");
            }
        }
    }
}
