use super::*;

const NODE: &str =
    r#"{"metadata": {"name": "n1"}, "status": {"allocatable": {"cpu": "4", "memory": "16Gi"}}}"#;

#[test]
fn an_object_without_a_kind_is_not_taken_for_a_job_file() {
    for text in [
        NODE,
        &NODE.replace(", ", ",\n"),
        &format!("[{NODE}]"),
        &format!(r#"{{"items": [{NODE}]}}"#),
        r#"{"status": {"allocatable": {"cpu": "4"}}}"#,
        "metadata:\n  name: web\nspec:\n  containers: []\n",
    ] {
        assert_refused(&[text], &[], &["`kind` is missing"]);
    }
}

#[test]
fn a_job_may_have_metadata_and_its_text_may_name_kubernetes_keys() {
    let text = r#"{"metadata": {"name": "a", "created": 0}, "spec": {"cpu": 1, "duration": 60}, "status": "apiVersion: v1"}"#;
    assert_eq!(read(&[text], &[]).unwrap().imported.jobs, 1);
}

#[test]
fn a_cluster_info_dump_is_read_without_its_logs() {
    let container = "logs for container c of pod default/p ====";
    let nodes = format!(r#"{{"kind": "NodeList", "apiVersion": "v1", "items": [{NODE}]}}"#);
    let logged = nodes.replace("n1", "logged");
    let text = format!(
        "{nodes}\n==== START {container}\n{logged}\nno line break==== END {container}\n{}\n",
        nodes.replace("n1", "n2")
    );
    let cluster = read(&[&text], &[]).unwrap().file("cluster.yaml");
    assert_eq!(cluster.matches("kind: Node").count(), 2);
    assert!(warnings_of(&[&text], |_| ()).contains("kubectl get nodes,pods"));
    assert_refused(
        &[&format!("{nodes}\n==== START {container}\nhello")],
        &[],
        &["cluster-info", "cut short"],
    );
    let folder = outcome(&[("nodes.json", &nodes)], |request| _ = request.sources[0].pop());
    assert!(folder.err().unwrap().contains("FOLDER/*/pods.json"));
}

#[test]
fn kubectl_tables_and_descriptions_get_a_helpful_error() {
    for text in [
        "NAME   STATUS   ROLES    AGE   VERSION\nn1     Ready    <none>   3d    v1.34.3",
        "Name:     n1\nRoles:    <none>",
    ] {
        assert_refused(&[text], &[], &["`-o json`"]);
    }
}
