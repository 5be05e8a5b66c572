//! The file of results, which is also the record of what is done.
//!
//! Each result is appended by one write as soon as it is known. So a job that is killed has lost
//! only its calls in flight, and the next run reads the file to skip the rest.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::line::Line;

/// How every result begins.
const START: &[u8] = br#"{"line":"#;

/// Names a request by what it asks, so that it is still known after lines were added or moved.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestId(u128);

/// Gives the requests of an input their ids, in order.
pub struct Namer {
    /// Answers from the simulator must not pass for real ones when the job is run in earnest.
    is_simulated: bool,
    /// How often each request has come so far. One that is asked twice wants two answers.
    seen: HashMap<RequestId, u32>,
}

/// What earlier runs have done.
#[derive(Default)]
pub struct Done {
    requests: HashSet<RequestId>,
    /// Results that were written to standard output have only the number of their line.
    lines: HashSet<usize>,
    pub cost: f64,
}

#[derive(Deserialize)]
struct Earlier {
    line: usize,
    request: Option<String>,
    error: Option<IgnoredAny>,
    response: Option<IgnoredAny>,
    cost: Option<f64>,
}

impl RequestId {
    fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        let mut id = [0; 16];
        hasher.finalize_xof().fill(&mut id);
        Self(u128::from_be_bytes(id))
    }

    pub fn to_hex(self) -> String {
        format!("{:032x}", self.0)
    }
}

impl Namer {
    pub fn new(is_simulated: bool) -> Self {
        Self { is_simulated, seen: HashMap::new() }
    }

    pub fn name(&mut self, line: &Line) -> RequestId {
        let custom_id = line.custom_id.as_ref().map_or("", |id| id.get());
        let path = line.path.as_deref().unwrap_or_default();
        let asked = RequestId::of(&[custom_id, path, &line.body].map(str::as_bytes));
        let times = self.seen.entry(asked).or_default();
        *times += 1;
        RequestId::of(&[&asked.0.to_le_bytes(), &times.to_le_bytes(), &[self.is_simulated.into()]])
    }
}

impl Done {
    pub fn has(&self, request: RequestId, line: usize) -> bool {
        self.requests.contains(&request) || self.lines.contains(&line)
    }

    pub fn answers(&self) -> usize {
        self.requests.len() + self.lines.len()
    }

    /// A line that failed is not done, and is tried again.
    fn add(&mut self, json: &[u8]) -> anyhow::Result<()> {
        let earlier: Earlier = serde_json::from_slice(json)?;
        ensure!(earlier.error.is_some() || earlier.response.is_some());
        self.cost += earlier.cost.unwrap_or_default();
        match earlier.request {
            _ if earlier.error.is_some() => {}
            Some(id) => _ = self.requests.insert(RequestId(u128::from_str_radix(&id, 16)?)),
            None => _ = self.lines.insert(earlier.line),
        }
        Ok(())
    }
}

/// A file of results, open for appending.
pub struct Results {
    pub file: File,
    pub done: Done,
}

impl Results {
    /// Opens or makes the file. No other job can use it until this one ends.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another job is writing to it"),
                locked => locked?,
            }
            let done = read(&mut file)?;
            Ok(Self { file, done })
        };
        open().with_context(|| format!("cannot use {} for the results", path.display()))
    }
}

/// Reads the results so far, and leaves the file ready for the next line.
fn read(file: &mut File) -> anyhow::Result<Done> {
    let mut done = Done::default();
    let mut reader = BufReader::new(&*file);
    let mut bytes = Vec::new();
    let mut complete = 0;
    for number in 1.. {
        bytes.clear();
        let len = reader.read_until(b'\n', &mut bytes)?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let is_result = json.is_empty() || done.add(json).is_ok();
        match (is_result, bytes.ends_with(b"\n")) {
            (true, true) => complete += len as u64,
            (true, false) if len == 0 => break,
            (true, false) => return Ok(file.write_all(b"\n").map(|()| done)?),
            (false, false) if is_cut_short(json) => {
                return Ok(file.set_len(complete).map(|()| done)?);
            }
            (false, _) => bail!("its line {number} is not a result of this program"),
        }
    }
    Ok(done)
}

/// True for the start of a result, as a kill or a full disk leaves. A power cut may add zeros.
fn is_cut_short(json: &[u8]) -> bool {
    let written = json.split(|&byte| byte == 0).next().unwrap_or_default();
    let is_json = serde_json::from_slice::<IgnoredAny>(json).is_ok();
    !is_json && (written.starts_with(START) || START.starts_with(written))
}
