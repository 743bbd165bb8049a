//! The gateway's parsers, without the rest of the gateway.

#[path = "../../src/git/wire/commands.rs"]
pub mod commands;
#[path = "../../src/git/wire/packet.rs"]
pub mod packet;
#[path = "../../src/git/wire/properties.rs"]
pub mod properties;
#[path = "../../src/git/wire/report.rs"]
pub mod report;
