//! Damages one field of a protobuf message and mends the lengths around it, so that the damage
//! gets past the decoder.

use super::{NUMBERS, Random, binary};

#[derive(Clone)]
struct Field {
    /// The number and the wire type.
    key: u64,
    /// A varint's value.
    number: u64,
    /// Any other value.
    bytes: Vec<u8>,
}

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// `donor` is a message of the same type, whose fields may be taken.
pub(crate) fn mutate(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Random) {
    let Some(mut fields) = parse(bytes).filter(|fields| !fields.is_empty()) else {
        return match bytes.as_chunks_mut::<8>() {
            (lanes @ [_, ..], []) => {
                lanes[random.below(lanes.len())] = random.pick(NUMBERS).to_le_bytes();
            }
            _ => binary(bytes, donor, random),
        };
    };
    let donated = parse(donor).unwrap_or_default();
    // A longer field has more in it to change.
    let weigh = |(at, field): (_, &Field)| vec![at; 1 + field.bytes.len().min(4096) / 4];
    let at = *random.pick(&Vec::from_iter(fields.iter().enumerate().flat_map(weigh)));
    let field = &mut fields[at];
    let alike = Vec::from_iter(donated.iter().filter(|other| other.key == field.key));
    let alike = (!alike.is_empty()).then(|| *random.pick(&alike));
    let is_name = field.bytes.iter().all(u8::is_ascii_graphic);
    match (random.below(32), field.key & 7, alike) {
        (0, ..) => drop(fields.remove(at)),
        (1, ..) => fields.insert(at, fields[at].clone()),
        (2, ..) if !donated.is_empty() => fields.insert(at, random.pick(&donated).clone()),
        (3, _, Some(other)) => *field = other.clone(),
        (..12, VARINT, _) => field.number = random.below(30) as u64,
        (_, VARINT, _) => field.number = *random.pick(NUMBERS) as u64,
        (_, FIXED_32, _) => {
            let floats = [0.0, -1.0, 1e-45, 1e10, f32::MAX, f32::INFINITY, f32::NAN];
            field.bytes = random.pick(&floats).to_le_bytes().into();
        }
        (_, DELIMITED, Some(other)) if is_name => *field = other.clone(),
        (_, DELIMITED, _) => mutate(&mut field.bytes, alike.map_or(&[], |it| &it.bytes), random),
        _ => field.bytes.fill(0xff),
    }
    if random.below(4) > 0 {
        mend_tensor(&mut fields);
    }
    *bytes = encode(&fields);
}

/// If these are the fields of one of ONNX's tensors, makes its elements fill its shape.
fn mend_tensor(fields: &mut [Field]) {
    const SIZES: &[u64] = &[0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2];
    let numbers = |number: u64| fields.iter().filter(move |field| field.key == number << 3);
    let size = numbers(2).find_map(|dtype| SIZES.get(dtype.number as usize).copied());
    let len = numbers(1).fold(size.unwrap_or(u64::MAX), |len, dim| len.saturating_mul(dim.number));
    if let Some(raw) = fields.iter_mut().find(|field| field.key == 9 << 3 | DELIMITED)
        && len <= 4096
    {
        let repeated = raw.bytes.iter().copied().cycle().chain(std::iter::repeat(0));
        raw.bytes = repeated.take(len as usize).collect();
    }
}

fn parse(mut bytes: &[u8]) -> Option<Vec<Field>> {
    fn varint(bytes: &mut &[u8]) -> Option<u64> {
        let len = 1 + bytes.iter().take(10).position(|&byte| byte < 0x80)?;
        Some(bytes.split_off(..len)?.iter().rfold(0, |n, &byte| n << 7 | u64::from(byte & 0x7f)))
    }
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = varint(&mut bytes).filter(|&key| key >= 8)?;
        let (number, len) = match key & 7 {
            VARINT => (varint(&mut bytes)?, 0),
            DELIMITED => (0, varint(&mut bytes)? as usize),
            FIXED_32 => (0, 4),
            _ => return None,
        };
        fields.push(Field { key, number, bytes: bytes.split_off(..len)?.into() });
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    fn varint(bytes: &mut Vec<u8>, mut number: u64) {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    let mut bytes = Vec::new();
    for field in fields {
        varint(&mut bytes, field.key);
        match field.key & 7 {
            VARINT => varint(&mut bytes, field.number),
            DELIMITED => varint(&mut bytes, field.bytes.len() as u64),
            _ => {}
        }
        bytes.extend(&field.bytes);
    }
    bytes
}
