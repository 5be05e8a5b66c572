use std::sync::Arc;

use http::Version;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;

use super::{chat, failure, load};
use crate::support::{instant, isolated, listen};

/// A new self-signed certificate for `name`: a server that presents it, and its PEM text.
fn certify(name: &str) -> (TlsAcceptor, String) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    let certificate = params.self_signed(&key).unwrap();
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.into())
        .unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    (Arc::new(config).into(), certificate.pem())
}

/// Starts a provider with a certificate for `name`. Returns its origin and that certificate.
pub async fn secure_provider(name: &str) -> (String, String) {
    let ((listener, origin), (tls, pem)) = (listen().await, certify(name));
    let service = TowerToHyperService::new(instant().build());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let (handshake, service) = (tls.accept(stream), service.clone());
            tokio::spawn(async move {
                let stream = TokioIo::new(handshake.await?);
                auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
            });
        }
    });
    (origin.replace("http", "https"), pem)
}

#[tokio::test]
async fn a_trusted_certificate_works_with_either_version() {
    let (origin, pem) = secure_provider("127.0.0.1").await;
    for (builder, version) in [
        (isolated(), Version::HTTP_2),
        (isolated().http1_only(), Version::HTTP_11),
        (isolated().http2_only(), Version::HTTP_2),
    ] {
        let client = builder.root_certificates(&*pem).build().unwrap();
        assert_eq!(chat(&client, &origin).await, version);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_burst_that_negotiates_http2_passes_a_small_limit() {
    let (origin, pem) = secure_provider("127.0.0.1").await;
    let client = isolated().root_certificates(pem).max_connections_per_host(2).build().unwrap();
    load(&client, &origin, 50, 4).await;
    assert!(client.connections().reused() >= 150, "{client:?}");
}

#[tokio::test]
async fn an_untrusted_certificate_fails_with_a_clear_error() {
    let (origin, _) = secure_provider("127.0.0.1").await;
    let error = failure(&isolated().build().unwrap(), &origin).await;
    let host = origin.trim_start_matches("https://");
    assert!(error.is_connect());
    assert_eq!(
        error.to_string(),
        format!("cannot connect to {host}: invalid peer certificate: UnknownIssuer")
    );
}

#[tokio::test]
async fn a_certificate_for_another_name_fails() {
    let (origin, pem) = secure_provider("other.test").await;
    let error = failure(&isolated().root_certificates(pem).build().unwrap(), &origin).await;
    assert!(error.to_string().contains("certificate not valid for name"), "{error}");
}

#[tokio::test]
async fn a_bundle_saved_on_windows_is_trusted_whole() {
    let (first, second) = (secure_provider("127.0.0.1").await, secure_provider("localhost").await);
    let bundle = format!("\u{feff}{}\n{}\n", first.1, second.1).replace('\n', "\r\n");
    let client = isolated().root_certificates(bundle).build().unwrap();
    chat(&client, &first.0).await;
    chat(&client, &second.0.replace("127.0.0.1", "localhost")).await;
}
