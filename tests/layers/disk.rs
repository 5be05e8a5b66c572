//! The cache on disk. The gateway's tests kill a process that uses it, and read its warnings.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tower::Layer;
use tower_weir::{BatchLayer, CacheLayer, Config, Scope, Source, WeirLayer};
use weir_sim::{Chat, Embed, Sim};

use crate::support::*;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("answers.db")
    }

    fn cache(&self) -> CacheLayer {
        CacheLayer::new(secs(3600)).path(self.file())
    }
}

/// Runs `program` on a runtime of its own, which ends as soon as the program does.
fn run<T>(program: impl AsyncFnOnce(Sim) -> T) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async { program(Sim::new()).await })
}

/// How many calls reach the provider when a program makes this one and ends.
fn calls_for(cache: CacheLayer, request: impl IntoRequest) -> u64 {
    run(async |sim| {
        assert!(send(&cache.layer(sim.clone()), request).await.is_ok());
        sim.stats().calls
    })
}

fn warnings_for(path: &Path) -> Vec<String> {
    let config: Config =
        serde_json::from_value(serde_json::json!({ "cache": { "path": path } })).unwrap();
    config.warnings().iter().map(ToString::to_string).collect()
}

#[test]
fn the_next_run_gets_the_last_answers_of_this_one() {
    let folder = Folder::new();
    let chats = || (0..300).map(|n| Chat::new(n.to_string()).field("stream", n % 2 == 0));
    let first = run(async |sim| send_all(&folder.cache().layer(sim), chats()).await);
    let second = run(async |sim| send_all(&folder.cache().layer(sim), chats()).await);
    for (first, second) in first.iter().zip(&second) {
        assert_eq!((&second.body, second.report().source()), (&first.body, Source::Cache));
    }
}

#[test]
fn another_key_does_not_get_the_answer() {
    let folder = Folder::new();
    for (key, calls) in [("Bearer a", 1), ("Bearer b", 1), ("Bearer a", 0)] {
        assert_eq!(calls_for(folder.cache(), chat().header("authorization", key)), calls);
    }
}

#[test]
fn a_call_with_no_credential_uses_it_only_for_a_loopback_host_or_under_a_scope() {
    for (origin, scope, is_kept) in [
        ("http://127.0.0.1:8080", None, true),
        ("http://LOCALHOST", None, true),
        ("http://[::1]:8080", None, true),
        ("http://localhost.example.com", None, false),
        ("http://example.com", Some(Scope::new("job")), true),
    ] {
        let folder = Folder::new();
        let request = || {
            let mut request = chat().to(origin).request();
            request.headers_mut().remove("authorization");
            if let Some(scope) = &scope {
                request.extensions_mut().insert(scope.clone());
            }
            request
        };
        calls_for(folder.cache(), request());
        assert_eq!(calls_for(folder.cache(), request()), u64::from(!is_kept), "{origin}");
    }
}

#[test]
fn an_answer_from_the_disk_keeps_its_age_in_memory() {
    let folder = Folder::new();
    calls_for(folder.cache(), chat());
    run(async |sim| {
        let client = folder.cache().layer(sim);
        let source =
            async |wait| after(wait, async { send(&client, chat()).await }).await.report().source();
        assert_eq!(source(secs(3000)).await, Source::Cache);
        assert_eq!(source(Duration::ZERO).await, Source::Cache);
        assert_eq!(source(secs(700)).await, Source::Provider);
    });
}

#[test]
fn each_input_of_a_batch_is_kept() {
    let folder = Folder::new();
    let input_tokens = |inputs: [&'static str; 2]| {
        run(async |sim| {
            let weir = WeirLayer::new().with_cache(folder.cache()).with_batch(BatchLayer::new());
            assert!(send(&weir.layer(sim.clone()), Embed::new(inputs)).await.is_ok());
            sim.stats().input
        })
    };
    assert_eq!((input_tokens(["a", "b"]), input_tokens(["b", "c"])), (2, 1));
}

#[test]
fn the_file_stays_within_its_bound() {
    let folder = Folder::new();
    let cache = || folder.cache().max_disk_bytes(100_000);
    let chats = Vec::from_iter((0..60).map(|n| Chat::new(n.to_string()).output_tokens(1000)));
    run(async |sim| {
        let client = cache().layer(sim);
        for chat in &chats {
            send(&client, chat).await;
        }
        send(&client, chat().output_tokens(50_000)).await;
    });
    assert!(fs::metadata(folder.file()).unwrap().len() <= 100_000);
    assert_eq!((calls_for(cache(), &chats[59]), calls_for(cache(), &chats[0])), (0, 1));
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_the_file_and_its_log() {
    use std::os::unix::fs::PermissionsExt;

    for exists in [false, true] {
        let folder = Folder::new();
        if exists {
            fs::write(folder.file(), "").unwrap();
        }
        let cache = folder.cache();
        calls_for(cache.clone(), chat());
        let files = fs::read_dir(folder.0.path()).unwrap();
        let modes =
            files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(Vec::from_iter(modes), [0o600; 3]);
    }
}

#[test]
fn a_file_that_is_not_ours_is_left_as_it_is() {
    for contents in ["\n", "my notes", &"a long report\n".repeat(1000)] {
        let folder = Folder::new();
        fs::write(folder.file(), contents).unwrap();
        assert_eq!(calls_for(folder.cache(), chat()), 1);
        assert!(warnings_for(&folder.file())[0].contains("is not a tower-weir cache"));
        assert_eq!(fs::read_to_string(folder.file()).unwrap(), contents);
        assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_damaged_file_costs_misses_and_never_gives_a_wrong_answer() {
    let folder = Folder::new();
    let answer = || run(async |sim| send(&folder.cache().layer(sim), chat()).await);
    let right = answer().body;
    let intact = fs::read(folder.file()).unwrap();
    let mut rng = fastrand::Rng::with_seed(7);
    for round in 0..40 {
        let mut damaged = intact.clone();
        let start = rng.usize(..damaged.len() - 500);
        match round % 2 {
            0 => rng.fill(&mut damaged[start..start + 500]),
            _ => damaged.truncate(start),
        }
        fs::write(folder.file(), damaged).unwrap();
        assert_eq!(answer().body, right);
    }
}

#[test]
fn a_path_that_cannot_be_used_costs_misses_and_is_warned_of() {
    let folder = Folder::new();
    for path in [folder.0.path().join("missing/answers.db"), folder.0.path().to_owned()] {
        assert_eq!(calls_for(CacheLayer::new(secs(5)).path(&path), chat()), 1);
        assert!(warnings_for(&path)[0].starts_with("`cache.path` names"));
    }
    assert_eq!(warnings_for(&folder.file()), [""; 0]);
    assert!(!folder.file().exists());
}

#[test]
fn a_size_with_no_path_is_an_error() {
    let config = toml::from_str("cache.max_disk_bytes = 1_000_000").unwrap();
    assert!(WeirLayer::from_config(config).unwrap_err().to_string().contains("needs a `path`"));
}
