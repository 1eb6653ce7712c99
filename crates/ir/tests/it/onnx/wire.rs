//! Writes ONNX's messages field by field, sharing no code with the crate's reader.

#![allow(dead_code, reason = "each crate whose tests use this needs only a part")]

use ir::{Array, DType};

pub(crate) const FLOAT: i64 = 1;
pub(crate) const INT64: i64 = 7;
pub(crate) const BOOL: i64 = 9;

/// The bytes of a message.
#[derive(Clone, Default)]
pub(crate) struct Proto(pub(crate) Vec<u8>);

impl AsRef<[u8]> for Proto {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Proto {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub(crate) fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub(crate) fn ints(self, field: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |proto, &value| proto.int(field, value))
    }

    pub(crate) fn float(self, field: u64, value: f32) -> Self {
        let mut proto = self.varint(field << 3 | 5);
        proto.0.extend(value.to_le_bytes());
        proto
    }

    pub(crate) fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut proto = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        proto.0.extend(bytes.as_ref());
        proto
    }

    pub(crate) fn each<T: AsRef<[u8]>>(self, field: u64, all: impl IntoIterator<Item = T>) -> Self {
        all.into_iter().fold(self, |proto, item| proto.bytes(field, item))
    }

    /// Of a node.
    pub(crate) fn named(self, name: &str) -> Self {
        self.bytes(3, name)
    }

    pub(crate) fn in_domain(self, domain: &str) -> Self {
        self.bytes(7, domain)
    }

    pub(crate) fn with_int(self, name: &str, value: i64) -> Self {
        self.bytes(5, attribute(name, 2).int(3, value))
    }

    pub(crate) fn with_ints(self, name: &str, values: &[i64]) -> Self {
        self.bytes(5, attribute(name, 7).ints(8, values))
    }

    pub(crate) fn with_float(self, name: &str, value: f32) -> Self {
        self.bytes(5, attribute(name, 1).float(2, value))
    }

    pub(crate) fn with_string(self, name: &str, value: &str) -> Self {
        self.bytes(5, attribute(name, 3).bytes(4, value))
    }

    pub(crate) fn with_graph(self, name: &str, graph: Proto) -> Self {
        self.bytes(5, attribute(name, 5).bytes(6, graph))
    }

    /// Of a graph.
    pub(crate) fn initialised(self, name: &str, values: &Array) -> Self {
        self.bytes(5, tensor(name, values))
    }
}

pub(crate) fn attribute(name: &str, kind: i64) -> Proto {
    Proto::default().int(20, kind).bytes(1, name)
}

/// A node, from text such as `y, z = Split(x, , w)`.
pub(crate) fn node(text: &str) -> Proto {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (operator, inputs) = call.trim_end_matches(')').split_once('(').unwrap();
    let inputs = inputs.split(',').map(str::trim).filter(|_| !inputs.is_empty());
    Proto::default().each(1, inputs).each(2, outputs.split(',').map(str::trim)).bytes(4, operator)
}

/// An input or output. Each of `dims`, which are apart by spaces, is a size or a name.
pub(crate) fn port(name: &str, element_type: i64, dims: &str) -> Proto {
    let dim = |dim: &str| match dim.parse() {
        Ok(size) => Proto::default().int(1, size),
        Err(_) => Proto::default().bytes(2, dim),
    };
    let shape = Proto::default().each(1, dims.split_whitespace().map(dim));
    let tensor = Proto::default().int(1, element_type).bytes(2, shape);
    Proto::default().bytes(1, name).bytes(2, Proto::default().bytes(1, tensor))
}

/// A tensor that has no elements yet.
pub(crate) fn header(name: &str, element_type: i64, shape: &[i64]) -> Proto {
    Proto::default().ints(1, shape).int(2, element_type).bytes(8, name)
}

pub(crate) fn tensor(name: &str, values: &Array) -> Proto {
    let element_type = match values.dtype() {
        DType::F32 => FLOAT,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::I64 => INT64,
        DType::Bool => BOOL,
        other => panic!("no test needs {other}"),
    };
    let shape = Vec::from_iter(values.shape().iter().map(|&size| size as i64));
    header(name, element_type, &shape).bytes(9, values.as_bytes())
}

/// Puts the elements of a tensor in another file.
pub(crate) fn external(header: Proto, entries: &[(&str, &str)]) -> Proto {
    let entry = |(key, value): &(_, _)| Proto::default().bytes(1, key).bytes(2, value);
    header.each(13, entries.iter().map(entry)).int(14, 1)
}

/// A graph whose outputs, apart by spaces, have no declared types.
pub(crate) fn graph(inputs: &[Proto], nodes: &[Proto], outputs: &str) -> Proto {
    let outputs = outputs.split_whitespace().map(|name| Proto::default().bytes(1, name));
    Proto::default().each(1, nodes).bytes(2, "g").each(11, inputs).each(12, outputs)
}

pub(crate) fn model(opset: i64, graph: Proto) -> Proto {
    Proto::default().int(1, 8).bytes(7, graph).bytes(8, Proto::default().int(2, opset))
}

/// A function of the domain `local`, for field 25 of a model.
pub(crate) fn function(name: &str, inputs: &str, nodes: &[Proto], outputs: &str) -> Proto {
    let named = Proto::default().bytes(1, name).each(4, inputs.split_whitespace());
    named.each(5, outputs.split_whitespace()).each(7, nodes).bytes(10, "local")
}
