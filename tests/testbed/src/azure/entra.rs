//! Entra's token endpoint, and a stand-in for a node's managed identity.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hyper::Request;
use serde_json::{Value, json};

use super::{
    AUDIENCE, CLIENT_SECRET, IDENTITY_HEADER, OPERATOR, State, TENANT,
    server::{Reply, fields, reply},
};

pub(super) fn token(path: &str, form: &HashMap<String, String>, state: &mut State) -> Reply {
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let (client_id, claims) = (field("client_id"), claims_of(field("client_assertion")));
    state.sign_ins.push(client_id.to_owned());
    if let Some(code) = state.sign_in_error {
        return refuse(code, "Request to External OIDC endpoint failed.");
    }
    let Some(identity) = state.identities.get(client_id) else {
        return refuse(
            700016,
            &format!("Application with identifier '{client_id}' was not found in the directory."),
        );
    };
    if path != format!("/{TENANT}/oauth2/v2.0/token") {
        return refuse(90002, "Tenant not found.");
    }
    if form.contains_key("client_secret") {
        if field("client_secret") != CLIENT_SECRET {
            return refuse(7000215, "Invalid client secret provided.");
        }
    } else if claims["aud"] != json!([AUDIENCE]) {
        return refuse(
            700212,
            "No matching federated identity record found for presented assertion audience.",
        );
    } else if !identity
        .subjects
        .iter()
        .any(|subject| claims["sub"] == **subject)
    {
        return refuse(
            700213,
            "No matching federated identity record found for presented assertion subject.",
        );
    }
    let access_token = grant(
        state,
        client_id,
        field("scope").trim_end_matches("/.default"),
    );
    reply(
        200,
        &json!({"token_type": "Bearer", "expires_in": 3599, "ext_expires_in": 3599, "access_token": access_token}),
    )
}

/// The App Service form of the protocol, which is the one whose address a variable can set.
pub(super) fn managed_identity<B>(request: &Request<B>, state: &mut State) -> Reply {
    if request
        .headers()
        .get("x-identity-header")
        .is_none_or(|header| header != IDENTITY_HEADER)
    {
        return reply(
            400,
            &json!({"error": "invalid_request", "error_description": "The identity header is missing."}),
        );
    }
    let query = fields(request.uri().query().unwrap_or_default().as_bytes());
    let (client_id, resource) = (
        query.get("client_id").map_or(OPERATOR, String::as_str),
        &query["resource"],
    );
    state.sign_ins.push(client_id.to_owned());
    let expires_on = (time::OffsetDateTime::now_utc().unix_timestamp() + 3600).to_string();
    let access_token = grant(state, client_id, resource);
    reply(
        200,
        &json!({"token_type": "Bearer", "expires_on": expires_on, "resource": resource, "access_token": access_token}),
    )
}

fn grant(state: &mut State, client_id: &str, resource: &str) -> String {
    let token = format!("access-{:x}", fastrand::u64(..));
    state
        .tokens
        .insert(token.clone(), (client_id.to_owned(), resource.to_owned()));
    token
}

/// The signature is not checked.
fn claims_of(assertion: &str) -> Value {
    let payload = assertion
        .split('.')
        .nth(1)
        .and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
    serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default()
}

fn refuse(code: u32, text: &str) -> Reply {
    let description = format!(
        "AADSTS{code}: {text}\r\nTrace ID: {:x}\r\nCorrelation ID: {:x}",
        fastrand::u64(..),
        fastrand::u64(..)
    );
    reply(
        400,
        &json!({"error": "invalid_client", "error_description": description, "error_codes": [code]}),
    )
}
