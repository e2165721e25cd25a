//! Key Vault's "get secret" and "get secret versions", and a way to add a version by hand.

use std::{io, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Fault, Read, State, TENANT,
    server::{Reply, reply},
};

/// `PUT /VAULT/NAME`, which is not Azure's protocol. As in Azure, PEM is kept as it is, and a PFX in base64.
pub(super) async fn import(
    request: Request<Incoming>,
    state: &Mutex<State>,
) -> Result<Reply, hyper::Error> {
    let certificate = request.uri().path().trim_matches('/').to_lowercase();
    let file = request.into_body().collect().await?.to_bytes();
    let value = String::from_utf8(file.to_vec()).unwrap_or_else(|_| BASE64.encode(&file));
    let id = state.lock().store(&certificate, &value);
    Ok(Response::new(format!(
        "{} has the new version {id}\n",
        super::in_vault(&certificate)
    )))
}

pub(super) async fn get_secret(
    request: &Request<Incoming>,
    host: &str,
    state: &Mutex<State>,
) -> io::Result<Reply> {
    let (vault, suffix) = host.split_once('.').unwrap_or_default();
    let segments: Vec<_> = request.uri().path().trim_matches('/').split('/').collect();
    let (certificate, version) = match segments[..] {
        ["secrets", name, ref version @ ..] => (
            format!("{vault}/{}", name.to_lowercase()),
            version.first().copied(),
        ),
        _ => return Ok(error(400, "BadParameter", None)),
    };
    let parameter = |name: &str| {
        let mut pairs = request
            .uri()
            .query()?
            .split('&')
            .filter_map(|pair| pair.split_once('='));
        Some(pairs.find(|(key, _)| key.ends_with(name))?.1)
    };
    let is_a_listing = version == Some("versions");
    if state.lock().is_lagging && parameter("api-version") != Some("7.4") {
        return Ok(error(400, "BadParameter", None));
    }
    let token = request
        .headers()
        .get("authorization")
        .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
    let resource = format!("https://{suffix}");
    let caller = token
        .and_then(|token| state.lock().tokens.get(token).cloned())
        .filter(|(_, granted)| *granted == resource);
    let Some((client_id, _)) = caller else {
        let challenge =
            format!(r#"Bearer authorization="https://login.test/{TENANT}", resource="{resource}""#);
        return Ok(with_header(
            error(401, "Unauthorized", None),
            "www-authenticate",
            &challenge,
        ));
    };

    let (latency, fault) = {
        let mut state = state.lock();
        let log = if is_a_listing {
            &mut state.listings
        } else {
            &mut state.reads
        };
        log.push(Read {
            certificate: certificate.clone(),
            version: version.map(str::to_owned),
            client_id: client_id.clone(),
            at: Instant::now(),
        });
        let is_revoked = state.revoked.iter().any(|revoked| token == Some(revoked));
        (
            state.latency,
            state
                .faults
                .get(vault)
                .cloned()
                .or(is_revoked.then_some(Fault::Claims)),
        )
    };
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    Ok(match fault {
        None if !may_read(&state.lock(), &certificate, &client_id) => {
            error(403, "Forbidden", Some("ForbiddenByRbac"))
        }
        None if is_a_listing => page(&state.lock(), host, &certificate, parameter("skiptoken")),
        None => answer(&state.lock(), host, &certificate, version),
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Reset) => return Err(io::ErrorKind::ConnectionReset.into()),
        Some(Fault::Status(status)) => error(status, "ServiceUnavailable", None),
        Some(Fault::Forbidden(inner)) => error(403, "Forbidden", Some(inner)),
        Some(Fault::SubscriptionDisabled) => reply(
            403,
            &json!({"error": {"code": "Forbidden", "message": "The subscription associated with this vault has been disabled."}}),
        ),
        Some(Fault::Claims) => {
            let challenge = r#"Bearer realm="", authorization_uri="https://login.test/common/oauth2/authorize", error="insufficient_claims", claims="e30=""#;
            with_header(
                error(401, "Unauthorized", None),
                "www-authenticate",
                challenge,
            )
        }
        Some(Fault::Throttle(None)) => error(429, "Throttled", None),
        Some(Fault::Throttle(Some(seconds))) => with_header(
            error(429, "Throttled", None),
            "retry-after",
            &seconds.to_string(),
        ),
        Some(Fault::Body(body)) => Response::new(body),
        Some(Fault::Redirect(to)) => with_header(error(307, "Moved", None), "location", &to),
    })
}

fn may_read(state: &State, certificate: &str, client_id: &str) -> bool {
    let identity = state.identities.get(client_id);
    identity.is_some_and(|identity| {
        identity
            .grants
            .iter()
            .any(|grant| certificate.starts_with(grant))
    })
}

/// As in Azure, the versions are in the order of their ids, which says nothing of time.
fn page(state: &State, host: &str, certificate: &str, skip: Option<&str>) -> Reply {
    const PAGE: usize = 25;
    if state.forbids_listing {
        return error(403, "Forbidden", Some("AccessDenied"));
    }
    let mut versions = Vec::from_iter(state.versions.get(certificate).into_iter().flatten());
    versions.sort_by_key(|version| &version.id);
    let name = certificate.split_once('/').unwrap_or_default().1;
    let skip = skip.and_then(|skip| skip.parse().ok()).unwrap_or(0);
    let value = Vec::from_iter(versions.iter().skip(skip).take(PAGE).map(|version| {
        let attributes = json!({"enabled": version.is_enabled, "created": version.created});
        json!({"id": format!("https://{host}/secrets/{name}/{}", version.id), "attributes": attributes})
    }));
    let (next, host) = (skip + PAGE, state.next_link_host.as_deref().unwrap_or(host));
    let link =
        format!("https://{host}:443/secrets/{name}/versions?api-version=7.4&$skiptoken={next}");
    reply(
        200,
        &json!({"value": value, "nextLink": (next < versions.len()).then_some(link)}),
    )
}

/// An expired version is served like any other, and a disabled one does not fall back.
fn answer(state: &State, host: &str, certificate: &str, version: Option<&str>) -> Reply {
    let mut newest_first = state.versions.get(certificate).into_iter().flatten().rev();
    match newest_first.find(|stored| version.is_none_or(|version| stored.id == version)) {
        None => error(404, "SecretNotFound", None),
        Some(stored) if !stored.is_enabled => error(403, "Forbidden", Some("SecretDisabled")),
        Some(stored) => {
            let id = format!(
                "https://{host}/secrets/{}/{}",
                certificate.split_once('/').unwrap_or_default().1,
                stored.id
            );
            let mut body = json!({"value": stored.value, "id": id, "managed": true, "attributes": {"enabled": true, "created": stored.created}});
            if let Some(exp) = state.exp {
                body["attributes"]["exp"] = json!(exp);
            }
            // The content type is optional, and a PEM file stored by hand usually has none.
            if !stored.value.contains("-----BEGIN") {
                body["contentType"] = json!("application/x-pkcs12");
            }
            reply(200, &body)
        }
    }
}

/// The line breaks and the changing id are as in real replies, and both have tripped clients up.
fn error(status: u16, code: &str, inner: Option<&str>) -> Reply {
    let message = format!(
        "The request failed.\r\nRequest id: {:x}\r\n",
        fastrand::u64(..)
    );
    let mut body = json!({"error": {"code": code, "message": message}});
    if let Some(inner) = inner {
        body["error"]["innererror"] = json!({"code": inner});
    }
    reply(status, &body)
}

fn with_header(mut reply: Reply, name: &'static str, value: &str) -> Reply {
    reply.headers_mut().insert(name, value.parse().unwrap());
    reply
}
