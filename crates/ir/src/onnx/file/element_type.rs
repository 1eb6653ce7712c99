//! ONNX's numbers for element types.

use tilegraph::DType;

const TYPES: [(i32, DType); 13] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::BF16),
];

/// The type with this number, or else its name.
pub(crate) fn from_code(code: i64) -> Result<DType, String> {
    if let Some(&(_, dtype)) = TYPES.iter().find(|entry| i64::from(entry.0) == code) {
        return Ok(dtype);
    }
    let name = match code {
        0 => "undefined",
        8 => "string",
        14 => "complex64",
        15 => "complex128",
        17 => "FP8 (float8e4m3fn)",
        18 => "FP8 (float8e4m3fnuz)",
        19 => "FP8 (float8e5m2)",
        20 => "FP8 (float8e5m2fnuz)",
        21 => "4-bit (uint4)",
        22 => "4-bit (int4)",
        23 => "4-bit (float4e2m1)",
        24 => "FP8 (float8e8m0)",
        25 => "2-bit (uint2)",
        26 => "2-bit (int2)",
        27 => "6-bit (float6e2m3)",
        28 => "6-bit (float6e3m2)",
        _ => return Err(format!("number {code}")),
    };
    Err(name.into())
}

pub(crate) fn to_code(dtype: DType) -> i32 {
    let entry = TYPES.iter().find(|entry| entry.1 == dtype);
    entry.expect("every element type has an ONNX number").0
}
