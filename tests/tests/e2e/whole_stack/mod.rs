//! The tests that need the stack to themselves. Tests run in the order of their names, so these come last and together.
//! Scattered among the others, each would leave the processor idle while the tests before it drained.

mod deadline;
mod installs;
mod network;
mod open_shift;
mod outage;
mod release;
mod released;
mod second_install;
mod server;
mod soak;
