//! Exchanges that were recorded from the real providers.

use std::path::Path;

use http::Request;
use serde_json::Value;
use tower_weir::Verdict;

use crate::support::*;

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn headers(message: &Value) -> impl Iterator<Item = (&str, &str)> {
    message["headers"].as_object().unwrap().iter().map(|(name, value)| (&**name, text(value)))
}

fn request(sent: &Value) -> Request<String> {
    let start = Request::builder().method(text(&sent["method"])).uri(text(&sent["url"]));
    let request = headers(sent).fold(start, |request, (name, value)| request.header(name, value));
    request.body(text(&sent["body"]).to_owned()).unwrap()
}

fn script(answer: &Value) -> Script {
    let start = Script::json(answer["status"].as_u64().unwrap() as u16, text(&answer["body"]));
    headers(answer).fold(start, |script, (name, value)| script.header(name, value))
}

#[tokio::test(start_paused = true)]
#[ignore = "reads the recordings in ../shared"]
async fn every_recording_reads_as_expected_and_passes_unchanged_in_any_framing() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/exchanges");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension() == Some("json".as_ref())).collect();
    assert_eq!(paths.len(), 24);
    for path in paths {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let exchange: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let (request, script) = (request(&exchange["request"]), script(&exchange["response"]));
        let (reading, expect) =
            (Reading::of_any_framing(&request, &script).await, &exchange["expect"]);

        let verdict = match name {
            _ if expect["complete"] == true => Verdict::Success,
            "azure-429" | "gemini-429" => Verdict::Throttled,
            _ => Verdict::CallerError,
        };
        assert_eq!((reading.verdict, reading.error), (verdict, None), "{name}");
        assert_eq!(reading.is_cached, expect["complete"], "{name}");

        let reported = reading.usage.filter(|usage| !usage.is_estimated());
        let counts = reported.map(|usage| (usage.input_tokens(), usage.output_tokens()));
        let output = expect["output_tokens"].as_u64().unwrap_or(0);
        assert_eq!(counts, expect["input_tokens"].as_u64().map(|input| (input, output)), "{name}");
    }
}
