//! The tests that change the stack itself, and so run one at a time, after the other end-to-end tests.

mod installs;
mod network;
mod open_shift;
mod outage;
mod release;
mod released;
mod second_install;
mod server;
mod soak;
