//! YAML has no closing bracket, so a dump that is cut short may still parse.

use ebbtide_formats::manifests::Dump;

const NODE: &str = "\
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: '2026-03-02T08:00:00Z'
  name: n1
  resourceVersion: '7'
  uid: u1
spec: {}
status:
  allocatable:
    cpu: '16'
    memory: 64Gi
    pods: '110'
";
const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: '2026-03-02T08:10:00Z'
  name: a
  resourceVersion: '8'
  uid: u2
spec:
  containers:
  - name: c
    resources:
      requests:
        cpu: '4'
  nodeName: n1
status:
  phase: Running
";

fn count(text: &str) -> Result<usize, String> {
    let mut dump = Dump::default();
    dump.add("dump.yaml", text).map_err(|error| error.to_string())?;
    Ok(dump.objects().count())
}

fn list() -> String {
    let item = |object: &str| format!("- {}\n", object.trim_end().replace('\n', "\n  "));
    format!("apiVersion: v1\nitems:\n{}{}kind: List\n", item(NODE), item(POD))
}

#[test]
fn a_list_that_is_cut_at_any_byte_is_refused() {
    let list = list();
    assert_eq!(count(&list), Ok(2));
    for before in [String::new(), list.clone(), format!("{list}---\n")] {
        let first_item = list.find("- ").unwrap_or_default();
        for end in first_item..list.trim_end().len() {
            let text = format!("{before}{}", &list[..end]);
            assert!(count(&text).is_err(), "{text}");
        }
    }
    assert!(count(&list.replace("kind: List\n", "")).unwrap_err().contains("is cut short"));
}

#[test]
fn a_list_whose_kind_comes_first_is_refused_if_its_last_object_is_cut() {
    let whole = format!("kind: List\n{}", list().replace("kind: List\n", ""));
    assert_eq!(count(&whole), Ok(2));
    let (cut, _) = whole.split_once("    nodeName").unwrap_or_default();
    assert!(count(cut).unwrap_err().contains("is cut short"));
}

#[test]
fn a_stream_of_objects_that_is_cut_within_its_last_is_refused() {
    for (first, last, last_value) in [(NODE, POD, "Running"), (POD, NODE, "'110'")] {
        assert_eq!(count(&format!("{first}---\n{last}")), Ok(2));
        for end in 1..last.find(last_value).unwrap_or_default() {
            let text = format!("{first}---\n{}", &last[..end]);
            assert!(count(&text).is_err(), "{text}");
        }
    }
}

#[test]
fn what_people_and_filters_leave_out_on_purpose_is_read() {
    let without_status = POD.replace("status:\n  phase: Running\n", "");
    for text in [
        &*without_status,
        "items:\n- {kind: Pod, metadata: {name: a}}",
        "apiVersion: v1\nkind: List\nitems:\n- {kind: Pod, metadata: {name: a}}",
        r#"{"apiVersion": "v1", "items": [{"kind": "Pod", "metadata": {"name": "a"}}]}"#,
    ] {
        assert_eq!(count(text), Ok(1), "{text}");
    }
}
