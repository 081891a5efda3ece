//! A wrong config, a damaged journal and slow HTTP clients do no harm.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::metadata::Gce;
use ebbtide_testkit::{Process, eventually, sealed};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::notices::agent_command;
use crate::stage::*;

const A_LONG_TIME: Duration = Duration::from_secs(120);
const FAILING: &str = "ebbtide_journal_failing";
const PAUSED: &str = "ebbtide_removals_paused";

/// Half-sent headers, half-sent bodies, silence, and whole requests whose replies are never read.
async fn slow_clients(address: &str, count: usize) -> Vec<TcpStream> {
    let beginnings = [
        "GET /metrics HTTP/1.1\r\nHost: a\r\nX-Slow: ",
        "GET /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\nab",
        "",
        "GET /metrics HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\n\r\n",
    ];
    let mut clients = Vec::new();
    for beginning in beginnings.iter().cycle().take(count) {
        let mut client = TcpStream::connect(address).await.unwrap();
        // The server may have closed it already.
        let _ = client.write_all(beginning.as_bytes()).await;
        clients.push(client);
    }
    clients
}

#[tokio::test]
async fn a_refused_safety_key_pauses_removals_and_slow_clients_stop_no_launch() {
    let stage = Stage::mocked(3).await;
    let config = CONFIG.replace("min_nodes: 1", "min_nodes: 2").replace("2s", "5m");
    stage.configure(&config);
    let controller = stage.controller("journal").await;

    stage.configure(&config.replace("scan_interval: 1s", "scan_interval: soon"));
    controller.shows("ebbtide_config_invalid", 1).await;
    controller.scans(2).await;
    assert_eq!(controller.metric(PAUSED).await, 0.0);

    stage.configure(&format!("{config}    pause_removals: true\n"));
    controller.says("`node_groups[0].pause_removals` has no effect here").await;
    controller.shows(PAUSED, 1).await;
    controller.answers("status", 200, "removals stay paused").await;
    // Only a valid file ends the pause.
    stage.configure(&config.replace("scan_interval: 1s", "scan_interval: later"));
    controller.says("\"later\"").await;
    taint(&stage, "i-0001", 600).await;
    controller.says("hold i-0001: removals are paused").await;
    controller.scans(3).await;
    assert_eq!(stage.aws.calls(TERMINATE).len(), 0);
    stage.configure(&config);
    stage.settles_at(2).await;
    assert_eq!(controller.metric(PAUSED).await, 0.0);

    // Either kind of client that never finishes its headers would use up the descriptors.
    let limit = [format!("--pid={}", controller.id()), "--nofile=200:".into()];
    Process::run(sealed("prlimit").args(limit)).await.succeeded();
    let clients = slow_clients(&controller.address, 800).await;
    for route in ["healthz", "readyz", "metrics", "status"] {
        assert_eq!(controller.get(route).await.0, 200, "{route}");
    }
    stage.add_pods("work", 4).await;
    stage.runs_pods(4).await;
    assert!(!controller.log().contains("Too many open files"));
    for mut client in clients {
        let mut reply = Vec::new();
        let closed = tokio::time::timeout(A_LONG_TIME, client.read_to_end(&mut reply)).await;
        assert!(closed.is_ok(), "a slow client's connection stays open");
    }
    stage.assert_sound("journal").await;
}

/// Returns the segment's path and its bytes.
fn flip_a_byte(journal: &Path) -> (PathBuf, Vec<u8>) {
    let segment = PathBuf::from("00000000000000000000.segment");
    let mut bytes = std::fs::read(journal.join(&segment)).unwrap();
    bytes[100] ^= 1;
    std::fs::write(journal.join(&segment), &bytes).unwrap();
    (segment, bytes)
}

#[tokio::test]
async fn no_fault_of_the_journal_stops_the_controller_or_the_agent() {
    let values = ["agent.enabled=true", "agent.cloudProvider=gce"];
    let (stage, gce) = tokio::join!(Stage::new(Aws::mock(), 1, &values), Gce::start());
    let journal = stage.plane.path("journal");
    let start = async || {
        let mut command = stage.command("journal");
        Controller::ready(command.arg("--no-leader-elect").arg("--journal").arg(&journal)).await
    };

    // A file is in the folder's place.
    std::fs::write(&journal, "").unwrap();
    let mut first = start().await;
    first.shows(FAILING, 1).await;
    stage.add_pods("work", 2).await;
    stage.runs_pods(2).await;
    let (status, refusal) = first.get("explain?kind=group&name=ci").await;
    assert!(status == 503 && refusal.starts_with("the journal: "), "{status} {refusal}");
    std::fs::remove_file(&journal).unwrap();
    first.shows(FAILING, 0).await;

    std::fs::rename(&journal, stage.plane.path("moved")).unwrap();
    first.shows("ebbtide_journal_losses_total", 1).await;
    first.answers("explain?kind=group&name=ci", 200, "some history is lost").await;
    first.shows(FAILING, 0).await;

    let mut second = start().await;
    second.says("another process is writing").await;
    second.shows(FAILING, 1).await;
    assert_eq!([second.stop().await, first.stop().await], [Some(0); 2]);

    let (segment, damaged) = flip_a_byte(&journal);
    let third = start().await;
    third.answers("status", 200, "a damaged journal was set aside").await;
    assert_eq!(third.metric(FAILING).await, 1.0);
    assert_eq!(std::fs::read(journal.join("damaged-1").join(segment)).unwrap(), damaged);
    stage.add_pods("more", 1).await;
    stage.runs_pods(3).await;
    std::fs::remove_dir_all(journal.join("damaged-1")).unwrap();
    third.shows(FAILING, 0).await;
    stage.assert_sound("journal").await;
    drop(third);

    // The agent's journal is damaged while a notice is pending.
    let mut command = agent_command(&stage, &gce.url).await;
    let mut agent = Controller::ready(&mut command).await;
    agent.answers("explain?kind=node&name=i-0001", 200, "").await;
    assert_eq!(agent.stop().await, Some(0));
    flip_a_byte(&stage.plane.path("agent"));
    gce.preempt();
    let agent = Controller::ready(&mut command).await;
    agent.shows("ebbtide_journals_set_aside", 1).await;
    let is_tainted =
        async || taint_keys(&stage, "i-0001").await.iter().any(|key| key.contains("impending"));
    eventually("the notice is served", is_tainted).await;
}

#[tokio::test]
async fn a_controller_resumes_from_a_version_1_journal() {
    let stage = Stage::mocked(1).await;
    let journal = stage.plane.path("journal");
    std::fs::create_dir(&journal).unwrap();
    let golden = "../adapters/journal/tests/golden/v1-fb0c5e0/scenario.journal";
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join(golden).read_dir().unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), journal.join(file.file_name())).unwrap();
    }
    let controller = stage.controller("journal").await;
    stage.add_pods("work", 2).await;
    stage.runs_pods(2).await;
    assert_eq!(controller.metric(FAILING).await, 0.0);
    assert_eq!(stage.assert_sound("journal").await["recorded_by"].as_array().unwrap().len(), 2);
    // Only an engine that had resumed would hear that the old journal's nodes are gone.
    let history = stage.ebbtide("replay journal --jsonl").await.succeeded();
    assert!(history.contains(r#"{"Gone":{"Node":"m-3"}}"#));
}
