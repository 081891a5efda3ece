use std::path::Path;
use std::{env, fs};

use ebbtide_formats::crds::{Resource, canonical_template, md5_hex};
use ebbtide_formats::input::{Document, Value, parse_document};

fn document(text: &str) -> Document {
    Document::new("f.yaml", parse_document("f.yaml", text).expect("valid YAML"))
}

fn canonical(text: &str) -> Result<String, String> {
    canonical_template(document(text).root()).map_err(|error| error.to_string())
}

fn check(resource: Resource, text: &str) -> Result<(), String> {
    resource.check(document(text).root()).map_err(|error| error.to_string())
}

/// An ExtendedDaemonSet whose one container also has `fields`.
fn daemon_with(fields: &str) -> String {
    format!("spec: {{strategy: {{}}, template: {{spec: {{containers: [{{name: a, {fields}}}]}}}}}}")
}

fn quantity(text: &str) -> Result<String, String> {
    let json = canonical(&format!("spec: {{overhead: {{a: {text}}}}}"))?;
    let overhead = document(&json).root().get("spec").get("overhead").detached();
    Ok(overhead.root().get("a").text().expect("text").to_owned())
}

fn recorded(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recorded");
    fs::read_to_string(folder.join(name)).expect("a recorded file")
}

#[test]
fn the_hash_is_upstreams() {
    let json = canonical("spec: {containers: [{image: image, name: name}]}").unwrap();
    assert_eq!(
        json,
        r#"{"metadata":{"creationTimestamp":null},"spec":{"containers":[{"name":"name","image":"image","resources":{}}]}}"#
    );
    assert_eq!(md5_hex(&json), "c08e4c7b196a8a9ba3fd4723a4366c8b");
}

#[test]
fn templates_are_written_as_go_wrote_them_and_stay_so() {
    for name in ["full", "zero", "absent", "escapes"] {
        let expected = recorded(&format!("{name}.expected.json"));
        let expected = expected.trim_end();
        assert_eq!(canonical(&recorded(&format!("{name}.json"))).unwrap(), expected, "{name}");
        assert_eq!(canonical(expected).unwrap(), expected, "{name}, again");
    }
}

#[test]
fn quantities_are_written_as_go_wrote_them_and_stay_so() {
    for line in recorded("quantities.txt").lines() {
        let (given, expected) = line.split_once(' ').unwrap();
        assert_eq!(quantity(&format!("'{given}'")).unwrap(), expected, "{given}");
        assert_eq!(quantity(&format!("'{expected}'")).unwrap(), expected, "{given}, again");
    }
}

#[test]
fn what_go_settles_in_two_rounds_is_settled_in_one() {
    assert_eq!(quantity("1.953125Ki").unwrap(), "2k");
    let json = canonical("spec: {containers: [{ports: [{protocol: ''}]}]}").unwrap();
    assert!(json.contains(r#"[{"containerPort":0,"protocol":"TCP"}]"#), "{json}");
}

#[test]
fn bad_and_huge_quantities_are_refused() {
    for text in ["''", "Mi", "'.'", "1K", "1 Gi", "1e1.5", "1000E", "'1e99999'", "'1e9999999999'"] {
        let error = quantity(text).unwrap_err();
        assert!(error.contains("`spec.overhead.a`") && error.contains("a quantity"), "{error}");
    }
    assert_eq!(quantity("'1e-2147483648'").unwrap(), "1e-9");
    assert_eq!(quantity(&format!("{}Ki", "9".repeat(100_000))).unwrap(), i64::MAX.to_string());
}

#[test]
fn hand_written_yaml_gives_what_kubectl_would_send() {
    let loose = "
metadata: {name: gone, labels: {b: 1, a: true, c: null}}
spec:
  hostPID: yes
  priority: '3'
  nodeName:
  overhead: {cpu: 0.1, pods: 1}
  volumes: [{name: v, secret: {defaultMode: 0644}}]";
    assert_eq!(
        canonical(loose).unwrap(),
        concat!(
            r#"{"metadata":{"creationTimestamp":null,"labels":{"a":"true","b":"1"}},"spec":{"#,
            r#""volumes":[{"name":"v","secret":{"defaultMode":420}}],"containers":null,"#,
            r#""hostPID":true,"priority":3,"overhead":{"cpu":"100m","pods":"1"}}}"#
        )
    );
}

#[test]
fn a_creation_time_is_written_in_whole_seconds_of_utc() {
    let json = canonical("metadata: {creationTimestamp: '2026-03-02T10:00:00.5+01:00'}").unwrap();
    assert!(json.contains(r#""creationTimestamp":"2026-03-02T09:00:00Z""#), "{json}");
}

#[test]
fn unknown_keys_follow_the_known_ones_sorted() {
    let json = canonical("spec: {zeta: {b: [1.5, '<', null], a: false}, alpha: '', hostPID: true}");
    let json = json.unwrap();
    let end = r#""hostPID":true,"alpha":"","zeta":{"a":false,"b":[1.5,"\u003c",null]}}}"#;
    assert!(json.ends_with(end), "{json}");
    assert_eq!(canonical(&json).unwrap(), json);
}

#[test]
fn a_template_that_go_could_not_read_is_refused_by_place() {
    let deep = format!("spec: {{new: {}{}}}", "[".repeat(50), "]".repeat(50));
    for (template, message) in [
        ("[a]", "the document is [\"a\"]; expected a map"),
        ("spec: {containers: {}}", "`spec.containers` is a map; expected a list"),
        ("spec: {priority: 2147483648}", "`spec.priority` is 2147483648; expected a whole number"),
        ("spec: {nodeSelector: {a: {}}}", "`spec.nodeSelector.a` is a map; expected text"),
        (&deep, "[0][0]` is nested more than 32 deep"),
    ] {
        let error = canonical(template).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    let endless = Value::Map(vec![("new".into(), Value::Number("inf".into()))]);
    let error = canonical_template(Document::new("f", endless).root()).unwrap_err();
    assert_eq!(error.to_string(), "f: `new` is inf; expected a number that JSON can hold");
}

#[test]
fn sound_objects_pass() {
    let every_field = format!(r#"{{"spec": {{"template": {}}}}}"#, recorded("full.json"));
    assert_eq!(check(Resource::Revision, &every_field), Ok(()));
    let loose = daemon_with("tty: on, image: 7, args: null, ports: [{containerPort: '80'}]");
    assert_eq!(check(Resource::Daemon, &format!("{loose}\nmetadata: {{x: 1}}\nstatus: 3")), Ok(()));
    let setting = "spec: {reference: {kind: k, name: n}, nodeSelector: {}}";
    assert_eq!(check(Resource::Setting, setting), Ok(()));
}

#[test]
fn faults_in_a_container_are_named() {
    for (fields, message) in [
        ("imgae: a", "imgae` is not a known key; did you mean `image`?"),
        ("name: b", "name` is given twice"),
        ("tty: maybe", "tty` is \"maybe\"; expected true or false"),
        ("args: a", "args` is \"a\"; expected a list"),
        ("env: [{value: a}]", "env[0].name` is missing; it is required"),
        ("resources: {limits: {cpu: 1, cpu: 2}}", "resources.limits.cpu` is given twice"),
        (
            "ports: [{containerPort: 80}, {containerPort: 80, protocol: TCP}]",
            "ports[1]` has the same `containerPort` and `protocol` as an earlier item",
        ),
    ] {
        let expected = format!("f.yaml: `spec.template.spec.containers[0].{message}");
        assert_eq!(check(Resource::Daemon, &daemon_with(fields)), Err(expected));
    }
}

#[test]
fn faults_in_the_resources_own_fields_are_named() {
    let canary = |fields| format!("spec: {{template: {{}}, strategy: {{canary: {{{fields}}}}}}}");
    for (resource, text, message) in [
        (Resource::Daemon, "sepc: {}", "did you mean `spec`?"),
        (Resource::Daemon, "spec: {template: {}}", "`spec.strategy` is missing"),
        (Resource::Daemon, &canary("validationMode: Auto"), "expected `auto` or `manual`"),
        (Resource::Daemon, &canary("replicas: 1.5"), "is 1.5; expected a whole number"),
        (Resource::Daemon, &canary("nodeAntiAffinityKeys: [a, a]"), "[1]` has the same value"),
        (Resource::Revision, &canary(""), "`spec.strategy` is not a known key"),
        (Resource::Setting, "spec: {nodeSelector: {}}", "`spec.reference` is missing"),
    ] {
        let error = check(resource, text).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn definitions_are_small_enough_for_client_side_apply() {
    // kubectl keeps a copy in an annotation as JSON, which has more quotes but no indentation.
    const MAX_ANNOTATION_BYTES: usize = 256 << 10;
    for resource in Resource::ALL {
        let yaml = resource.definition();
        assert!(document(&yaml).root().get("spec").get("names").get("kind").is(resource.kind()));
        let unindented: usize = yaml.lines().map(|line| line.trim_start().len()).sum();
        assert!(2 * unindented < MAX_ANNOTATION_BYTES, "{resource:?}: {unindented} bytes");
    }
}

#[test]
fn the_charts_definitions_are_up_to_date() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/chart/crds");
    for resource in Resource::ALL {
        let path = folder.join(format!("{}.yaml", resource.plural()));
        if env::var("UPDATE_CRDS").is_ok_and(|value| value == "1") {
            fs::write(&path, resource.definition()).unwrap();
        }
        assert!(
            fs::read_to_string(&path).unwrap() == resource.definition(),
            "{} is stale; run `UPDATE_CRDS=1 cargo test -p ebbtide-formats`",
            path.display()
        );
    }
}
