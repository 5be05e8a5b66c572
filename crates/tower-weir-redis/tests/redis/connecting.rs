//! URLs, passwords and TLS.

use std::process::Command;

use tower_weir_redis::RedisStore;
use weir_local_redis::Redis;

use crate::support::*;

async fn error(url: &str) -> String {
    let error = RedisStore::connect(url).await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    error.to_string()
}

async fn assert_works(url: &str) {
    let store = patient().connect(url).await.unwrap();
    assert!(!format!("{store:?}").contains("hunter2"));
    let clients = [(); 2].map(|()| over(&instant(), &store, strict().rpm(3)));
    assert_eq!(burst(&clients, &chat(), 6).await, 3);
}

#[tokio::test]
async fn a_bad_url_is_an_error_that_shows_a_good_one() {
    for url in ["", "localhost:6379", "http://:hunter2@127.0.0.1", "redis://:hunter2@127.0.0.1/x"] {
        assert!(error(url).await.contains("should be like redis://"), "{url}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_is_not_there_is_named() {
    let mut redis = Redis::start();
    redis.kill();
    let address = format!("127.0.0.1:{}", redis.port());
    let error = error(&format!("redis://:hunter2@{address}")).await;
    assert!(error.starts_with(&format!("cannot use Redis at {address}")), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_url_gives_the_user_the_password_and_the_database() {
    let user = ["--user", "weir", "on", ">hunter2/@", "~weir:*", "+@all", "-@dangerous"];
    let redis = Redis::with(&[&["--requirepass", "other"], &user[..]].concat());
    let url = |credentials| format!("redis://{credentials}127.0.0.1:{}", redis.port());
    for wrong in ["", ":hunter2@", "weir:hunter2@"] {
        let error = error(&url(wrong)).await;
        assert!(error.contains("another user or password"), "{wrong}: {error}");
    }
    assert_works(&(url("weir:hunter2%2F%40@") + "/2\r\n")).await;
}

/// Roots come from the environment, so the test runs itself again with its own.
#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn tls_works_with_a_trusted_certificate_only() {
    if let Ok(url) = std::env::var("WEIR_TEST_TLS_URL") {
        return assert_works(&url).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let [cert, key] =
        ["cert.pem", "key.pem"].map(|it| folder.path().join(it).display().to_string());
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let mut openssl = Command::new("openssl");
    openssl.args(request.split_whitespace()).args(["-out", &cert, "-keyout", &key]);
    assert!(openssl.output().unwrap().status.success());
    let tls = ["--port", "0", "--tls-port", "PORT", "--tls-auth-clients", "no"];
    let redis =
        Redis::with(&[&tls[..], &["--tls-cert-file", &cert, "--tls-key-file", &key]].concat());
    let url = format!("rediss://127.0.0.1:{}", redis.port());
    assert!(error(&url).await.contains("certificate"));

    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--ignored", "tls_works"]).env("SSL_CERT_FILE", cert).env("WEIR_TEST_TLS_URL", url);
    let output = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(output.contains("1 passed"), "{output}");
}
