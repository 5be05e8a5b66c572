//! An absurd usage shuts no lane, and invented names get round no limit.

use super::*;

#[tokio::test(start_paused = true)]
async fn usage_is_replaced_by_an_estimate_only_if_it_is_absurd() {
    for (tokens, is_believed) in [(4_294_967_295_u64, false), (9_000_000, true)] {
        let usage = serde_json::json!({ "prompt_tokens": 10, "completion_tokens": tokens });
        let body = serde_json::json!({ "choices": [{ "text": "A" }], "usage": usage });
        let odd = Fault::status(200).body(body.to_string()).calls(1..=1);
        let client = weir("limit.tpd = 100_000_000").layer(always(odd));
        let answer = send(&client, chat().max_tokens(100)).await;
        let usage = answer.report().outcome().await.usage().unwrap();
        assert_eq!(
            (usage.output_tokens() > 100, !usage.is_estimated()),
            (is_believed, is_believed)
        );
        assert_served_within(&send(&client, chat()).await, secs(0));
    }
}

#[tokio::test(start_paused = true)]
async fn invented_models_do_not_free_a_configured_one_from_its_limits() {
    for table in ["models.real = { rpm = 5 }", "models.'re*' = { rpm = 5 }"] {
        let sim = always(Fault::status(404).calls(..=30));
        let weir = weir(&format!("[limit]\nrpd = 1000\nmax_lanes = 10\nmax_wait = '0s'\n{table}"));
        let client = weir.layer(sim);
        send_all(&client, (0..30).map(|number| chat().model(&format!("junk-{number}")))).await;
        let answers = send_all(&client, vec![chat().model("real"); 30]).await;
        assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 5, "{table}");

        after(secs(2), send(&client, chat().model("unlisted"))).await;
        assert!(weir.snapshot().lanes().iter().any(|lane| lane.name().ends_with("/unlisted")));
    }
}
