//! The tensor message, whose decoding steps over large payloads instead of reading them.

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, decode_varint};
use prost::{DecodeError, Message};

/// Smaller payloads are read with the rest of the file.
const DEFERRED_BYTES: usize = 1 << 14;

pub(super) const FLOAT_DATA: u32 = 4;
pub(super) const RAW_DATA: u32 = 9;
pub(super) const DOUBLE_DATA: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TensorProto {
    pub fields: TensorFields,
    /// A payload that is still in the file. It must be read in before the message is encoded.
    pub deferred: Option<Deferred>,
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
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub string_data: Vec<Vec<u8>>,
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
    #[prost(bytes = "vec", repeated, tag = "16")]
    pub metadata_props: Vec<Vec<u8>>,
}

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
        self.fields.encode_raw(buf);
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
        self.fields.encoded_len()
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
