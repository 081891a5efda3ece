use crate::traces::*;

/// A workload and a one-job file in which the column `key` has `settings` and holds `cell`.
fn one_cell(key: &str, settings: &str, cell: &str) -> (String, String) {
    let row = [("submit", "0"), ("duration", "1"), ("cpu", "1"), ("memory", "1Gi"), ("gpu", "0")]
        .map(|(column, usual)| format!("\"{}\"", if column == key { cell } else { usual }));
    let file = format!("submit,duration,cpu,memory,gpu\n{}\n", row.join(","));
    (format!("columns: {{{key}: {{{settings}}}}}"), file)
}

fn read_cell(key: &str, settings: &str, cell: &str) -> Trace {
    let (workload, file) = one_cell(key, settings, cell);
    read(&workload, file)
}

#[test]
fn offsets_take_their_unit() {
    for (settings, cell, millis) in [
        ("", "1435629.0", 1_435_629_000),
        ("", "0.30000000000000004", 300),
        ("", "999999999", 999_999_999_000),
        ("", "1h30m", 5_400_000),
        ("unit: s", "01:30:00", 5_400_000),
        ("unit: milliseconds", "2000000000", 2_000_000_000),
        ("unit: us", "1500", 2),
        ("unit: ns", "3e9", 3000),
        ("unit: min", "1.5", 90_000),
        ("unit: Hours", "2", 7_200_000),
    ] {
        let trace = read_cell("submit", settings, cell);
        assert_eq!((trace.jobs[0].submit_ms, trace.dated), (millis, false), "{cell}");
    }
}

#[test]
fn every_spelling_of_a_date_gives_the_same_instant() {
    for (settings, cell) in [
        ("", "2026-03-02T09:00:00Z"),
        ("", "2026-03-02 09:00"),
        ("", "2026-03-02T10:00:00.000+01:00"),
        ("", "2026-03-02 04:00:00-05"),
        ("", "2026-03-02 04:00:00 -0500"),
        ("", "2026-03-02 09:00:00 +0000 UTC"),
        ("", "2026/3/2 9:00"),
        ("", "20260302T090000Z"),
        ("", "1772442000"),
        ("unit: iso", "2026-03-02T09:00:00"),
        ("unit: unix", "1772442000.0"),
        ("unit: unix_ms", "1772442000000"),
        ("unit: ms", "1772442000000"),
        ("unit: unix_ns", "1772442000000000000"),
        ("format: '%d.%m.%Y %H:%M'", "02.03.2026 09:00"),
        ("format: '%m/%d/%Y %I:%M %p'", "3/2/2026 9:00 AM"),
        ("format: '%d %b %Y %H:%M %z'", "2 Mar 2026 11:00 +0200"),
    ] {
        let trace = read_cell("submit", settings, cell);
        assert_eq!((trace.jobs[0].submit_ms, trace.dated), (NINE_AM, true), "{cell}");
        assert_eq!(trace.warnings, []);
    }
}

#[test]
fn every_spelling_of_a_duration_gives_its_length() {
    for cell in ["5400", "5,400.0", "1h30m", "1h 30m", "90 min", "01:30:00", "1:30:00", "PT1H30M"] {
        assert_eq!(read_cell("duration", "", cell).jobs[0].duration_ms, 5_400_000, "{cell}");
    }
    for cell in ["26:00:00", "1-02:00:00", "1.02:00:00", "1 days 02:00:00", "1 day, 2:00:00"] {
        assert_eq!(read_cell("duration", "", cell).jobs[0].duration_ms, 93_600_000, "{cell}");
    }
    assert_eq!(read_cell("duration", "unit: ms", "0").jobs[0].duration_ms, 0);
}

#[test]
fn amounts_are_exact_and_a_cells_own_unit_wins() {
    for (settings, cell, millis) in [
        ("", "2.15", 2150),
        ("", "500m", 500),
        ("unit: millicores", "1500", 1500),
        ("unit: millicores", "1500m", 1500),
    ] {
        assert_eq!(read_cell("cpu", settings, cell).jobs[0].cpu_millis, millis, "{cell}");
    }
    for (settings, cell, bytes) in [
        ("unit: quantity", "1.5Gi", 3 * GI / 2),
        ("", "128e6", 128_000_000),
        ("", "2G", 2_000_000_000),
        ("", "4 GiB", 4 * GI),
        ("", "1288490188800m", 1_288_490_189),
        ("unit: MiB", "1024", GI),
        ("unit: GB", "0.5", 500_000_000),
        ("unit: MiB", "2Gi", 2 * GI),
    ] {
        assert_eq!(read_cell("memory", settings, cell).jobs[0].memory_bytes, bytes, "{cell}");
    }
}

#[test]
fn a_bad_cell_is_named_with_its_line_and_the_fix() {
    for (key, cell, fix) in [
        ("submit", "1772442000000", "`unit: unix_ms`"),
        ("submit", "02/03/2026 09:00", "`format: \"%d/%m/%Y %H:%M\"`"),
        ("submit", "09:00:00", "time of day"),
        ("submit", "2026-02-30", "ISO 8601"),
        ("submit", "2026-03-02T09:00[Europe/Berlin]", "ISO 8601"),
        ("submit", "0001-01-01T00:00:00Z", "from 1970"),
        ("submit", "-1", "0 or more"),
        ("submit", "1e300", "too large"),
        ("duration", "-5", "0 or more"),
        ("duration", "-1h", "0 or more"),
        ("duration", "-0:00:05", "0 or more"),
        ("duration", "1,500 s", "such as 90"),
        ("duration", "01:30", "ambiguous"),
        ("duration", "1772442000", "`end`"),
        ("cpu", "4Gi", "500m"),
        ("cpu", "NaN", "`columns.cpu.empty`"),
        ("memory", "512m", "`Mi`"),
        ("memory", "9e99", "0 to 1Pi"),
        ("gpu", "yes", "number of GPUs"),
    ] {
        let (workload, file) = one_cell(key, "", cell);
        let place = format!("jobs.csv: line 2: column {key:?} is {cell:?}; ");
        assert_refused(&workload, &file, &[&place, fix]);
    }
}

#[test]
fn dates_and_offsets_do_not_mix() {
    let file = format!("{HEADER}5,1,1,1Gi\n2026-03-02,1,1,1Gi\n");
    assert_refused("", &file, &["line 3", "a date", "line 2", "\"5\""]);
    let file = "submit,end,cpu,memory\n5,2026-03-02,1,1Gi\n";
    assert_refused("columns: {end: end}", file, &["line 2", "all dates or all offsets"]);
}

#[test]
fn gpu_fractions_round_up_with_one_warning() {
    let file = "submit,duration,cpu,memory,gpu\n0,1,1,1Gi,2.0\n0,1,1,1Gi,0.25\n0,1,1,1Gi,1.5\n";
    let trace = read("", file);
    assert_eq!(Vec::from_iter(trace.jobs.iter().map(|job| job.gpus)), [2, 1, 2]);
    assert_one_warning(&trace, &["2 rows (the first on line 3)", "whole GPU"]);
}

#[test]
fn likely_wrong_units_get_a_warning() {
    assert_one_warning(
        &read_cell("memory", "", "16384"),
        &["16384 bytes", "`columns.memory.unit`"],
    );
    assert_one_warning(&read_cell("cpu", "", "4000"), &["4000 cores", "`millicores`"]);
    assert_one_warning(&read_cell("submit", "", "1.77E+09"), &["line 2", "dropped digits"]);
    assert_eq!(read_cell("memory", "unit: bytes", "16384").warnings, []);
    assert_eq!(read_cell("memory", "", "0").warnings, []);
}
