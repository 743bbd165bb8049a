//! Limits the work of rendering one page. Whatever does not fit is still shown whole, as plain text.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Every text may have this size, and this many HTML elements, whatever the rest of its page has used.
const FREE_BYTES: usize = 4 * 1024;
const FREE_ELEMENTS: usize = 100;
/// What the larger texts of one page share.
const SHARED_BYTES: usize = 1024 * 1024;
const SHARED_ELEMENTS: usize = 30_000;
const MAX_ELEMENTS_PER_TEXT: usize = 10_000;
const TIME_FOR_DIFFS: Duration = Duration::from_millis(200);

/// The budget of one page, or of one event in a stream. It is atomic only so that a template can cross an `await`.
#[derive(Default)]
pub struct Budget {
    bytes: AtomicUsize,
    elements: AtomicUsize,
    diff_deadline: std::sync::OnceLock<Instant>,
}

impl Budget {
    /// Charges for reading `text`, and returns how many elements it may become. Zero means that it must stay plain.
    pub(super) fn allowance(&self, text: &str) -> usize {
        if text.len() > FREE_BYTES && self.bytes.fetch_add(text.len(), Ordering::Relaxed) > SHARED_BYTES {
            return 0;
        }
        let left = SHARED_ELEMENTS.saturating_sub(self.elements.load(Ordering::Relaxed));
        // Even a dense table takes two bytes for each cell.
        (FREE_ELEMENTS + left.min(text.len() / 2)).min(MAX_ELEMENTS_PER_TEXT)
    }

    /// Charges for elements that were built, whether or not they are shown.
    pub(super) fn spend(&self, elements: usize) {
        self.elements.fetch_add(elements.saturating_sub(FREE_ELEMENTS), Ordering::Relaxed);
    }

    /// After this time, an edit is shown as all of its old lines and then all of its new ones.
    pub(super) fn diff_deadline(&self) -> Instant {
        *self.diff_deadline.get_or_init(|| Instant::now() + TIME_FOR_DIFFS)
    }
}
