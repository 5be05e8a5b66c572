use serde_json::{Value, json};
use weir_sim::{Fault, Sim};

use super::*;

mod resuming;

/// Runs a job with its waits a thousand times shorter. The outcomes are in the input's order.
async fn run(input: &[u8], origin: &str) -> (Totals, Vec<Value>) {
    let (totals, output) = run_to_text(input, origin).await;
    let outcomes = output.lines().map(serde_json::from_str::<Value>);
    let mut outcomes = Vec::from_iter(outcomes.map(Result::unwrap));
    outcomes.sort_by_key(|outcome| outcome["line"].as_u64());
    (totals, outcomes)
}

async fn run_to_text(input: &[u8], origin: &str) -> (Totals, String) {
    let args = Args::parse_from(["bulk", "unused"]);
    let pool = Client::builder().no_proxy().build().unwrap();
    let client = layers(&args, Duration::from_millis(1), ProgressBar::hidden()).layer(pool);
    let base_url = format!("{origin}/v1/");
    let job = Job {
        client,
        base_url,
        is_simulated: false,
        done: None,
        path: args.path,
        authorization: None,
        read_ahead: 1_000,
    };
    let mut output = Vec::new();
    let totals = job.run(lines(input), &mut output, &ProgressBar::hidden()).await.unwrap();
    (totals, String::from_utf8(output).unwrap())
}

fn chats(count: usize) -> String {
    (0..count).map(|n| format!("{}\n", weir_integration_examples::chat(&n.to_string()))).collect()
}

#[tokio::test]
async fn the_sample_gives_the_same_requests_however_it_was_saved() {
    let sample = include_str!("../sample.jsonl");
    let mut sent = Vec::new();
    for input in [sample, sample.trim_end(), &format!("\u{feff}{sample}\n").replace('\n', "\r\n")] {
        let sim = Sim::builder().instant().build();
        let (totals, outcomes) = run(input.as_bytes(), &sim.serve().await.unwrap().url()).await;
        assert_eq!(totals, Totals { succeeded: 5, failed: 0 });
        assert_eq!(outcomes[4]["custom_id"], "vector");
        assert_eq!(outcomes[4]["response"]["data"][0]["object"], "embedding");

        let requests = sim.requests().into_iter();
        let mut requests = Vec::from_iter(requests.map(|r| (r.uri().to_string(), r.into_body())));
        requests.sort();
        sent.push(requests);
    }
    assert!(
        sent[0].contains(&("/v1/chat/completions".into(), sample.lines().next().unwrap().into()))
    );
    assert!(sent.iter().all(|requests| *requests == sent[0]));
}

#[tokio::test]
async fn a_bad_line_is_reported_by_its_number_and_does_not_stop_the_rest() {
    let server = Sim::builder().instant().build().serve().await.unwrap();
    let bad: [(&[u8], _); 6] = [
        (b"{\"model\": ", "EOF while parsing a value at column 9"),
        (b"[1, 2, 3]", "not a JSON object"),
        (b"{\"model\": \"caf\xe9\"}", "not UTF-8 text"),
        (b"{\"custom_id\": 1}", "a line with a custom_id needs a body"),
        (b"{\"url\": \"v1/embeddings\", \"body\": {}}", "url must start with /"),
        (b"{\"model\": \"sim\"}", "400 Bad Request: "),
    ];
    let input =
        [b"\n", &*bad.map(|(line, _)| line).join(&b'\n'), b"\n", chats(1).as_bytes()].concat();
    let (totals, outcomes) = run(&input, &server.url()).await;

    assert_eq!(totals, Totals { succeeded: 1, failed: 6 });
    for (index, (_, why)) in bad.iter().enumerate() {
        assert_eq!(outcomes[index]["line"], index + 2);
        assert!(outcomes[index]["error"].as_str().unwrap().starts_with(why), "{}", outcomes[index]);
    }
    assert_eq!((&outcomes[6]["line"], &outcomes[6]["error"]), (&json!(8), &Value::Null));
}

#[tokio::test]
async fn a_job_of_any_size_waits_out_an_outage() {
    for (count, fault) in
        [(2, Fault::status(503)), (300, Fault::status(503)), (300, Fault::disconnect())]
    {
        let outage = fault.during(..Duration::from_millis(300));
        let sim = Sim::builder().instant().fault(outage).build();
        let (totals, _) = run(chats(count).as_bytes(), &sim.serve().await.unwrap().url()).await;
        assert_eq!(totals, Totals { succeeded: count as u64, failed: 0 });
        assert_eq!(sim.stats().succeeded, count as u64);
    }
}

#[tokio::test]
async fn a_hint_beyond_the_longest_delay_is_waited_for() {
    let fault = Fault::status(503).header("retry-after", "1").calls(1..=1);
    let sim = Sim::builder().instant().fault(fault).build();
    let (totals, _) = run(chats(1).as_bytes(), &sim.serve().await.unwrap().url()).await;
    assert_eq!((totals.succeeded, sim.stats().calls), (1, 2));
}

#[tokio::test]
async fn a_line_that_always_fails_is_given_up() {
    let sim = Sim::builder().instant().fault(Fault::status(500).model("broken")).build();
    let input = chats(1).replace("sim", "broken") + &chats(3);
    let (totals, outcomes) = run(input.as_bytes(), &sim.serve().await.unwrap().url()).await;
    assert_eq!(totals, Totals { succeeded: 3, failed: 1 });
    assert!(outcomes[0]["error"].as_str().unwrap().starts_with("500"));
}

#[tokio::test]
async fn an_answer_and_an_id_are_written_on_one_line_with_every_digit() {
    let answer = "{\r\n  \"z\": 0.12345678901234567890123,\n  \"a\": \" x \"\n}\n";
    let sim = Sim::builder().instant().fault(Fault::status(200).body(answer)).build();
    let input = br#"{"custom_id": 123456789012345678901234567890, "body": {}}"#;
    let (_, output) = run_to_text(input, &sim.serve().await.unwrap().url()).await;
    assert_eq!(
        output.trim_end(),
        r#"{"line":1,"custom_id":123456789012345678901234567890,"response":{"z": 0.12345678901234567890123,"a": " x "}}"#
    );
}

#[tokio::test]
async fn a_stream_that_ends_in_an_error_fails_its_line() {
    let sim = Sim::builder().instant().fault(Fault::error_event_after(3)).build();
    let input = weir_sim::Chat::new("Hi").stream().body();
    let (totals, outcomes) = run(&input, &sim.serve().await.unwrap().url()).await;
    assert_eq!(totals, Totals { succeeded: 0, failed: 1 });
    assert!(outcomes[0]["response"].as_str().unwrap().starts_with("data: "));
}
