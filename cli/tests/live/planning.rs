//! What planning needs of other programs: the Job controller, and a browser.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ebbtide_testkit::{ControlPlane, Process, eventually, sealed};

use crate::stage::PODS;

async fn ebbtide(folder: &Path, arguments: &[&str]) -> String {
    Process::run(sealed(env!("CARGO_BIN_EXE_ebbtide")).current_dir(folder).args(arguments))
        .await
        .succeeded()
}

#[tokio::test]
async fn the_pods_of_the_indexed_job_cover_the_whole_search() {
    let plane = ControlPlane::start().await;
    let folder = plane.path("");
    ebbtide(&folder, &["example"]).await;
    plane
        .kubectl(&["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/plan-job.yaml")])
        .await
        .succeeded();
    eventually("it has its pods", async || plane.admin.list(PODS).await.len() == 8).await;
    let short = "--set=duration=12h";
    let mut logs = String::new();
    // The test plays the kubelets.
    for pod in plane.admin.list(PODS).await {
        let container = &pod["spec"]["containers"][0];
        let index = &pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"];
        assert_eq!(container["env"][0]["name"], "JOB_COMPLETION_INDEX");
        let words = container["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        let words = Vec::from_iter(words.map(|word| {
            word.replace("$(JOB_COMPLETION_INDEX)", index.as_str().unwrap())
                .replace("/scenario/", "")
        }));
        logs += &ebbtide(&folder, &Vec::from_iter(words.iter().map(String::as_str).chain([short])))
            .await;
    }
    std::fs::write(folder.join("logs"), logs).unwrap();
    let merged = ebbtide(&folder, &["plan", "scenario.yaml", short, "--merge", "logs"]).await;
    assert_eq!(merged, ebbtide(&folder, &["plan", "scenario.yaml", short]).await);
}

#[tokio::test]
async fn a_browser_draws_every_chart_and_shows_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let name = "<img src=x>";
    ebbtide(folder.path(), &["example"]).await;
    let variants = format!("--set=variants={{'{name}': {{machines.ci-nodes.boot_time: 1m}}}}");
    std::fs::rename(folder.path().join("scenario.yaml"), folder.path().join(name)).unwrap();
    ebbtide(
        folder.path(),
        &["compare", name, &variants, "--set=duration=12h", "--seeds=2", "--html=page.html"],
    )
    .await;
    let mut chromium = sealed("chromium");
    chromium.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", folder.path());
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args([
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--dump-dom",
    ]);
    chromium.args((folder.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    let page = Process::run(chromium.arg(folder.path().join("page.html"))).await.succeeded();
    let (_, shown) = page.rsplit_once("</script>").unwrap();
    // The charts are the Pareto front, CPU, memory, nodes, the queue and the waits.
    assert_eq!(shown.matches("<canvas").count(), 6, "{shown}");
    assert!(
        shown.contains("&lt;img src=x&gt;</p>")
            && shown.contains("&lt;img src=x&gt;, seed 1</option>")
            && !shown.contains("<img")
    );
}
