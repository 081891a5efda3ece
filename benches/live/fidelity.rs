//! The same Jobs and config, live and simulated.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbtide_remote::lock;
use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::metadata::Imds;
use ebbtide_testkit::{
    ControlPlane, Controller, Kubelets, Machine, Method, PODS, Process, job, pause, sealed,
};
use futures_util::future::join_all;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::binary;

/// In seconds. A real day is pressed into minutes, so the control plane's own delays weigh more than they would.
const LENGTH: f64 = 480.0;
const BOOT_TIME: f64 = 15.0;
const NOTICE: f64 = 20.0;
/// From, until, and Jobs a second.
const WAVES: [(f64, f64, f64); 5] = [
    (0.0, 60.0, 0.9),
    (60.0, 150.0, 0.2),
    (150.0, 210.0, 1.4),
    (210.0, 300.0, 0.3),
    (300.0, 360.0, 0.9),
];
const RECLAIMS: [f64; 5] = [50.0, 110.0, 190.0, 250.0, 340.0];
const JOB_SEEDS: [u64; 3] = [3, 4, 5];
const SIMULATED_SEEDS: u32 = 20;
/// The harness looks for a scan every 100 ms, and the Job controller takes a moment to make a pod.
const START_LAG: f64 = 0.1;

const THRESHOLDS: &str = "taint_lower_capacity_threshold_percent: 30, taint_upper_capacity_threshold_percent: 60,
    scale_up_threshold_percent: 80, slow_node_removal_rate: 1, fast_node_removal_rate: 3, soft_delete_grace_period: 10s,
    hard_delete_grace_period: 1h, scale_up_cool_down_period: 20s, scale_on_starve: true";
const PACKING: &str =
    "policy: packing, remove_empty_after: 20s, template: {allocatable: {cpu: 4, memory: 16Gi}}";

struct Job {
    submit: f64,
    duration: u32,
    cpu: &'static str,
}

/// Node-hours, the mean wait and the p95 wait.
type Figures = [f64; 3];

/// By machine, when it was first and last seen running.
#[derive(Clone, Default)]
struct Lives(Arc<Mutex<BTreeMap<String, (Instant, Instant)>>>);

impl Lives {
    /// Returns the machines that have booted.
    fn follow(&self, mut machines: Vec<Machine>) -> Vec<Machine> {
        let (now, mut lives) = (Instant::now(), lock(&self.0));
        machines.retain(|machine| {
            let life = lives.entry(machine.name.clone()).or_insert((now, now));
            life.1 = now;
            (now - life.0).as_secs_f64() >= BOOT_TIME
        });
        machines
    }
}

fn jobs(seed: u64) -> Vec<Job> {
    let (mut chance, mut jobs) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
    for (from, until, rate) in WAVES {
        for _ in 0..((until - from) * rate) as u32 {
            let submit = from + f64::from(chance.next_u32() % 1000) * (until - from) / 1000.0;
            let cpu = ["500m", "1", "2"][chance.next_u32() as usize % 3];
            jobs.push(Job { submit, duration: 10 + chance.next_u32() % 41, cpu });
        }
    }
    jobs.sort_by(|a, b| a.submit.total_cmp(&b.submit));
    jobs
}

pub(crate) async fn run() {
    let cases = [
        ("threshold", THRESHOLDS, &[][..]),
        ("packing", PACKING, &[]),
        ("packing-with-reclaims", PACKING, &RECLAIMS),
    ];
    // All run at once, since they mostly wait.
    let tables = join_all(cases.map(async |(case, policy, reclaims)| {
        let rounds = JOB_SEEDS.map(async |seed| {
            compare(&format!("{case}-{seed}"), policy, &jobs(seed), reclaims).await
        });
        let rounds = join_all(rounds).await;
        let [live, simulated] = [0, 1].map(|side| mean(rounds.iter().map(|round| round[side])));
        let each = JOB_SEEDS
            .iter()
            .zip(&rounds)
            .map(|(seed, round)| row(&format!("{case}-{seed}"), *round));
        String::from_iter(each) + &row(&format!("{case}, mean"), [live, simulated])
    }));
    print!(
        "case | node-hours, live and simulated | mean wait | p95 wait\n{}",
        tables.await.concat()
    );
}

fn mean(all: impl ExactSizeIterator<Item = Figures> + Clone) -> Figures {
    std::array::from_fn(|at| all.clone().map(|figures| figures[at]).sum::<f64>() / all.len() as f64)
}

fn row(case: &str, [live, simulated]: [Figures; 2]) -> String {
    let cell = |at: usize| {
        format!(
            "{:.3} {:.3} ({:+.1}%)",
            live[at],
            simulated[at],
            100.0 * (simulated[at] / live[at] - 1.0)
        )
    };
    format!("{case} | {}\n", [0, 1, 2].map(cell).join(" | "))
}

/// The journal, the scenario and its files stay in the target folder.
async fn compare(case: &str, policy: &str, jobs: &[Job], reclaims: &[f64]) -> [Figures; 2] {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fidelity").join(case);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let group = format!(
        "{{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 30, {policy}}}"
    );
    std::fs::write(
        folder.join("config.yaml"),
        format!("scan_interval: 5s\nnode_groups: [{group}]"),
    )
    .unwrap();
    let (plane, aws) = {
        // Several that start at once would run out of time.
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = TURN.lock().await;
        tokio::join!(ControlPlane::start(), Aws::moto())
    };
    let live = live(&plane, &aws, &folder, jobs, reclaims).await;
    drop((plane, aws));
    [live, mean(simulated(&folder, jobs, reclaims).await.into_iter())]
}

async fn live(
    plane: &ControlPlane,
    aws: &Aws,
    folder: &Path,
    jobs: &[Job],
    reclaims: &[f64],
) -> Figures {
    aws.add_group("ci", [0, 0, 30]).await;
    let (lives, kube) = (Lives::default(), &plane.admin);
    let (own_lives, cloud) = (lives.clone(), aws.clone());
    let kubelets = Kubelets::start(kube.clone(), move || {
        let (lives, cloud) = (own_lives.clone(), cloud.clone());
        async move { lives.follow(cloud.machines().await) }
    });
    let mut command = ebbtide(plane, aws, "run");
    let controller = Controller::ready(
        command
            .arg("--config")
            .arg(folder.join("config.yaml"))
            .arg("--journal")
            .arg(folder.join("journal")),
    )
    .await;
    let mut next_change = kube.watch(PODS).await;
    // The simulated controller scans at time 0 too.
    controller.scans(4).await;
    let (start, mut started) = (Instant::now(), BTreeMap::new());
    let at = |seconds| start + Duration::from_secs_f64(seconds);
    let submit = async {
        for (number, Job { submit, duration, cpu }) in jobs.iter().enumerate() {
            sleep_until(at(*submit)).await;
            let job = job(&format!("job-{number}"), 1, cpu, &format!("{duration}s"));
            kube.create("/apis/batch/v1/namespaces/default/jobs", &job).await;
        }
    };
    let take_machines = async {
        for (number, &time) in reclaims.iter().enumerate() {
            reclaim(plane, aws, number, at(time)).await;
        }
    };
    let watch = tokio::time::timeout_at(at(LENGTH), async {
        loop {
            let pod = next_change().await;
            if pod["status"]["phase"] == "Running" {
                let job = pod["metadata"]["labels"]["job-name"].as_str().unwrap();
                started.entry(job.to_owned()).or_insert(start.elapsed().as_secs_f64());
            }
        }
    });
    let _ = tokio::join!(submit, take_machines, watch);
    kubelets.set_paused(true);
    assert_eq!(kubelets.killed(), [""; 0]);
    let mut waits = Vec::from_iter(
        jobs.iter().enumerate().map(|(number, job)| started[&format!("job-{number}")] - job.submit),
    );
    waits.sort_by(f64::total_cmp);
    let seconds: f64 =
        lock(&lives.0).values().map(|(first, last)| (*last - *first).as_secs_f64()).sum();
    [
        seconds / 3600.0,
        waits.iter().sum::<f64>() / waits.len() as f64,
        waits[(waits.len() * 95).div_ceil(100) - 1],
    ]
}

fn ebbtide(plane: &ControlPlane, aws: &Aws, subcommand: &str) -> tokio::process::Command {
    let mut command = sealed(binary());
    command.current_dir(plane.path("")).env("AWS_ENDPOINT_URL", &aws.url);
    command.args([subcommand, "--cloud-provider=aws", "--kubeconfig=admin.kubeconfig"]);
    command
}

/// Gives one node a real agent and a spot notice, and ends its machine if the controller has not.
async fn reclaim(plane: &ControlPlane, aws: &Aws, number: usize, at: Instant) {
    sleep_until(at - Duration::from_secs(2)).await;
    // moto's instance ids are random, and so is their order.
    let nodes = plane.admin.list("/api/v1/nodes").await;
    let name = nodes[number % nodes.len()]["metadata"]["name"].as_str().unwrap();
    let (imds, mut command) = (Imds::start().await, ebbtide(plane, aws, "agent"));
    imds.set_instance(name);
    let _agent = Controller::start(command.args(["--node", name, "--metadata-url", &imds.url]));
    sleep_until(at).await;
    imds.preempt(NOTICE as i64);
    pause(NOTICE as u64 * 1000).await;
    if aws.machines().await.iter().any(|machine| machine.name == name) {
        let form = [("InstanceId", name), ("ShouldDecrementDesiredCapacity", "false")];
        aws.as_moto().call("autoscaling", "TerminateInstanceInAutoScalingGroup", &form).await;
        let _ = plane.admin.call(Method::DELETE, &format!("/api/v1/nodes/{name}"), None).await;
    }
}

async fn simulated(folder: &Path, jobs: &[Job], reclaims: &[f64]) -> Vec<Figures> {
    let rows = String::from_iter(
        jobs.iter()
            .map(|job| format!("{:.3},{},{},0\n", job.submit + START_LAG, job.duration, job.cpu)),
    );
    std::fs::write(folder.join("jobs.csv"), format!("submit,duration,cpu,memory\n{rows}")).unwrap();
    let notice = |at: &f64| json!({"at": format!("{at}s"), "notice": {"machines": "ci", "within": format!("{NOTICE}s")}});
    let scenario = json!({
        "version": 1, "duration": format!("{LENGTH}s"), "config": "config.yaml",
        "machines": {"ci": {"boot_time": format!("{BOOT_TIME}s200ms"), "allocatable": {"cpu": 4, "memory": "16Gi"}}},
        "workloads": [{"trace": "jobs.csv", "node_selector": {"pool": "ci"}}],
        "timeline": Vec::from_iter(reclaims.iter().map(notice)),
        // The test kit's kubelets look every 200 ms.
        "kubelet": {"start_time": "200ms"},
    });
    std::fs::write(folder.join("scenario.json"), scenario.to_string()).unwrap();
    let mut runs = Vec::new();
    for seed in 1..=SIMULATED_SEEDS {
        let mut command = sealed(binary());
        command.current_dir(folder).args([
            "simulate",
            "scenario.json",
            "-o",
            "json",
            "--seed",
            &seed.to_string(),
        ]);
        let report: Value =
            serde_json::from_str(&Process::run(&mut command).await.succeeded()).unwrap();
        runs.push(
            ["/node_hours", "/wait_seconds/mean", "/wait_seconds/p95"]
                .map(|key| report.pointer(key).unwrap().as_f64().unwrap()),
        );
    }
    runs
}
