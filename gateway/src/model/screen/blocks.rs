//! Reads a JSON value that is text, one block or a list of blocks. Text is skipped without being copied.

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub struct Blocks<Block>(pub Vec<Block>);

impl<Block> Default for Blocks<Block> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, Block: Deserialize<'de>> Deserialize<'de> for Blocks<Block> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, Block: Deserialize<'de>> Visitor<'de> for Blocks<Block> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("text or content blocks")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, blocks: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(blocks)).map(Self)
    }

    fn visit_map<A: MapAccess<'de>>(self, block: A) -> Result<Self, A::Error> {
        Block::deserialize(MapAccessDeserializer::new(block)).map(|block| Self(vec![block]))
    }
}
