//! Reads what the person types while they follow work.

use std::sync::mpsc::channel;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// Lines that follow each other this quickly were pasted, and are one message.
const PASTE_GAP: Duration = Duration::from_millis(50);

/// Standard input is read on a thread of its own, since a read cannot be cancelled.
pub fn messages() -> UnboundedReceiver<String> {
    let ((line_sender, lines), (sender, messages)) = (channel(), unbounded_channel());
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| line_sender.send(line))
    });
    std::thread::spawn(move || {
        lines.iter().try_for_each(|first| {
            let rest = std::iter::from_fn(|| lines.recv_timeout(PASTE_GAP).ok());
            sender.send(Vec::from_iter([first].into_iter().chain(rest)).join("\n"))
        })
    });
    messages
}
