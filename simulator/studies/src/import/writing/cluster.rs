//! Writes the files of the objects that exist at the start.

use ebbtide_engine::Span;
use ebbtide_formats::input::{BadInput, Value, write_yaml};

use super::manifest::{labels, object};
use super::objects::{Objects, budget, csi_node, priority_class};
use super::start::Start;
use super::{Writer, list, text};

const CLUSTER_FILE: &str = "cluster.yaml";
const PODS_FILE: &str = "pods.jsonl";
/// With more pods than this, they go into a JSON Lines file, which is read several times faster.
const MAX_PODS_AS_YAML: usize = 1000;

impl Writer<'_> {
    pub(super) fn cluster(&mut self, mut start: Start) -> Result<Value, BadInput> {
        let claims = self.settle_volumes(&mut start);
        let evidence = &self.evidence;
        let shift = self.wall_start().zip(evidence.taken).map_or(0, |(start, taken)| start - taken);
        let write = Objects { wanted: &self.wanted, shift: Span::from_millis(shift) };

        let mut documents = Vec::new();
        let mut add = |object: Value| write_yaml(&object).map(|text| documents.push(text));
        for (kind, workload) in &start.workloads {
            add(write.workload(kind, workload))?;
        }
        for manifest in evidence.budgets.values() {
            add(budget(manifest))?;
        }
        for (name, class) in &evidence.priority_classes {
            add(priority_class(name, class))?;
        }
        for namespace in
            evidence.namespaces.values().filter(|_| !self.wanted.of_namespaces.is_empty())
        {
            let kept = labels(&self.wanted.of_namespaces.among(&namespace.labels));
            add(object(
                "v1",
                "Namespace",
                vec![("name", text(&namespace.name)), ("labels", kept)],
                [],
            ))?;
        }
        for object in evidence.storage.objects(&claims) {
            add(object)?;
        }
        for starting in &start.nodes {
            add(write.node(&starting.node, &self.pools[starting.pool].name))?;
            if let Some(drivers) = evidence.storage.csi_nodes.get(&starting.node.name) {
                add(csi_node(drivers))?;
            }
        }
        let pods = start.pods.iter().map(|manifest| write.pod(manifest));
        if start.pods.len() > MAX_PODS_AS_YAML {
            let lines = pods.map(|pod| serde_json::to_string(&pod).map(|line| line + "\n"));
            let lines = lines.collect::<Result<String, _>>();
            let lines = lines.map_err(|error| BadInput::new(PODS_FILE, error))?;
            self.files.insert(PODS_FILE.into(), lines);
            self.files.insert(CLUSTER_FILE.into(), documents.join("---\n"));
            return Ok(list([CLUSTER_FILE.into(), PODS_FILE.into()]));
        }
        for pod in pods {
            add(pod)?;
        }
        if documents.is_empty() {
            return Ok(Value::Null);
        }
        self.files.insert(CLUSTER_FILE.into(), documents.join("---\n"));
        Ok(CLUSTER_FILE.into())
    }
}
