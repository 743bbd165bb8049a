//! Runs work that keeps the processor busy, such as rendering, without holding up other requests.

use tokio::sync::Semaphore;

/// This also limits how many large pages are built in memory at once.
static THREADS: Semaphore = Semaphore::const_new(4);
/// Work on a text up to this size is quicker than handing over a thread.
const TRIVIAL_BYTES: usize = 1024;

/// Moves the current worker's other tasks to another thread, and then runs `work`.
pub async fn run<T>(work: impl FnOnce() -> T) -> T {
    let _permit = THREADS.acquire().await;
    tokio::task::block_in_place(work)
}

/// Like [`run`], for work whose time grows with a text of this many bytes.
pub async fn run_on<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes <= TRIVIAL_BYTES { work() } else { run(work).await }
}
