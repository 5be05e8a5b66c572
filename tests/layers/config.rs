//! What a configuration is warned of, and what its errors give away.

use tower_weir::{Config, WeirLayer};

fn warnings(text: &str) -> Vec<String> {
    let config: Config = toml::from_str(text).unwrap();
    let warnings = config.warnings().iter().map(ToString::to_string).collect();
    drop(WeirLayer::from_config(config).expect("a warning is no error"));
    warnings
}

#[test]
fn a_file_that_sets_nothing_is_warned_of() {
    for text in ["", "\u{feff}", "\r\n# Only a comment.\r\n"] {
        assert!(warnings(text)[0].starts_with("the configuration is empty"), "{text:?}");
    }
    assert_eq!(warnings("[limit]"), [""; 0]);
    assert_eq!(Config::default().warnings(), []);
    assert_eq!(serde_json::from_str::<Config>("{}").unwrap().warnings().len(), 1);
}

#[test]
fn a_wildcard_inside_a_name_is_warned_of_in_every_table() {
    for (text, key) in [
        ("limit.models.'NAME'.rpm = 5", r#"limit.models."gpt-*-mini""#),
        ("limit.pools = [{ models = ['a', 'NAME'], rpm = 5 }]", "limit.pools[0].models[1]"),
        ("timeout.models.'NAME'.idle = '5s'", r#"timeout.models."gpt-*-mini""#),
        ("prices.'NAME'.input = 1", r#"prices."gpt-*-mini""#),
        ("routes.'NAME' = [{ model = 'a' }, { model = 'b' }]", r#"routes."gpt-*-mini""#),
    ] {
        let found = warnings(&text.replace("NAME", "gpt-*-mini"));
        assert!(
            found.len() == 1 && found[0].starts_with(&format!("`{key}` matches no")),
            "{found:?}"
        );
        assert_eq!(warnings(&text.replace("NAME", "gpt-*")), [""; 0]);
    }
}

#[test]
fn an_error_does_not_quote_a_key_that_was_typed_in_the_wrong_place() {
    let url = "https://example.com/v1?key=sk-0123456789abcdef#";
    let text = format!(r#"{{"routes": {{"a": [{{"model": "a", "base_url": "{url}"}}]}}}}"#);
    for text in
        [text.replace("https", "htps"), r#"{"limit": {"rpm": "sk-0123456789abcdef"}}"#.into()]
    {
        let error = serde_json::from_str::<Config>(&text).unwrap_err().to_string();
        assert!(error.contains("expected a") && !error.contains("sk-"), "{error}");
    }
}
