//! The tests that change the stack itself, and so run one at a time. They mostly wait, so `make test` runs the unit and
//! service tests beside them.

mod installs;
mod network;
mod open_shift;
mod outage;
mod release;
mod released;
mod second_install;
mod server;
mod soak;
