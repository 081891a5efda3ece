//! Google's token endpoints `/oauth`, `/sts` and `/impersonate`, and an identity provider's
//! `/subject`.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::http::request::Parts;
use serde_json::json;

use super::Reply;

/// What federation accepts as the workload's identity, and `/oauth` as a refresh token.
pub const SUBJECT_TOKEN: &str = "fake-subject-token";
/// The token that federation grants to the audience `indirect`. It is valid only for impersonation.
const FEDERATED_TOKEN: &str = "fake-federated-token";

/// `None` for the other paths. `token` is the one that Compute accepts.
pub(super) fn answer(request: &Parts, body: &[u8], token: &str) -> Option<Reply> {
    let form: BTreeMap<_, _> = form_urlencoded::parse(body).into_owned().collect();
    let field = |name| form.get(name).map_or("", String::as_str);
    let header = |name| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let grant = |token| json!({"access_token": token, "expires_in": 3599});
    let reply = match request.uri.path() {
        "/subject" => (header("metadata") == "True").then(|| json!({"id_token": SUBJECT_TOKEN})),
        "/oauth" => {
            let is_valid = match field("grant_type") {
                "refresh_token" => field("refresh_token") == SUBJECT_TOKEN,
                // A header, claims, and a signature of 2,048 bits, which is not verified.
                "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
                    field("assertion").split('.').skip(2).map(str::len).eq([342])
                }
                _ => false,
            };
            is_valid.then(|| grant(token))
        }
        "/sts" => {
            let is_valid = field("grant_type") == "urn:ietf:params:oauth:grant-type:token-exchange"
                && field("subject_token") == SUBJECT_TOKEN;
            let granted = if field("audience") == "indirect" { FEDERATED_TOKEN } else { token };
            is_valid.then(|| grant(granted))
        }
        "/impersonate" => (header("authorization") == format!("Bearer {FEDERATED_TOKEN}"))
            .then(|| json!({"accessToken": token})),
        _ => return None,
    };
    let refusal = json!({"error": "invalid_grant", "error_description": "it is not trusted"});
    Some(match reply {
        Some(body) => (StatusCode::OK, body.to_string()),
        None => (StatusCode::BAD_REQUEST, refusal.to_string()),
    })
}
