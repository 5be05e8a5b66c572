//! The file's format, and the blocking calls that read and write it.
//!
//! It is in SQLite's write-ahead mode, so readers never wait for a writer, and a process that is
//! killed loses only what it had not committed. Rows are numbered as they are written, and the
//! oldest make room for the new. A hit therefore writes nothing.
//!
//! Only SQLite may open the file once it exists. Closing any other handle on it would release the
//! locks of every connection in this process.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior};

use super::trouble::Trouble;
use crate::support::store::identity::Identity;

/// Marks a file as ours, in SQLite's header. It spells "weir".
const APPLICATION_ID: i32 = 0x7765_6972;

/// The version of the tables, in the header's `user_version`. Users keep their files from one
/// release to the next, so every released version must stay readable.
const FORMAT: i32 = 1;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS answers (
        id INTEGER PRIMARY KEY,
        identity BLOB NOT NULL UNIQUE,
        expires INTEGER NOT NULL,
        entry BLOB NOT NULL
    )";

/// What the write-ahead log is cut back to. SQLite empties it into the file at about this size.
const LOG_BYTES: i64 = 4 << 20;

/// Expired rows that are removed for each row that is written. More than one lets the file catch
/// up, and few keep a write short.
const EXPIRED_FOR_EACH_WRITE: usize = 4;

/// The pause before another try at a lock for which SQLite itself does not wait.
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// Held while a file is made, so that no connection has locks on it when its handle is closed.
static CREATING: Mutex<()> = Mutex::new(());

/// One entry to be written.
pub(super) struct Row {
    pub(super) identity: Identity,
    /// In seconds since the Unix epoch.
    pub(super) expires: i64,
    pub(super) entry: Bytes,
}

/// One connection to the file.
pub(super) struct Database(Connection);

#[derive(PartialEq)]
enum Contents {
    Nothing,
    Cache,
}

impl Database {
    /// Opens the file, and makes it first if it is missing or empty. A lock is waited for as long
    /// as `patience`.
    pub(super) fn open(path: &Path, patience: Duration) -> Result<Self, Trouble> {
        create_if_missing(path)?;
        let mut database = Self::connect(path, patience)?;
        if database.contents(path)? == Contents::Nothing {
            keep_private(path)?;
            database.make_tables()?;
        }
        database.allow_shrinking()?;
        database.start_log(patience)?;
        Ok(database)
    }

    /// Finds what would keep the file from being used, without making it.
    pub(super) fn examine(path: &Path, patience: Duration) -> Result<(), Trouble> {
        if path.try_exists()? {
            return Self::connect(path, patience)?.contents(path).map(drop);
        }
        match std::path::absolute(path)?.parent() {
            Some(folder) if folder.is_dir() => Ok(()),
            _ => Err(Trouble::Other("its folder does not exist".to_owned())),
        }
    }

    pub(super) fn read(&self, identity: Identity) -> Result<Option<Bytes>, Trouble> {
        let mut select = self.0.prepare_cached("SELECT entry FROM answers WHERE identity = ?")?;
        let entry = select.query_row([identity.as_bytes()], |row| row.get::<_, Vec<u8>>(0));
        Ok(entry.optional()?.map(Bytes::from))
    }

    /// Writes `rows` and makes room for them in one transaction, so that the file itself never
    /// passes `max_bytes`. `now` is in seconds since the Unix epoch.
    pub(super) fn write<'a>(
        &mut self,
        rows: impl ExactSizeIterator<Item = &'a Row>,
        max_bytes: u64,
        now: i64,
    ) -> Result<(), Trouble> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        remove_expired(&transaction, rows.len() * EXPIRED_FOR_EACH_WRITE, now)?;
        let insert = "INSERT OR REPLACE INTO answers (identity, expires, entry) VALUES (?, ?, ?)";
        for Row { identity, expires, entry } in rows {
            transaction.prepare_cached(insert)?.execute((
                identity.as_bytes(),
                expires,
                &entry[..],
            ))?;
        }
        shrink(&transaction, max_bytes)?;
        Ok(transaction.commit()?)
    }

    fn connect(path: &Path, patience: Duration) -> Result<Self, Trouble> {
        // SQLite gives a meaning of its own to some relative names, such as `:memory:`.
        let path = std::path::absolute(path)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(patience.min(Duration::from_millis(i32::MAX as u64)))?;
        Ok(Self(connection))
    }

    /// Writes nothing, since the file may be somebody else's.
    fn contents(&mut self, path: &Path) -> Result<Contents, Trouble> {
        // The lock keeps another process from making the tables between these looks.
        let transaction = self.0.transaction()?;
        let id: i32 = transaction.pragma_query_value(None, "application_id", |row| row.get(0))?;
        let format: i32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        match (id, format) {
            (APPLICATION_ID, FORMAT) => Ok(Contents::Cache),
            (APPLICATION_ID, later) if later > FORMAT => Err(Trouble::Newer(later)),
            // SQLite would take a file of one byte for an empty one.
            _ if fs::metadata(path)?.len() == 0 => Ok(Contents::Nothing),
            _ => Err(Trouble::Foreign),
        }
    }

    /// One transaction makes the file ours and usable. Another process may do the same meanwhile.
    fn make_tables(&mut self) -> Result<(), Trouble> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
        transaction.execute_batch(TABLES)?;
        Ok(transaction.commit()?)
    }

    /// Lets the file give pages back. Choosing this first would write a header without our mark,
    /// which a kill could leave behind. Choosing it afterwards takes a rewrite of the empty file.
    fn allow_shrinking(&self) -> Result<(), Trouble> {
        let mode: i32 = self.0.pragma_query_value(None, "auto_vacuum", |row| row.get(0))?;
        if mode == 0 {
            self.0.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
        }
        Ok(())
    }

    fn start_log(&self, patience: Duration) -> Result<(), Trouble> {
        let start = Instant::now();
        loop {
            match self.0.pragma_update(None, "journal_mode", "WAL").map_err(Trouble::from) {
                Err(Trouble::Slow) if start.elapsed() < patience => std::thread::sleep(RETRY_PAUSE),
                changed => break changed?,
            }
        }
        // A power cut may then lose the last commits, but it damages nothing.
        self.0.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(self.0.pragma_update(None, "journal_size_limit", LOG_BYTES)?)
    }
}

/// Looks at only so `many` of the oldest rows, which are the first to expire.
fn remove_expired(connection: &Connection, many: usize, now: i64) -> rusqlite::Result<()> {
    let remove = "DELETE FROM answers
        WHERE id IN (SELECT id FROM answers ORDER BY id LIMIT ?) AND expires <= ?";
    connection.prepare_cached(remove)?.execute((many as i64, now)).map(drop)
}

/// Removes the oldest rows until the rest fit, and gives back the pages beyond the bound.
fn shrink(connection: &Connection, max_bytes: u64) -> rusqlite::Result<()> {
    let count = |what| connection.pragma_query_value(None, what, |row| row.get::<_, i64>(0));
    let max_pages = i64::try_from(max_bytes).unwrap_or(i64::MAX) / count("page_size")?;
    let excess = count("page_count")? - max_pages;
    if excess <= 0 {
        return Ok(());
    }
    let remove = "DELETE FROM answers WHERE id = (SELECT min(id) FROM answers)";
    while count("freelist_count")? < excess {
        if connection.prepare_cached(remove)?.execute([])? == 0 {
            break;
        }
    }
    connection.pragma(None, "incremental_vacuum", excess, |_| Ok(()))
}

/// SQLite would make it readable by all. It gives the log the permissions of the file.
fn create_if_missing(path: &Path) -> std::io::Result<()> {
    let _creating = CREATING.lock();
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// For an empty file that somebody else made.
#[cfg(unix)]
fn keep_private(path: &Path) -> std::io::Result<()> {
    // A device such as `/dev/null` is empty too.
    if !fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
}

/// Elsewhere a file has the access rules of its folder.
#[cfg(not(unix))]
fn keep_private(_: &Path) -> std::io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    fn row(number: u8, expires: i64, len: usize) -> Row {
        Row { identity: [number; 32].into(), expires, entry: vec![number; len].into() }
    }

    fn kept(database: &Database) -> Vec<u8> {
        (0..=255).filter(|&number| database.read([number; 32].into()).unwrap().is_some()).collect()
    }

    /// Never edit this SQL: it is a file as format 1 was released.
    #[test]
    fn a_file_of_the_first_format_keeps_opening() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("answers.db");
        let released = "PRAGMA auto_vacuum = 2; PRAGMA journal_mode = WAL;
            PRAGMA application_id = 2003134834; PRAGMA user_version = 1;
            CREATE TABLE answers (id INTEGER PRIMARY KEY, identity BLOB NOT NULL UNIQUE,
                expires INTEGER NOT NULL, entry BLOB NOT NULL);
            INSERT INTO answers VALUES (1, zeroblob(32), 1800000000, x'0102')";
        Connection::open(&path).unwrap().execute_batch(released).unwrap();

        let mut database = Database::open(&path, PATIENCE).unwrap();
        database.write([row(1, 1_800_000_000, 9)].iter(), 1 << 20, 1_700_000_000).unwrap();
        assert_eq!(database.read([0; 32].into()).unwrap().unwrap(), [1, 2][..]);
        assert_eq!(kept(&database), [0, 1]);
    }

    #[test]
    fn another_database_or_a_later_format_is_left_as_it_is() {
        for (setup, cause) in [
            ("CREATE TABLE answers (mine)", "is not a tower-weir cache"),
            ("PRAGMA user_version = 1", "is not a tower-weir cache"),
            ("PRAGMA application_id = 2003134834; PRAGMA user_version = 2", "has format 2"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("other.db");
            Connection::open(&path).unwrap().execute_batch(setup).unwrap();
            let before = fs::read(&path).unwrap();
            let trouble = Database::open(&path, PATIENCE).err().unwrap();
            assert!(trouble.to_string().starts_with(cause), "{trouble}");
            assert_eq!(fs::read(&path).unwrap(), before);
        }
    }

    #[test]
    fn the_oldest_make_room_and_a_lower_bound_shrinks_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("answers.db");
        for (numbers, max_bytes) in [(0..200, 1_000_000), (200..201, 200_000)] {
            let mut database = Database::open(&path, PATIENCE).unwrap();
            for number in numbers.clone() {
                database.write([row(number, 9, 20_000)].iter(), max_bytes, 0).unwrap();
            }
            let kept = kept(&database);
            assert_eq!(kept, Vec::from_iter(kept[0]..numbers.end));
            assert!(kept.len() as u64 * 20_000 > max_bytes * 3 / 4, "{kept:?}");
            drop(database);
            assert!(fs::metadata(&path).unwrap().len() <= max_bytes);
        }
    }

    #[test]
    fn what_has_expired_goes_as_more_is_written() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = Database::open(&folder.path().join("answers.db"), PATIENCE).unwrap();
        database.write([row(1, 10, 9), row(2, 30, 9)].iter(), 1 << 20, 0).unwrap();
        database.write([row(3, 40, 9)].iter(), 1 << 20, 20).unwrap();
        assert_eq!(kept(&database), [2, 3]);
    }

    #[test]
    fn a_full_disk_loses_only_the_write() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = Database::open(&folder.path().join("answers.db"), PATIENCE).unwrap();
        // SQLite reports this bound as it does a full disk.
        database.0.pragma_update(None, "max_page_count", 10).unwrap();
        let mut write = |number, len| database.write([row(number, 9, len)].iter(), 1 << 20, 0);
        write(1, 9).unwrap();
        assert!(matches!(write(2, 100_000), Err(Trouble::Full)));
        write(3, 9).unwrap();
        assert_eq!(kept(&database), [1, 3]);
    }

    #[test]
    fn many_can_make_the_same_file_at_once() {
        for _ in 0..5 {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("answers.db");
            let write = |number| {
                Database::open(&path, PATIENCE)?.write([row(number, 9, 9)].iter(), 1 << 20, 0)
            };
            std::thread::scope(|scope| {
                for number in 0..8 {
                    scope.spawn(move || write(number).unwrap());
                }
            });
            assert_eq!(kept(&Database::open(&path, PATIENCE).unwrap()).len(), 8);
        }
    }
}
