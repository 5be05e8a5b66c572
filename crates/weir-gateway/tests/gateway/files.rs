//! The configuration file and the flags, as people type them.

use weir_gateway::Upstream;

use crate::support::load;

#[test]
fn a_configuration_reads_the_same_with_crlf_and_a_byte_order_mark() {
    let clean = include_str!("../../../../examples/gateway/gateway.toml").replace('\r', "");
    let settings = |text: &str| format!("{:?}", load(text).unwrap());
    assert_eq!(settings(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), settings(&clean));
    assert_ne!(settings(&clean), settings(""));
}

#[test]
fn a_bad_configuration_gets_its_file_line_and_cause() {
    for (text, parts) in [
        (&b"\xef\xbb\xbf[limit]\r\n\r\nrmp = 5\r\n"[..], ["line 3", "unknown field `rmp`"]),
        (b"[limit]\nrpm = 0", ["line 2", "rpm = 0"]),
        (b"[cache]\nttl = 5m", ["line 2", "ttl = 5m"]),
        (b"[budget]\nlimit = 5", ["budget", "prices"]),
        (b"\xff\xfe[\0", ["cannot use", "UTF-8"]),
    ] {
        let error = load(text).unwrap_err();
        assert!(parts.iter().chain(&["weir.toml: "]).all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn an_upstream_is_a_plain_http_url_and_its_error_quotes_no_secret() {
    for url in ["", "host:80", "ftp://host", "http://me:secret@host", "http://host/?key=secret"] {
        let error = format!("{:#}", url.parse::<Upstream>().unwrap_err());
        assert!(error.contains("URL") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn an_error_quotes_no_key_wherever_it_was_typed() {
    for line in [
        "api_key = 'KEY'",
        "api_key_env = 'KEY'",
        "api_key_env = KEY",
        "api_key_env = \"KEY",
        "KEY",
        "KEY = 1",
        "max_wait = 'KEY'",
        "base_url = 'https://me:KEY@example.com'",
        "name = 'a' KEY",
        "[limit]\nalgorithm = 'KEY'",
        "[limit]\nper_credential = 'KEY'",
        "[limit]\nquotas = [{ requests = 1, key = 'KEY' }]",
    ] {
        let text = format!("[[routes.a]]\nmodel = 'a'\n{}", line.replace("KEY", "sk-Secret1"));
        let error = load(text).unwrap_err();
        assert!(!error.contains("Secret"), "{error}");
        assert!(error.contains("line ") || error.contains("api_key_env"), "{error}");
    }
}
