//! Messages that keep the fields which they do not know. The protobuf library drops those.

use std::ops::{Deref, DerefMut};

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

/// A message that lists the numbers of its fields.
pub(crate) trait Fields: Message {
    const TAGS: &[u32];
}

/// Declares the [`Lossless`] form of a message that has the fields with these numbers.
macro_rules! lossless {
    ($Name:ident = $Fields:ty, $tags:expr) => {
        pub(crate) type $Name = Lossless<$Fields>;

        impl $crate::onnx::file::lossless::Fields for $Fields {
            const TAGS: &[u32] = &$tags;
        }
    };
}
pub(super) use lossless;

/// The known fields of a message, which it dereferences to, and the bytes of all its others.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Lossless<M> {
    known: M,
    unknown: Vec<u8>,
}

impl<M> From<M> for Lossless<M> {
    fn from(known: M) -> Self {
        Self { known, unknown: Vec::new() }
    }
}

impl<M> Deref for Lossless<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.known
    }
}

impl<M> DerefMut for Lossless<M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.known
    }
}

impl<M: Fields> Message for Lossless<M> {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        self.known.encode_raw(buf);
        buf.put_slice(&self.unknown);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match M::TAGS.contains(&tag) {
            true => self.known.merge_field(tag, wire_type, buf, context),
            false => copy_field(tag, wire_type, buf, context, &mut self.unknown),
        }
    }

    fn encoded_len(&self) -> usize {
        self.known.encoded_len() + self.unknown.len()
    }

    fn clear(&mut self) {
        self.known.clear();
        self.unknown.clear();
    }
}

fn copy_field(
    tag: u32,
    wire_type: WireType,
    from: &mut impl Buf,
    context: DecodeContext,
    to: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    macro_rules! copy_as {
        ($kind:ident, $T:ty) => {{
            let mut value = <$T>::default();
            encoding::$kind::merge(wire_type, &mut value, from, context)?;
            encoding::$kind::encode(tag, &value, to);
            Ok(())
        }};
    }
    match wire_type {
        WireType::Varint => copy_as!(uint64, u64),
        WireType::SixtyFourBit => copy_as!(fixed64, u64),
        WireType::ThirtyTwoBit => copy_as!(fixed32, u32),
        WireType::LengthDelimited => copy_as!(bytes, Vec<u8>),
        // Protobuf gave up groups before ONNX began.
        WireType::StartGroup | WireType::EndGroup => {
            encoding::skip_field(wire_type, tag, from, context)
        }
    }
}
