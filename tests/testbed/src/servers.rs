//! Servers on loopback that a handshake can meet in place of a proxy.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::aws_lc_rs::{default_provider, sign::any_supported_type},
        pki_types::PrivatePkcs8KeyDer,
        server::WebPkiClientVerifier,
        sign::{CertifiedKey, SingleCertAndKey},
        version::TLS12,
    },
};

use crate::{listen, pki::Leaf};

fn address((port, _task): (u16, tokio::task::JoinHandle<()>)) -> String {
    format!("127.0.0.1:{port}")
}

pub fn silent() -> String {
    address(listen(async |mut socket| {
        copy(&mut socket, &mut sink()).await.map(drop)
    }))
}

/// It hangs up after this long.
pub fn slow(delay: std::time::Duration) -> String {
    address(listen(move |_socket| async move {
        let _socket = _socket;
        tokio::time::sleep(delay).await;
        std::io::Result::Ok(())
    }))
}

pub fn plain_http() -> String {
    address(listen(async |mut socket| {
        let _hello = socket.read(&mut [0; 4096]).await?;
        socket.write_all(b"HTTP/1.1 400 \x1b[2J\r\n\r\n").await
    }))
}

/// It gives this chain for every name. One that `wants_a_client` speaks TLS 1.2, where a refusal fails the handshake.
pub fn tls(leaf: &Leaf, wants_a_client: bool) -> String {
    let provider = Arc::new(default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone());
    let builder = if wants_a_client {
        let mut roots = RootCertStore::empty();
        roots
            .add(leaf.chain.last().unwrap().clone().into())
            .unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .unwrap();
        builder
            .with_protocol_versions(&[&TLS12])
            .unwrap()
            .with_client_cert_verifier(verifier)
    } else {
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
    };
    let chain = leaf.chain.iter().map(|der| der.clone().into()).collect();
    let key = PrivatePkcs8KeyDer::from(leaf.key.clone()).into();
    // Unlike `with_single_cert`, this takes a key that is not the leaf's.
    let pair = CertifiedKey::new(chain, any_supported_type(&key).unwrap());
    let config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    let acceptor = TlsAcceptor::from(Arc::new(config));
    address(listen(move |socket| {
        let accepting = acceptor.accept(socket);
        async { accepting.await.map(drop) }
    }))
}
