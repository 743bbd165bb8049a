//! Applies git's deltas in memory. gix-pack can apply them only within a pack on disk.

/// Parses a delta's header. Returns the size of the object that the delta produces, and the delta's instructions.
pub fn parse_header(mut delta: &[u8]) -> Option<(usize, &[u8])> {
    let mut size = || {
        let (digits, rest) = delta.split_at(delta.iter().take(9).position(|byte| *byte < 0x80)? + 1);
        delta = rest;
        Some(digits.iter().rev().fold(0, |size, digit| size << 7 | usize::from(digit & 0x7f)))
    };
    let (_of_base, of_result) = (size()?, size()?);
    Some((of_result, delta))
}

pub fn apply(base: &[u8], size: usize, mut instructions: &[u8]) -> Option<Vec<u8>> {
    let mut result = Vec::with_capacity(size);
    while let Some(&opcode) = instructions.split_off_first() {
        let piece = if opcode < 0x80 {
            instructions.split_off(..usize::from(opcode)).filter(|literal| !literal.is_empty())?
        } else {
            let mut number = |bits: std::ops::Range<u8>| {
                let mut present = bits.enumerate().filter(|(_, bit)| opcode >> bit & 1 == 1);
                present.try_fold(0, |number, (place, _)| {
                    Some(number | usize::from(*instructions.split_off_first()?) << (8 * place))
                })
            };
            let (offset, length) = (number(0..4)?, number(4..7)?);
            base.get(offset..offset + if length == 0 { 0x10000 } else { length })?
        };
        (piece.len() <= size - result.len()).then(|| result.extend_from_slice(piece))?;
    }
    (result.len() == size).then_some(result)
}
