//! What `scripts/release` writes, used as a user would use it, far from the checkout.

use std::env;
use std::fs::{create_dir, read_dir, read_to_string};
use std::path::{Path, PathBuf};

use ebbtide_testkit::{Process, sealed};

use crate::stage::BINARY;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn helm_folder() -> PathBuf {
    let tools = env::var_os("EBBTIDE_TEST_TOOLS").expect("run this through scripts/live-tests");
    Path::new(&tools).join("kubernetes/bin")
}

/// The script needs cargo and its cache of crates, but not the network.
async fn release_into(folder: &Path) {
    let mut script = sealed(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/release"));
    let toolchain = ["CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];
    script.envs(env::vars_os().filter(|(key, _)| toolchain.iter().any(|own| key == own)));
    script.env("CARGO_NET_OFFLINE", "true");
    script.env("PATH", format!("{}:{}", env::var("PATH").unwrap(), helm_folder().display()));
    Process::run(script.args(["--binary", BINARY]).arg(folder)).await.succeeded();
}

async fn shell(folder: &Path, path: &Path, line: &str) -> String {
    let mut shell = sealed("/bin/sh");
    shell.env_clear().env("PATH", path).current_dir(folder);
    Process::run(shell.args(["-c", line])).await.succeeded()
}

#[tokio::test]
async fn the_release_runs_the_example_of_its_readme_and_its_chart_renders() {
    let folder = tempfile::tempdir().unwrap();
    let dist = folder.path().join("dist");
    release_into(&dist).await;
    let unpack = "sha256sum --check SHA256SUMS && mkdir ../opt && tar -xzf *.tar.gz -C ../opt";
    shell(&dist, Path::new("/usr/bin:/bin"), unpack).await;
    let installed = read_dir(folder.path().join("opt")).unwrap().next().unwrap().unwrap().path();
    let read = |file: &str| read_to_string(installed.join(file)).unwrap();

    let work = folder.path().join("work");
    create_dir(&work).unwrap();
    let readme = read("README.md");
    let first_block = readme.split("```").nth(1).unwrap();
    for line in first_block.lines().filter(|line| line.starts_with("ebbtide ")) {
        shell(&work, &installed, line).await;
    }
    assert!(read_to_string(work.join("report.html")).unwrap().contains("uPlot"));

    for file in ["ebbtide.bash", "_ebbtide", "ebbtide.fish"] {
        assert!(read(&format!("completions/{file}")).contains("simulate"), "{file}");
    }
    assert!(read("LICENSE").contains("Apache License"));
    let licences = read("THIRD-PARTY-LICENSES");
    // These are a crate's licence, that of the C code in a crate, and that of the vendored uPlot.
    for holder in ["Tokio Contributors", "Meta Platforms", "Leon Sorokin"] {
        assert!(licences.contains(holder), "{holder}");
    }
    assert!(!licences.contains("\nproptest v"), "only tests use it");

    let render = format!(
        "helm template ebbtide-{VERSION}.tgz --include-crds --kube-version 1.34.3 --set config.rollouts.enabled=true"
    );
    let manifests = shell(&dist, &helm_folder(), &render).await;
    assert!(manifests.contains(&format!("ebbtide:{VERSION}")), "{manifests}");
    assert!(manifests.contains("kind: CustomResourceDefinition"));
}
