use crate::import::*;

/// The trace that is imported from a file, without its header.
fn rows(text: &str, units: &[&str]) -> Result<String, String> {
    let found = outcome(&[("jobs", text)], |request| {
        request.units = units.iter().map(|unit| (*unit).into()).collect()
    })?;
    assert_eq!(found.report.total.jobs.completed as usize, found.imported.jobs);
    Ok(found.file("jobs.csv").lines().skip(1).collect::<Vec<_>>().join(" "))
}

#[test]
fn columns_and_units_are_guessed_from_names_and_cells() {
    let expected = "2026-03-13T09:00:00Z,600,2,4Gi,0";
    for text in [
        "id,CreatedAt,StartedAt,FinishedAt,cpu_milli,MemoryMiB\na,2026-03-13T09:00:00Z,2026-03-13T09:05:00Z,2026-03-13T09:15:00Z,2000,4096",
        "Export\n\nSubmit;Elapsed;ReqCPUS;AllocCPUS;ReqMem;MaxRSS\n13/03/2026 09:00;00:10:00;2;4;4G;17\n13/03/2026 09:00;Unknown;2;4;4G;0",
        "queued_at,runtime_minutes,cores,cpu_usage,mem_gib\n1773392400000,10,2,0.3,4",
        "# export\n\n{\"submitted\": 1773392400, \"duration_ms\": 6e5, \"requests\": {\"cpu\": \"2\", \"memory\": 4294967296}, \"env\": [1]}\n",
        r#"{"total": 1, "jobs": [{"submit": "2026-03-13 10:00+01:00", "duration": "10m", "cpu": "2000m", "memory": "4Gi", "gpus": null}]}"#,
    ] {
        assert_eq!(rows(text, &[]).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn what_is_ambiguous_gets_a_question_which_a_flag_answers() {
    for (text, question, answer, expected) in [
        (
            "submit,duration,cpu,memory\n0,60,1,4096",
            "are they in GiB, MiB",
            "memory=MiB",
            "0,60,1,4Gi,0",
        ),
        (
            "submit,duration,cpu\n0,60,500",
            "are they in cores or millicores",
            "cpu=millicores",
            "0,60,500m,0,0",
        ),
        ("submit,runtime,cpu\n0,90000,1", "are they in s, ms", "duration=ms", "0,90,1,0,0"),
        ("submit,duration,cpu\n90000000,60,1", "are they in s, ms", "submit=ms", "90000,60,1,0,0"),
        (
            "submit,duration,cpu\n02/03/2026,60,1",
            "the day or the month",
            "submit=%d/%m/%Y",
            "2026-03-02T00:00:00Z,60,1,0,0",
        ),
    ] {
        let error = rows(text, &[]).unwrap_err();
        assert!(error.contains(question) && error.contains("? Answer with --unit"), "{error}");
        assert_eq!(rows(text, &[answer]).as_deref(), Ok(expected));
    }
    assert!(
        rows("created,submitted,duration,cpu\n0,0,60,1", &[])
            .unwrap_err()
            .contains(r#""created" or "submitted"?"#)
    );
}

#[test]
fn a_spreadsheets_serial_dates_and_its_totals_are_not_taken_for_jobs() {
    assert!(
        rows("submit,start,end,cpu\n46094.375,46094.376,46094.5,1", &[])
            .unwrap_err()
            .contains("must be saved as text")
    );
    assert!(
        rows("job,submit,start,end,cpu\na,0,1,9,1\nTotal,,,,1", &[])
            .unwrap_err()
            .contains("line 3")
    );
}

#[test]
fn demand_is_the_submission_and_the_start_gives_the_real_waits() {
    assert!(
        rows("start,end,cpu\n0,60,1", &[])
            .unwrap_err()
            .contains("which column has the time of submission")
    );
    let found = outcome(
        &[("j.csv", "submit,start,end,cpu,token\n0,100,160,1,hunter2\n10,310,,1,x\n20,,400,1,x")],
        |_| (),
    )
    .unwrap();
    assert_eq!(found.file("jobs.csv"), "submit,duration,cpu,memory,gpu\n0,60,1,0,0\n10,90,1,0,0\n");
    assert_eq!(
        (
            found.observed("wait_seconds.mean"),
            found.imported.remarks.not_modelled["rows of jobs that never ran"]
        ),
        (200.0, 1)
    );
    assert!(!found.all_text().contains("hunter2"));
}

#[test]
fn a_fault_in_json_lines_names_its_own_line() {
    let error = rows("{\"submit\": 0, \"duration\": 5, \"cpu\": 1}\n\n{\"submit\": 0, \"duration\": 5, \"cpu\": \"1 or 2\"}", &[]).unwrap_err();
    assert!(error.contains("line 3: column \"cpu\""), "{error}");
}

#[test]
fn a_column_may_name_the_group_and_a_window_keeps_what_is_left_of_running_jobs() {
    let text = "submit,duration,cpu,queue\n0,10,1,a\n0,100,1,a\n70,10,40,b\n90,10,1,b";
    let found = outcome(&[("j.csv", text)], |request| {
        request.columns = vec!["group=queue".into()];
        request.from = Some("1m".into());
        request.to = Some("80s".into());
    });
    let found = found.unwrap();
    assert_eq!(found.imported.groups, ["a", "b"]);
    assert!(
        found.file("jobs-1.csv").ends_with("gpu\n0,40,1,0,0\n")
            && found.file("jobs-2.csv").ends_with("gpu\n10,10,40,0,0\n")
    );
}

#[test]
fn a_window_keeps_the_real_waits_of_its_jobs() {
    let text = "submit,start,end,cpu\n0,10,50,1\n20,30,200,1\n100,140,200,1";
    let found = outcome(&[("j.csv", text)], |request| request.from = Some("1m".into())).unwrap();
    // The second job was running at 1m, and has the time from then to its recorded end.
    assert!(found.file("jobs.csv").ends_with("gpu\n0,140,1,0,0\n40,60,1,0,0\n"));
    assert_eq!(found.observed("wait_seconds.max"), 40.0);
}
