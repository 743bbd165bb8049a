//! A blocking reader over a pack's bytes, which fetches more chunks as they are needed.

use std::io::{self, BufRead, Read};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

pub struct Feed {
    current: Bytes,
    more: Box<dyn FnMut() -> Option<Bytes> + Send>,
    pub(super) position: u64,
    started: Instant,
    waited: Duration,
}

impl Feed {
    /// `more` supplies the next chunk. It is called only once all earlier bytes have been parsed as coming before the
    /// pack's trailer, so the caller may then forward those bytes.
    pub fn new(first: Bytes, more: impl FnMut() -> Option<Bytes> + Send + 'static) -> Self {
        Self {
            current: first,
            more: Box::new(more),
            position: 0,
            started: Instant::now(),
            waited: Duration::ZERO,
        }
    }

    /// Returns how long the scan has run, not counting the time spent waiting for chunks.
    pub(super) fn busy_time(&self) -> Duration {
        self.started.elapsed().saturating_sub(self.waited)
    }
}

impl BufRead for Feed {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.is_empty() {
            let asked = Instant::now();
            self.current = (self.more)().ok_or(io::ErrorKind::UnexpectedEof)?;
            self.waited += asked.elapsed();
        }
        Ok(&self.current)
    }

    fn consume(&mut self, amount: usize) {
        self.current.advance(amount);
        self.position += amount as u64;
    }
}

impl Read for Feed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
