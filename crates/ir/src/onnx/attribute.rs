//! The attributes of a node, and the Rust types that they are read as.

use tilegraph::DType;

use super::file::element_type;
use super::prepare::Body;
use crate::Data;

#[derive(Debug)]
pub(super) enum Attribute {
    Int(i64),
    Float(f32),
    String(String),
    Tensor(Data),
    Graph(Body),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<String>),
    /// What it is, for the error of a declaration that asks for it.
    Unsupported(String),
}

/// An attribute's value. Only [`FromAttribute`] looks inside.
#[derive(Clone, Copy, Debug)]
pub struct Opaque<'a>(pub(super) &'a Attribute);

/// A type that an attribute can be read as.
///
/// These are `i64`, `usize`, `bool`, `f32`, `&str`, `&[i64]`, `&[f32]`, `&[String]`, [`Data`] for a
/// tensor, and [`DType`] for the number of an element type.
pub trait FromAttribute<'a>: Sized {
    /// The error completes a sentence that starts with the attribute's name.
    #[doc(hidden)]
    fn from_attribute(attribute: Opaque<'a>) -> Result<Self, String>;
}

impl Attribute {
    pub(super) fn mismatch(&self, wanted: &str) -> String {
        let actual = match self {
            Self::Int(value) => &format!("the integer {value}"),
            Self::Float(value) => &format!("the float {value}"),
            Self::String(value) => &format!("the string {value:?}"),
            Self::Tensor(_) => "a tensor",
            Self::Graph(_) => "a graph",
            Self::Ints(_) => "a list of integers",
            Self::Floats(_) => "a list of floats",
            Self::Strings(_) => "a list of strings",
            Self::Unsupported(what) => return format!("is {what}, which is not supported"),
        };
        format!("is {actual}, but must be {wanted}")
    }
}

macro_rules! read_as {
    ($($type:ty, $wanted:literal, $pattern:pat $(if $guard:expr)? => $value:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $type {
            fn from_attribute(Opaque(attribute): Opaque<'a>) -> Result<Self, String> {
                match attribute {
                    $pattern $(if $guard)? => $value,
                    _ => Err(attribute.mismatch($wanted)),
                }
            }
        }
    )*};
}

read_as! {
    i64, "an integer", &Attribute::Int(n) => Ok(n);
    usize, "an integer of 0 or more", &Attribute::Int(n) if usize::try_from(n).is_ok() => Ok(n as usize);
    bool, "0 or 1", &Attribute::Int(n @ (0 | 1)) => Ok(n == 1);
    f32, "a float", &Attribute::Float(x) => Ok(x);
    &'a str, "a string", Attribute::String(text) => Ok(text);
    &'a [i64], "a list of integers", Attribute::Ints(list) => Ok(list);
    &'a [f32], "a list of floats", Attribute::Floats(list) => Ok(list);
    &'a [String], "a list of strings", Attribute::Strings(list) => Ok(list);
    Data, "a tensor", Attribute::Tensor(data) => Ok(data.clone());
    DType, "an element type", &Attribute::Int(code) => element_type::from_code(code)
        .map_err(|kind| format!("is the type {kind}, which is not supported"));
}
