//! What can go wrong with the file, in words that tell its owner what to do.

use std::io;

use rusqlite::ErrorCode;

/// Each message continues a sentence that the file's path begins.
#[derive(Debug, thiserror::Error)]
pub(super) enum Trouble {
    #[error(
        "is not a tower-weir cache, or its start is damaged; it is left as it is, and not used"
    )]
    Foreign,
    #[error("has format {0}, which is that of a later release; it is left as it is, and not used")]
    Newer(i32),
    #[error("is damaged; to start afresh, stop the programs that use it and delete it")]
    Damaged,
    #[error("cannot grow, since its disk is full")]
    Full,
    #[error("is too slow, or is kept locked by another process")]
    Slow,
    #[error("is too small for an answer of {0} bytes; raise `max_disk_bytes`")]
    TooSmall(usize),
    #[error("cannot be used: {0}")]
    Other(String),
}

impl From<rusqlite::Error> for Trouble {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::DatabaseCorrupt) => Self::Damaged,
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Slow,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Other(error.to_string()),
        }
    }
}
