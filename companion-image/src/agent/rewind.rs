//! Takes a request back out of a conversation. A CLI only appends to its transcript, so that is a truncation.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::process::open_regular_file_to_write;

/// A transcript, and its length before a request.
pub struct RewindPoint {
    transcript: File,
    length: u64,
}

impl RewindPoint {
    pub fn at_end_of(path: &Path) -> io::Result<Self> {
        let transcript = open_regular_file_to_write(path)?;
        Ok(Self { length: transcript.metadata()?.len(), transcript })
    }

    /// Call this only after the CLI has been killed.
    pub fn rewind(self) -> io::Result<()> {
        self.transcript.set_len(self.length.min(self.transcript.metadata()?.len()))
    }
}
