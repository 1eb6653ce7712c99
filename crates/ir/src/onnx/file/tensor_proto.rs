//! The tensor message, whose decoding steps over large payloads and whose encoding leaves gaps for them.

use std::mem::swap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType, decode_varint};
use prost::{DecodeError, Message};

use super::lossless::{Lossless, lossless};
use super::proto::Property;

/// Smaller payloads are read with the rest of the file.
const DEFERRED_BYTES: usize = 1 << 14;

pub(super) const FLOAT_DATA: u32 = 4;
pub(super) const RAW_DATA: u32 = 9;
pub(super) const DOUBLE_DATA: u32 = 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct TensorProto {
    pub fields: TensorHeader,
    /// A payload that is still in the file that the message was decoded from.
    pub deferred: Option<Deferred>,
    pub gap: Option<Gap>,
}

impl PartialEq for TensorProto {
    fn eq(&self, other: &Self) -> bool {
        (&self.fields, self.deferred) == (&other.fields, other.deferred)
    }
}

/// Raw data that counts in the message's length, but that encoding leaves for its caller to write.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub len: usize,
    /// Encoding puts here the room that its buffer has left, which is all that a `BufMut` can tell.
    pub room_left: Arc<AtomicUsize>,
}

/// Little-endian elements, which is what packed floats are too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Deferred {
    pub field: u32,
    /// Its start, counted back from the end of the file, which is all that a `Buf` can tell.
    pub from_end: usize,
    pub len: usize,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TensorFields {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(bytes = "vec", optional, tag = "3")]
    pub segment: Option<Vec<u8>>,
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", optional, tag = "9")]
    pub raw_data: Option<bytes::Bytes>,
    #[prost(double, repeated, tag = "10")]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    pub uint64_data: Vec<u64>,
    #[prost(bytes = "vec", tag = "12")]
    pub doc_string: Vec<u8>,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<EntryProto>,
    /// 1 if the elements are in another file.
    #[prost(int32, tag = "14")]
    pub data_location: i32,
    #[prost(message, repeated, tag = "16")]
    pub metadata_props: Vec<Property>,
}
lossless!(TensorHeader = TensorFields, [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 16]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct EntryProto {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

impl Message for TensorProto {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        assert!(self.deferred.is_none(), "a tensor was encoded without its elements");
        let Some(gap) = &self.gap else { return self.fields.encode_raw(buf) };
        let (mut before, mut after) = (TensorFields::default(), self.fields.clone());
        swap(&mut before.dims, &mut after.dims);
        swap(&mut before.data_type, &mut after.data_type);
        swap(&mut before.name, &mut after.name);
        before.encode_raw(buf);
        encoding::encode_key(RAW_DATA, WireType::LengthDelimited, buf);
        encoding::encode_varint(gap.len as u64, buf);
        gap.room_left.store(buf.remaining_mut(), Ordering::Relaxed);
        after.encode_raw(buf);
    }

    fn merge_field(
        &mut self,
        field: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if matches!(field, FLOAT_DATA | RAW_DATA | DOUBLE_DATA)
            && wire_type == WireType::LengthDelimited
            && self.deferred.is_none()
            && let Some((prefix, len)) = peek_length(buf)
            && (DEFERRED_BYTES..=buf.remaining() - prefix).contains(&len)
        {
            self.deferred = Some(Deferred { field, from_end: buf.remaining() - prefix, len });
            buf.advance(prefix + len);
            return Ok(());
        }
        self.fields.merge_field(field, wire_type, buf, context)
    }

    fn encoded_len(&self) -> usize {
        let gap = |Gap { len, .. }: &Gap| {
            encoding::key_len(RAW_DATA) + encoding::encoded_len_varint(*len as u64) + len
        };
        self.fields.encoded_len() + self.gap.as_ref().map_or(0, gap)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// The size of the length that comes next, and its value.
fn peek_length(buf: &impl Buf) -> Option<(usize, usize)> {
    let mut ahead = buf.chunk();
    let len = usize::try_from(decode_varint(&mut ahead).ok()?).ok()?;
    Some((buf.chunk().len() - ahead.len(), len))
}
