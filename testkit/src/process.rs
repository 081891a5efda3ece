//! Programs that a test starts.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use ebbtide_remote::lock;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::eventually;

/// Nothing listens there, so a call that was given no endpoint goes nowhere.
const NOWHERE: &str = "http://127.0.0.1:1";

pub(crate) const AWS_REGION: &str = "us-east-1";

/// A command whose environment points at no real cloud, cluster or metadata server.
pub fn sealed(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true).envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", NOWHERE),
        ("AWS_ENDPOINT_URL", NOWHERE),
        ("AWS_REGION", AWS_REGION),
        ("AWS_ACCESS_KEY_ID", "fake"),
        ("AWS_SECRET_ACCESS_KEY", "fake"),
        ("GCE_METADATA_HOST", "127.0.0.1:1"),
        ("AZURE_METADATA_ENDPOINT", NOWHERE),
        ("HOME", "/nonexistent"),
    ]);
    command
}

/// One of the programs that `scripts/live-tests` installs, such as `kubernetes/bin/etcd`.
pub(crate) fn tool(path: &str) -> Command {
    let folder =
        std::env::var_os("EBBTIDE_TEST_TOOLS").expect("run this through scripts/live-tests");
    let path = PathBuf::from(folder).join(path);
    assert!(path.exists(), "{} is missing; run this through scripts/live-tests", path.display());
    sealed(path)
}

/// A running program. A failing test prints the end of its standard error.
pub struct Process {
    name: String,
    child: Child,
    log: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command.stdout(Stdio::null()))
    }

    pub async fn run(command: &mut Command) -> Finished {
        let mut process = Self::spawn(command.stdout(Stdio::piped()));
        let mut stdout = String::new();
        let mut pipe = process.child.stdout.take().unwrap();
        let (read, status) = tokio::join!(pipe.read_to_string(&mut stdout), process.status());
        read.unwrap();
        Finished { status, stdout, stderr: process.log() }
    }

    fn spawn(command: &mut Command) -> Self {
        let name = command.as_std().get_program().display().to_string();
        let mut child =
            command.stderr(Stdio::piped()).spawn().unwrap_or_else(|e| panic!("{name}: {e}"));
        let log = Arc::<Mutex<String>>::default();
        let pipe = child.stderr.take().unwrap();
        let mut lines = BufReader::new(pipe).lines();
        let sink = log.clone();
        let reader = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *lock(&sink) += &(line + "\n");
            }
        });
        Self { name, child, log, reader: Some(reader) }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn log(&self) -> String {
        lock(&self.log).clone()
    }

    pub async fn says(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), async || lock(&self.log).contains(text))
            .await;
    }

    /// Waits for the program to exit by itself.
    pub async fn status(&mut self) -> Option<i32> {
        eventually("the program ends", async || self.child.try_wait().unwrap().is_some()).await;
        if let Some(reader) = self.reader.take() {
            reader.await.unwrap();
        }
        self.child.wait().await.unwrap().code()
    }

    /// Kills the program with SIGKILL.
    pub async fn kill(&mut self) {
        assert!(self.child.try_wait().unwrap().is_none(), "{} had ended already", self.name);
        self.child.kill().await.unwrap();
    }

    /// Stops the program with SIGTERM, and returns its exit status.
    pub async fn stop(&mut self) -> Option<i32> {
        let mut kill = sealed("/bin/sh");
        Self::run(kill.args(["-c", "kill -TERM $0", &self.id().to_string()])).await.succeeded();
        self.status().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let shown = if self.name.contains("test-tools") { 3 } else { 60 };
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                self.name,
                lines[lines.len().saturating_sub(shown)..].join("\n")
            );
        }
    }
}

impl Finished {
    /// Asserts that the program succeeded, and returns its standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}
