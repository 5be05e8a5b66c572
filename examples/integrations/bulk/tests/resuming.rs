//! A job that is stopped, and run again with the same `--output`.

use std::fs;

use tempfile::TempDir;

use super::*;

struct Files {
    input: PathBuf,
    output: PathBuf,
    _folder: TempDir,
}

impl Files {
    fn with(input: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("in.jsonl"), input).unwrap();
        Self { input: path("in.jsonl"), output: path("out.jsonl"), _folder: folder }
    }

    async fn run_with(&self, flags: &[&str]) -> anyhow::Result<ExitCode> {
        let files = ["bulk", self.input.to_str().unwrap(), "-o", self.output.to_str().unwrap()];
        send_file(Args::parse_from([&files, flags].concat())).await
    }

    /// Runs the job to its end, and gives the number of chats that were answered.
    async fn run(&self, sim: Sim) -> u64 {
        let server = sim.serve().await.unwrap();
        self.run_with(&["--base-url", &server.url(), "--price", "1000,2000"]).await.unwrap();
        answered(&sim)
    }

    fn results(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.output).unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn lines_done(&self) -> Vec<u64> {
        let results = self.results().into_iter().filter(|result| result["error"].is_null());
        let mut lines = Vec::from_iter(results.map(|result| result["line"].as_u64().unwrap()));
        lines.sort_unstable();
        lines
    }
}

fn provider() -> weir_sim::Builder {
    Sim::builder().instant()
}

fn answered(sim: &Sim) -> u64 {
    sim.stats().reported.output / 10
}

#[tokio::test]
async fn a_job_that_was_stopped_pays_again_only_for_its_calls_in_flight() {
    let files = Files::with(&chats(60));
    // The first call is the health check.
    let sim = provider().fault(Fault::hang().calls(27..)).build();
    let is_half_done = async {
        while files.results().len() < 25 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        _ = files.run(sim.clone()) => panic!("it cannot have ended"),
        () = is_half_done => {}
    }
    assert_eq!(files.run(provider().build()).await, 35);
    assert_eq!(files.run(provider().build()).await, 0);
    assert_eq!(files.lines_done(), Vec::from_iter(1..=60));
    assert_eq!(files.results()[0]["cost"], 0.021);
}

#[tokio::test]
async fn a_result_that_was_cut_short_is_asked_for_again_and_no_other_is_lost() {
    let files = Files::with(&chats(3));
    files.run(provider().build()).await;
    let whole = fs::read(&files.output).unwrap();
    let last = whole[..whole.len() - 1].iter().rposition(|&byte| byte == b'\n').unwrap() + 1;
    for (len, zeros, calls) in
        [(last + 3, 0, 1), (last + 90, 0, 1), (last, 50, 1), (whole.len() - 1, 0, 0)]
    {
        fs::write(&files.output, [&whole[..len], &vec![0; zeros]].concat()).unwrap();
        assert_eq!(files.run(provider().build()).await, calls);
        assert!(fs::read(&files.output).unwrap().starts_with(&whole[..last]));
        assert_eq!(files.lines_done(), [1, 2, 3]);
    }
}

#[tokio::test]
async fn only_what_failed_or_is_new_is_sent_wherever_the_lines_have_moved() {
    let broken = chats(1).replace("sim", "broken");
    let files = Files::with(&(chats(3) + &broken));
    assert_eq!(files.run(provider().fault(Fault::status(400).model("broken")).build()).await, 3);
    // The first request now stands twice, and so wants a second answer.
    fs::write(&files.input, (broken + &chats(1) + &chats(3)).replace('\n', "\r\n")).unwrap();
    assert_eq!(files.run(provider().build()).await, 2);
    assert_eq!(files.results().len(), 6);
}

#[tokio::test]
async fn results_that_went_to_standard_output_count_by_their_line() {
    let files = Files::with(&chats(3));
    let (_, earlier) =
        run_to_text(chats(2).as_bytes(), &provider().build().serve().await.unwrap().url()).await;
    fs::write(&files.output, format!("\u{feff}{}", earlier.replace('\n', "\r\n"))).unwrap();
    assert_eq!(files.run(provider().build()).await, 1);
}

#[tokio::test]
async fn a_trial_with_the_simulator_does_not_count_as_done() {
    let files = Files::with(&chats(2));
    files.run_with(&[]).await.unwrap();
    assert_eq!(files.run(provider().build()).await, 2);
}

#[tokio::test]
async fn a_file_that_holds_anything_else_is_left_as_it_is() {
    let files = Files::with(&chats(1));
    for contents in [&chats(2), "notes", r#"{"line":1}"#, "{\"line\":\nnotes"] {
        fs::write(&files.output, contents).unwrap();
        let error = format!("{:#}", files.run_with(&[]).await.unwrap_err());
        assert!(error.ends_with("its line 1 is not a result of this program"), "{error}");
        assert_eq!(fs::read_to_string(&files.output).unwrap(), contents);
    }
}

#[test]
fn two_jobs_cannot_write_to_one_file() {
    let files = Files::with("");
    let _first = Results::open(&files.output).unwrap();
    let error = Results::open(&files.output).err().unwrap();
    assert!(format!("{error:#}").ends_with("another job is writing to it"));
}
