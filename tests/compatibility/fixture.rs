//! What a release left in Redis, saved to a file and put back.
//!
//! A fixture has each key with its bytes in base64, as the release wrote them. Those bytes hold
//! times, and would soon count as long expired. So restoring moves every time in them forward by
//! the age of the fixture, and changes nothing else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use redis::Commands;
use serde::{Deserialize, Serialize};

use crate::fleet::Fleet;

/// The commit that wrote the fixtures, which names their folder. `.ci/released` builds the same.
const RELEASE: &str = "57a5df9";

#[derive(Serialize, Deserialize)]
pub struct Fixture {
    /// In milliseconds since the Unix epoch.
    saved_at: u64,
    /// The fields of each hash, by its key.
    records: BTreeMap<String, BTreeMap<String, String>>,
    /// Each cached answer, by its key.
    answers: BTreeMap<String, String>,
}

impl Fixture {
    /// All that is in Redis now, but for the leases and the list of processes, which last seconds.
    pub fn capture(fleet: &Fleet) -> Self {
        let mut redis = fleet.connect();
        let mut records = BTreeMap::new();
        for key in fleet.record_keys() {
            let fields: BTreeMap<String, Vec<u8>> = redis.hgetall(&key).unwrap();
            let fields =
                fields.into_iter().map(|(name, bytes)| (name, BASE64_STANDARD.encode(bytes)));
            records.insert(key, fields.collect());
        }
        let mut answers = BTreeMap::new();
        for key in fleet.keys("answer") {
            let entry: Vec<u8> = redis.get(&key).unwrap();
            answers.insert(key, BASE64_STANDARD.encode(entry));
        }
        Self { saved_at: unix_millis(), records, answers }
    }

    /// Writes the file unless there is one, since what a release wrote never changes.
    pub fn save_if_new(&self, name: &str) {
        let path = path_of(name);
        if !path.exists() {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, serde_json::to_string_pretty(self).unwrap() + "\n").unwrap();
        }
    }

    pub fn load(name: &str) -> Self {
        let path = path_of(name);
        let text = std::fs::read_to_string(&path)
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        serde_json::from_str(&text).unwrap()
    }

    /// Puts it all into Redis, as if it had been saved `age` ago.
    pub fn restore(&self, fleet: &Fleet, age: Duration) {
        let mut redis = fleet.connect();
        let shift = unix_millis() as i64 - age.as_millis() as i64 - self.saved_at as i64;
        for (key, fields) in &self.records {
            for (name, encoded) in fields {
                let () = redis.hset(key, name, BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
            }
            let mut script = redis::cmd("EVAL");
            script.arg(include_str!("shift_times.lua")).arg(1).arg(key).arg(shift);
            script.exec(&mut redis).unwrap();
        }
        for (key, encoded) in &self.answers {
            let mut entry = BASE64_STANDARD.decode(encoded).unwrap();
            shift_entry(key, &mut entry, shift);
            let () = redis.set(key, entry).unwrap();
        }
    }
}

/// Where a cache entry has its check and its time. `docs/formats.md` gives the layout.
const CHECK: std::ops::Range<usize> = 1..17;
const TIME: std::ops::Range<usize> = 17..25;

/// Moves the time of a cache entry. Its check covers the time, and so is made anew.
fn shift_entry(key: &str, entry: &mut [u8], shift: i64) {
    // This shows that the new check is the one that the release would have written at that time.
    assert_eq!(entry[CHECK], check_of(key, entry), "{key} is not as the release wrote it");
    let time = i64::from_be_bytes(entry[TIME].try_into().unwrap());
    entry[TIME].copy_from_slice(&(time + shift).to_be_bytes());
    let check = check_of(key, entry);
    entry[CHECK].copy_from_slice(&check);
}

fn check_of(key: &str, entry: &[u8]) -> Vec<u8> {
    let identity = blake3::Hash::from_hex(key.split(['{', '}']).nth(1).unwrap()).unwrap();
    let mut hasher = blake3::Hasher::new_keyed(identity.as_bytes());
    hasher.update(&entry[TIME.end..]).update(&entry[TIME]);
    hasher.finalize().as_bytes()[..CHECK.len()].to_vec()
}

fn path_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{RELEASE}/{name}.json"))
}

fn unix_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}
