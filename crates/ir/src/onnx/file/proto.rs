//! The messages of ONNX's file format.
//!
//! Every field of the format is here, so that a saved model has them in their usual order. Those
//! that nothing reads are bytes, and those of later versions are [kept](Lossless) too.

use prost::Message;

use super::lossless::{Lossless, lossless};
pub(crate) use super::tensor_proto::TensorProto;

/// An entry of some `metadata_props`. Exporters do not always write UTF-8 there.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct PropertyFields {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}
lossless!(Property = PropertyFields, [1, 2]);

/// The text that `properties` have for `key`.
pub(crate) fn property<'a>(properties: &'a [Property], key: &str) -> Option<&'a str> {
    str::from_utf8(&properties.iter().find(|it| it.key == key.as_bytes())?.value).ok()
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ModelFields {
    #[prost(int64, optional, tag = "1")]
    pub ir_version: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub producer_name: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "3")]
    pub producer_version: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub domain: Option<Vec<u8>>,
    #[prost(int64, optional, tag = "5")]
    pub model_version: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "6")]
    pub doc_string: Option<Vec<u8>>,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OpsetProto>,
    #[prost(bytes = "vec", repeated, tag = "14")]
    pub metadata_props: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "20")]
    pub training_info: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<FunctionProto>,
    #[prost(bytes = "vec", repeated, tag = "26")]
    pub configuration: Vec<Vec<u8>>,
}
lossless!(ModelProto = ModelFields, [1, 2, 3, 4, 5, 6, 7, 8, 14, 20, 25, 26]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct OpsetFields {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}
lossless!(OpsetProto = OpsetFields, [1, 2]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GraphFields {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeProto>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
    #[prost(bytes = "vec", tag = "10")]
    pub doc_string: Vec<u8>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "13")]
    pub value_info: Vec<ValueInfoProto>,
    #[prost(bytes = "vec", repeated, tag = "14")]
    pub quantization_annotation: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializer: Vec<SparseTensorProto>,
    #[prost(message, repeated, tag = "16")]
    pub metadata_props: Vec<Property>,
}
lossless!(GraphProto = GraphFields, [1, 2, 5, 10, 11, 12, 13, 14, 15, 16]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodeFields {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<AttributeProto>,
    #[prost(bytes = "vec", tag = "6")]
    pub doc_string: Vec<u8>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
    #[prost(message, repeated, tag = "9")]
    pub metadata_props: Vec<Property>,
    #[prost(bytes = "vec", repeated, tag = "10")]
    pub device_configurations: Vec<Vec<u8>>,
}
lossless!(NodeProto = NodeFields, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SparseTensorFields {
    #[prost(message, optional, tag = "1")]
    pub values: Option<TensorProto>,
    #[prost(message, optional, tag = "2")]
    pub indices: Option<TensorProto>,
    #[prost(int64, repeated, packed = "false", tag = "3")]
    pub dims: Vec<i64>,
}
lossless!(SparseTensorProto = SparseTensorFields, [1, 2, 3]);

/// The values of [`AttributeFields::kind`].
pub(crate) mod attribute_kind {
    pub(crate) const FLOAT: i32 = 1;
    pub(crate) const INT: i32 = 2;
    pub(crate) const STRING: i32 = 3;
    pub(crate) const TENSOR: i32 = 4;
    pub(crate) const GRAPH: i32 = 5;
    pub(crate) const FLOATS: i32 = 6;
    pub(crate) const INTS: i32 = 7;
    pub(crate) const STRINGS: i32 = 8;
    pub(crate) const SPARSE_TENSOR: i32 = 11;
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AttributeFields {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub int: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub string: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "5")]
    pub tensor: Option<Box<TensorProto>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub graph: Option<Box<GraphProto>>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub strings: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "10")]
    pub tensors: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "11")]
    pub graphs: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "13")]
    pub doc_string: Vec<u8>,
    #[prost(bytes = "vec", optional, tag = "14")]
    pub type_proto: Option<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "15")]
    pub type_protos: Vec<Vec<u8>>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
    /// Inside a function, the attribute of the call whose value this one takes.
    #[prost(string, tag = "21")]
    pub ref_attr_name: String,
    #[prost(message, optional, boxed, tag = "22")]
    pub sparse_tensor: Option<Box<SparseTensorProto>>,
    #[prost(bytes = "vec", repeated, tag = "23")]
    pub sparse_tensors: Vec<Vec<u8>>,
}
lossless!(
    AttributeProto = AttributeFields,
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15, 20, 21, 22, 23]
);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct FunctionFields {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub output: Vec<String>,
    /// The attributes that have no default.
    #[prost(string, repeated, tag = "6")]
    pub attribute: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub node: Vec<NodeProto>,
    #[prost(bytes = "vec", tag = "8")]
    pub doc_string: Vec<u8>,
    #[prost(message, repeated, tag = "9")]
    pub opset_import: Vec<OpsetProto>,
    #[prost(string, tag = "10")]
    pub domain: String,
    #[prost(message, repeated, tag = "11")]
    pub attribute_proto: Vec<AttributeProto>,
    #[prost(bytes = "vec", repeated, tag = "12")]
    pub value_info: Vec<Vec<u8>>,
    #[prost(string, tag = "13")]
    pub overload: String,
    #[prost(bytes = "vec", repeated, tag = "14")]
    pub metadata_props: Vec<Vec<u8>>,
}
lossless!(FunctionProto = FunctionFields, [1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ValueInfoFields {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub kind: Option<TypeProto>,
    #[prost(bytes = "vec", tag = "3")]
    pub doc_string: Vec<u8>,
    #[prost(message, repeated, tag = "4")]
    pub metadata_props: Vec<Property>,
}
lossless!(ValueInfoProto = ValueInfoFields, [1, 2, 3, 4]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TypeFields {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorTypeProto>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub sequence: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub map: Option<Vec<u8>>,
    #[prost(bytes = "vec", tag = "6")]
    pub denotation: Vec<u8>,
    #[prost(bytes = "vec", optional, tag = "7")]
    pub opaque: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "8")]
    pub sparse_tensor: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "9")]
    pub optional: Option<Vec<u8>>,
}
lossless!(TypeProto = TypeFields, [1, 4, 5, 6, 7, 8, 9]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TensorTypeFields {
    #[prost(int32, tag = "1")]
    pub elem_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<ShapeProto>,
}
lossless!(TensorTypeProto = TensorTypeFields, [1, 2]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ShapeFields {
    #[prost(message, repeated, tag = "1")]
    pub dim: Vec<DimProto>,
}
lossless!(ShapeProto = ShapeFields, [1]);

#[derive(Clone, PartialEq, Message)]
pub(crate) struct DimFields {
    #[prost(int64, optional, tag = "1")]
    pub value: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub param: Option<String>,
    #[prost(bytes = "vec", tag = "3")]
    pub denotation: Vec<u8>,
}
lossless!(DimProto = DimFields, [1, 2, 3]);
