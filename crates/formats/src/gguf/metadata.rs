//! The values in a GGUF file's header.

use std::io::Read;

use crate::error::Failure;

const MAX_HEADER_BYTES: u64 = 256 << 20;
/// The most elements in all the arrays together.
const MAX_ELEMENTS: u64 = 1 << 24;

const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The value of a key. Every type of number is held as an `f64`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Value {
    Bool(bool),
    Number(f64),
    String(String),
    Numbers(Vec<f64>),
    Strings(Strings),
}

impl Value {
    /// The number, if it is a whole one from 0 to below 2⁵³, past which it may have been rounded.
    pub fn as_count(&self) -> Option<usize> {
        match *self {
            Self::Number(it) if it as usize as f64 == it && it < 2f64.powi(53) => Some(it as usize),
            _ => None,
        }
    }

    /// The text, if it is one.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }
}

/// An array of strings, such as a vocabulary, in one allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Strings {
    text: String,
    ends: Vec<u32>,
}

impl Strings {
    /// The string at a place.
    pub fn get(&self, index: usize) -> Option<&str> {
        let end = *self.ends.get(index)? as usize;
        Some(&self.text[index.checked_sub(1).map_or(0, |it| self.ends[it] as usize)..end])
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.ends.len()).map(|index| self.get(index).unwrap_or_default())
    }
}

/// Reads a header, and allocates only for what the file can really hold.
pub(super) struct Header<'a> {
    reader: &'a mut dyn Read,
    position: u64,
    file_bytes: u64,
    elements: u64,
}

impl<'a> Header<'a> {
    pub(super) fn new(reader: &'a mut dyn Read, file_bytes: u64) -> Self {
        Self { reader, position: 0, file_bytes, elements: 0 }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn u32(&mut self) -> Result<u32, Failure> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64, Failure> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Some vocabularies hold parts of characters, which become U+FFFD.
    pub(super) fn string(&mut self) -> Result<String, Failure> {
        let len = self.u64()?;
        self.claim(len)?;
        let mut bytes = vec![0; len as usize];
        self.reader.read_exact(&mut bytes)?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into()))
    }

    pub(super) fn value(&mut self) -> Result<Value, Failure> {
        match self.u32()? {
            BOOL => Ok(Value::Bool(self.bytes()? != [0])),
            STRING => self.string().map(Value::String),
            ARRAY => self.array(),
            kind => self.number(kind).map(Value::Number),
        }
    }

    fn array(&mut self) -> Result<Value, Failure> {
        let (kind, len) = (self.u32()?, self.u64()?);
        self.elements = self.elements.saturating_add(len);
        if self.elements > MAX_ELEMENTS {
            return Err(Failure::defect(format_args!(
                "an array claims {len} elements, but the limit for all of them is {MAX_ELEMENTS}"
            )));
        } else if kind != STRING {
            return (0..len)
                .map(|_| self.number(kind))
                .collect::<Result<_, _>>()
                .map(Value::Numbers);
        }
        let mut strings = Strings::default();
        for _ in 0..len {
            strings.text.push_str(&self.string()?);
            strings.ends.push(strings.text.len() as u32);
        }
        Ok(Value::Strings(strings))
    }

    fn number(&mut self, kind: u32) -> Result<f64, Failure> {
        Ok(match kind {
            0 | BOOL => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            10 => self.u64()? as f64,
            11 => i64::from_le_bytes(self.bytes()?) as f64,
            12 => f64::from_le_bytes(self.bytes()?),
            _ => {
                return Err(Failure::defect(format_args!(
                    "it is damaged: the value before byte {} has the unknown type {kind}",
                    self.position
                )));
            }
        })
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Failure> {
        let mut bytes = [0; N];
        self.claim(N as u64)?;
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn claim(&mut self, bytes: u64) -> Result<(), Failure> {
        self.position = self.position.saturating_add(bytes);
        if self.position > self.file_bytes {
            Err(Failure::defect(
                "it is cut short or damaged in its header; copy or download it again",
            ))
        } else if self.position > MAX_HEADER_BYTES {
            Err(Failure::defect(format_args!(
                "its header passes the limit of {MAX_HEADER_BYTES} bytes"
            )))
        } else {
            Ok(())
        }
    }
}
