//! etcd, the API server, the scheduler and the controller manager, with no kubelets.

use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::tool;
use crate::{Finished, Kube, Process, eventually, free_port, sealed};

const CONTROLLERS: &str =
    "deployment,replicaset,daemonset,job,disruption,garbagecollector,podgc,persistentvolume-binder";

/// As on GKE, a pod of these classes needs a ResourceQuota that names its class.
const ADMISSION: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes:
            - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
";

pub struct ControlPlane {
    pub admin: Kube,
    api_server: Process,
    others: Vec<Process>,
    environment: Environment,
}

struct Environment {
    folder: TempDir,
    port: u16,
    etcd_url: String,
    token: String,
}

impl ControlPlane {
    pub async fn start() -> Self {
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let token = format!("{:016x}", ebbtide_remote::random());
        let environment = Environment {
            folder: tempfile::tempdir().unwrap(),
            port: free_port(),
            etcd_url,
            token,
        };
        std::fs::write(
            environment.path("tokens.csv"),
            format!("{},admin,admin,system:masters\n", environment.token),
        )
        .unwrap();
        std::fs::write(environment.path("admission.yaml"), ADMISSION).unwrap();
        let mut openssl = sealed("openssl");
        Process::run(
            openssl.args(["genrsa", "-out"]).arg(environment.path("accounts.key")).arg("2048"),
        )
        .await
        .succeeded();

        let etcd = environment.start(
            "etcd",
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --log-level=error --listen-client-urls={0} --advertise-client-urls={0}
                 --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}",
                environment.etcd_url
            ),
        );
        let (api_server, admin) = environment.start_api_server().await;
        environment.kubeconfig("admin", &admin.url, &environment.token);
        let common = "--kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=1000 --kube-api-burst=1000";
        let scheduler = environment.start("kube-scheduler", common);
        let manager = environment.start(
            "kube-controller-manager",
            &format!("{common} --controllers={CONTROLLERS} --flex-volume-plugin-dir=plugins"),
        );
        Self { admin, api_server, others: vec![etcd, scheduler, manager], environment }
    }

    /// A path in a folder that is removed with the control plane.
    pub fn path(&self, name: &str) -> PathBuf {
        self.environment.path(name)
    }

    pub fn api_server_id(&self) -> u32 {
        self.api_server.id()
    }

    pub fn process_ids(&self) -> Vec<u32> {
        self.others.iter().chain([&self.api_server]).map(Process::id).collect()
    }

    /// An administrator's kubeconfig that points at `url`, which is a relay's.
    pub fn admin_kubeconfig(&self, url: &str) -> PathBuf {
        self.environment.kubeconfig("relayed", url, &self.environment.token)
    }

    pub async fn kill_api_server(&mut self) {
        self.api_server.kill().await;
    }

    pub async fn restart_api_server(&mut self) {
        self.api_server = self.environment.start_api_server().await.0;
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Finished {
        let mut kubectl = tool("kubernetes/bin/kubectl");
        kubectl
            .current_dir(self.path(""))
            .args(["--kubeconfig=admin.kubeconfig", "--cache-dir=cache"]);
        Process::run(kubectl.args(arguments)).await
    }

    /// A kubeconfig for a ServiceAccount that points at `url`: the API server's, or a relay's.
    pub async fn kubeconfig(&self, namespace: &str, account: &str, url: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = self.admin.create(&path, &json!({"spec": {}})).await;
        let name = format!("{account}-{}", url.rsplit(':').next().unwrap());
        self.environment.kubeconfig(&name, url, reply["status"]["token"].as_str().unwrap())
    }

    /// A kubeconfig with a token like the one that the pod's kubelet would mount, which names its
    /// node.
    pub async fn kubeconfig_of_pod(&self, pod: &Value) -> PathBuf {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let meta = &pod["metadata"];
        let account = text(&pod["spec"]["serviceAccountName"]);
        let path = format!(
            "/api/v1/namespaces/{}/serviceaccounts/{account}/token",
            text(&meta["namespace"])
        );
        let bound =
            json!({"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]});
        let reply = self.admin.create(&path, &json!({"spec": {"boundObjectRef": bound}})).await;
        self.environment.kubeconfig(
            &text(&meta["name"]),
            self.url(),
            &text(&reply["status"]["token"]),
        )
    }

    /// A client with the token of a kubeconfig that was made here.
    pub fn client_of(&self, kubeconfig: &Path) -> Kube {
        let config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
        let authority = std::fs::read(self.path("certs/apiserver.crt")).unwrap();
        Kube::new(self.url(), &authority, config["users"][0]["user"]["token"].as_str().unwrap())
    }

    pub fn url(&self) -> &str {
        &self.admin.url
    }
}

impl Environment {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start(&self, program: &str, flags: &str) -> Process {
        let mut command = tool(&format!("kubernetes/bin/{program}"));
        Process::start(command.current_dir(self.folder.path()).args(flags.split_whitespace()))
    }

    async fn start_api_server(&self) -> (Process, Kube) {
        let flags = format!(
            "--etcd-servers={} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --endpoint-reconciler-type=none --service-cluster-ip-range=127.77.0.0/24 --cert-dir=certs
             --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
             --admission-control-config-file=admission.yaml
             --service-account-issuer=https://127.0.0.1 --service-account-key-file=accounts.key
             --service-account-signing-key-file=accounts.key",
            self.etcd_url, self.port
        );
        let process = self.start("kube-apiserver", &flags);
        process.says("Serving securely").await;
        let authority = std::fs::read(self.path("certs/apiserver.crt")).unwrap();
        let admin = Kube::new(&format!("https://127.0.0.1:{}", self.port), &authority, &self.token);
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            eventually("the API server is ready", async || {
                admin.call(Method::GET, path, None).await.is_ok()
            })
            .await;
        }
        (process, admin)
    }

    fn kubeconfig(&self, name: &str, url: &str, token: &str) -> PathBuf {
        let cluster =
            json!({"server": url, "certificate-authority": self.path("certs/apiserver.crt")});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let path = self.path(&format!("{name}.kubeconfig"));
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }
}
