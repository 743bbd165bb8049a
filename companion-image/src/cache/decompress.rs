//! Decompresses zstd on a thread of its own, so that the thread which writes the files does nothing else.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::Scope;

const CHUNK_BYTES: usize = 512 * 1024;
const CHUNKS_AHEAD: usize = 8;

pub struct Decompressed {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Decompressed {
    /// The thread ends with the input, at an error, or once the result is dropped.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        input: impl Read + Send + 'scope,
    ) -> io::Result<Self> {
        let (mut decoder, (sender, chunks)) = (zstd::Decoder::new(input)?, sync_channel(CHUNKS_AHEAD));
        scope.spawn(move || {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                let read = decoder.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
                let is_last = !matches!(read, Ok(CHUNK_BYTES));
                if sender.send(read.map(|_| chunk)).is_err() || is_last {
                    break;
                }
            }
        });
        Ok(Self { chunks, current: Cursor::default() })
    }
}

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Ok(chunk) = self.chunks.recv()
        {
            self.current = Cursor::new(chunk?);
        }
        self.current.read(buffer)
    }
}
