//! A container, with its environment, resources and probes.

use super::security::SECURITY_CONTEXT;
use super::selectors::{OBJECT_FIELD_SELECTOR, RESOURCE_FIELD_SELECTOR};
use crate::crds::member::Kind::*;
use crate::crds::member::{Members, always, embedded, nullable, omitted, pointer, required};

pub(super) const CONTAINER: Members = &[
    required("name", Text),
    omitted("image", Text),
    omitted("command", List(&Text)),
    omitted("args", List(&Text)),
    omitted("workingDir", Text),
    omitted("ports", Keyed(CONTAINER_PORT, &["containerPort", "protocol"])),
    omitted("envFrom", List(&Struct(ENV_FROM_SOURCE))),
    omitted("env", Keyed(ENV_VAR, &["name"])),
    always("resources", Struct(RESOURCE_REQUIREMENTS)),
    omitted("resizePolicy", List(&Struct(CONTAINER_RESIZE_POLICY))),
    pointer("restartPolicy", Text),
    omitted("restartPolicyRules", List(&Struct(CONTAINER_RESTART_RULE))),
    omitted("volumeMounts", Keyed(VOLUME_MOUNT, &["mountPath"])),
    omitted("volumeDevices", Keyed(VOLUME_DEVICE, &["devicePath"])),
    pointer("livenessProbe", Struct(PROBE)),
    pointer("readinessProbe", Struct(PROBE)),
    pointer("startupProbe", Struct(PROBE)),
    pointer("lifecycle", Struct(LIFECYCLE)),
    omitted("terminationMessagePath", Text),
    omitted("terminationMessagePolicy", Text),
    omitted("imagePullPolicy", Text),
    pointer("securityContext", Struct(SECURITY_CONTEXT)),
    omitted("stdin", Flag),
    omitted("stdinOnce", Flag),
    omitted("tty", Flag),
];

const CONTAINER_PORT: Members = &[
    omitted("name", Text),
    omitted("hostPort", Int32),
    required("containerPort", Int32),
    omitted("protocol", Text).or("TCP"),
    omitted("hostIP", Text),
];

const ENV_FROM_SOURCE: Members = &[
    omitted("prefix", Text),
    pointer("configMapRef", Struct(CONFIG_MAP_ENV_SOURCE)),
    pointer("secretRef", Struct(SECRET_ENV_SOURCE)),
];

const CONFIG_MAP_ENV_SOURCE: Members = &[omitted("name", Text).or(""), pointer("optional", Flag)];

const SECRET_ENV_SOURCE: Members = &[omitted("name", Text).or(""), pointer("optional", Flag)];

const ENV_VAR: Members =
    &[required("name", Text), omitted("value", Text), pointer("valueFrom", Struct(ENV_VAR_SOURCE))];

const ENV_VAR_SOURCE: Members = &[
    pointer("fieldRef", Struct(OBJECT_FIELD_SELECTOR)),
    pointer("resourceFieldRef", Struct(RESOURCE_FIELD_SELECTOR)),
    pointer("configMapKeyRef", Struct(CONFIG_MAP_KEY_SELECTOR)),
    pointer("secretKeyRef", Struct(SECRET_KEY_SELECTOR)),
    pointer("fileKeyRef", Struct(FILE_KEY_SELECTOR)),
];

const CONFIG_MAP_KEY_SELECTOR: Members =
    &[omitted("name", Text).or(""), required("key", Text), pointer("optional", Flag)];

const SECRET_KEY_SELECTOR: Members =
    &[omitted("name", Text).or(""), required("key", Text), pointer("optional", Flag)];

const FILE_KEY_SELECTOR: Members = &[
    required("volumeName", Text),
    required("path", Text),
    required("key", Text),
    pointer("optional", Flag).or("false"),
];

pub(super) const RESOURCE_REQUIREMENTS: Members = &[
    omitted("limits", Map(&Quantity)),
    omitted("requests", Map(&Quantity)),
    omitted("claims", Keyed(RESOURCE_CLAIM, &["name"])),
];

const RESOURCE_CLAIM: Members = &[required("name", Text), omitted("request", Text)];

const CONTAINER_RESIZE_POLICY: Members =
    &[required("resourceName", Text), required("restartPolicy", Text)];

const CONTAINER_RESTART_RULE: Members = &[
    omitted("action", Text).required(),
    pointer("exitCodes", Struct(CONTAINER_RESTART_RULE_ON_EXIT_CODES)),
];

const CONTAINER_RESTART_RULE_ON_EXIT_CODES: Members =
    &[omitted("operator", Text).required(), omitted("values", Set(&Int32))];

const VOLUME_MOUNT: Members = &[
    required("name", Text),
    omitted("readOnly", Flag),
    pointer("recursiveReadOnly", Text),
    required("mountPath", Text),
    omitted("subPath", Text),
    pointer("mountPropagation", Text),
    omitted("subPathExpr", Text),
];

const VOLUME_DEVICE: Members = &[required("name", Text), required("devicePath", Text)];

const PROBE: Members = &[
    pointer("exec", Struct(EXEC_ACTION)),
    pointer("httpGet", Struct(HTTP_GET_ACTION)),
    pointer("tcpSocket", Struct(TCP_SOCKET_ACTION)),
    pointer("grpc", Struct(GRPC_ACTION)),
    omitted("initialDelaySeconds", Int32),
    omitted("timeoutSeconds", Int32),
    omitted("periodSeconds", Int32),
    omitted("successThreshold", Int32),
    omitted("failureThreshold", Int32),
    pointer("terminationGracePeriodSeconds", Int64),
];

const EXEC_ACTION: Members = &[omitted("command", List(&Text))];

const HTTP_GET_ACTION: Members = &[
    omitted("path", Text),
    required("port", IntOrText),
    omitted("host", Text),
    omitted("scheme", Text),
    omitted("httpHeaders", List(&Struct(HTTP_HEADER))),
];

const HTTP_HEADER: Members = &[required("name", Text), required("value", Text)];

const TCP_SOCKET_ACTION: Members = &[required("port", IntOrText), omitted("host", Text)];

const GRPC_ACTION: Members = &[required("port", Int32), nullable("service", Text).or("")];

const LIFECYCLE: Members = &[
    pointer("postStart", Struct(LIFECYCLE_HANDLER)),
    pointer("preStop", Struct(LIFECYCLE_HANDLER)),
    pointer("stopSignal", Text),
];

const LIFECYCLE_HANDLER: Members = &[
    pointer("exec", Struct(EXEC_ACTION)),
    pointer("httpGet", Struct(HTTP_GET_ACTION)),
    pointer("tcpSocket", Struct(TCP_SOCKET_ACTION)),
    pointer("sleep", Struct(SLEEP_ACTION)),
];

const SLEEP_ACTION: Members = &[required("seconds", Int64)];

pub(super) const EPHEMERAL_CONTAINER: Members =
    &[embedded(CONTAINER), omitted("targetContainerName", Text)];
