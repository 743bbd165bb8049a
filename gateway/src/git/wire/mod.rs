//! Git's push protocol, with no I/O: bytes go in, and a value or "need more" comes out.

pub mod advertisement;
pub mod commands;
pub mod packet;
pub mod report;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
