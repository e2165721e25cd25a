//! The proxy, and the HTTPS server at the far end of each of its tunnels.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, LazyLock},
};

use http_body_util::BodyExt;
use hyper::{Method, Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivatePkcs8KeyDer},
};

use super::{State, entra, key_vault};
use crate::pki::Leaf;

pub(super) type Reply = Response<String>;

/// The real clouds' names are here so that a test can see which one kvtls asks for.
static TLS: LazyLock<TlsAcceptor> = LazyLock::new(|| {
    let leaf = Leaf::new(&[
        "*.vault.test",
        "login.test",
        "*.vault.azure.net",
        "login.microsoftonline.com",
        "*.vault.usgovcloudapi.net",
        "login.microsoftonline.us",
        "*.vault.azure.cn",
        "login.chinacloudapi.cn",
    ]);
    let (chain, key) = (
        leaf.chain.into_iter().map(Into::into).collect(),
        PrivatePkcs8KeyDer::from(leaf.key),
    );
    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    Arc::new(
        builder
            .with_no_client_auth()
            .with_single_cert(chain, key.into())
            .unwrap(),
    )
    .into()
});

pub(super) async fn proxy(stream: TcpStream, state: Arc<Mutex<State>>) -> Result<(), hyper::Error> {
    let service = service_fn(|request| answer(request, state.clone()));
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> Result<Reply, hyper::Error> {
    match *request.method() {
        Method::CONNECT => {
            let host = request.uri().host().unwrap_or_default().to_owned();
            state.lock().hosts.push(host.clone());
            tokio::spawn(tunnel(request, host, state));
            Ok(Response::default())
        }
        Method::PUT => key_vault::import(request, &state).await,
        _ => Ok(entra::managed_identity(&request, &mut state.lock())),
    }
}

async fn tunnel(
    connect: Request<Incoming>,
    host: String,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let stream = TLS
        .accept(TokioIo::new(
            hyper::upgrade::on(connect)
                .await
                .map_err(io::Error::other)?,
        ))
        .await?;
    let service = service_fn(|request| route(request, &host, &state));
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

async fn route(request: Request<Incoming>, host: &str, state: &Mutex<State>) -> io::Result<Reply> {
    if !host.starts_with("login.") {
        return key_vault::get_secret(&request, host, state).await;
    }
    let path = request.uri().path().to_owned();
    let form = fields(
        &request
            .into_body()
            .collect()
            .await
            .map_err(io::Error::other)?
            .to_bytes(),
    );
    Ok(entra::token(&path, &form, &mut state.lock()))
}

pub(super) fn fields(encoded: &[u8]) -> HashMap<String, String> {
    form_urlencoded::parse(encoded).into_owned().collect()
}

pub(super) fn reply(status: u16, body: &Value) -> Reply {
    Response::builder()
        .status(status)
        .header("content-type", "application/json")
        .body(body.to_string())
        .unwrap()
}
