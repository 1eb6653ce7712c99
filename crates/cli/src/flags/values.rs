//! The values of flags.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tilegraph::{DType, Target};

/// A built-in target, or else the one in a file.
pub(crate) fn find_target(name: &Path) -> tilegraph::Result<Target> {
    let text = name.to_string_lossy();
    let is_path = text.contains(|c| c == '.' || std::path::is_separator(c));
    match text.parse() {
        Err(_) if is_path || name.is_file() => Target::from_file(name),
        builtin => builtin,
    }
}

/// The target for one of PopLibs' device types, for a `--device-type` flag.
pub(crate) fn device_type(name: &str) -> Result<&'static str> {
    match &*name.to_ascii_lowercase() {
        "cpu" => Ok("host"),
        "ipumodel2" | "sim2" | "hw" => Ok("mk2"),
        "ipumodel21" | "sim21" => Ok("c600"),
        _ => anyhow::bail!("choose Cpu, IpuModel2, IpuModel21, Sim2, Sim21 or Hw"),
    }
}

/// Reads the name of a floating-point type, for a `--data-type` flag.
pub(crate) fn float_type(name: &str) -> Result<DType> {
    let dtype: DType = name.parse()?;
    ensure!(dtype.is_float(), "it cannot compute in {dtype}; choose half, bf16, float or double");
    Ok(dtype)
}

/// Bytes, or a number with a unit. `G` and `GiB` are powers of 1024, and `GB` of 1000.
pub(super) fn byte_size(text: &str) -> Result<usize> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let scaled = |(prefix, power)| match unit.strip_prefix(prefix)? {
        "" | "ib" => Some(1024f64.powi(power)),
        "b" => Some(1000f64.powi(power)),
        _ => None,
    };
    let factor =
        if matches!(unit, "" | "b") { Some(1.0) } else { "kmgt".chars().zip(1..).find_map(scaled) };
    let bytes =
        number.trim().parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor);
    let bytes = bytes.filter(|&bytes| bytes >= 1.0);
    Ok(bytes.context("give bytes, or a size such as 8G, 512MiB or 1.5GB")? as usize)
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_have_binary_and_decimal_units() {
        let sizes = ["77", "2k", "512MiB", "1.5GB", "1 g", "0", "-1G", "G", "8X", "1e3", "nan"];
        let bytes = [77, 2048, 512 << 20, 1_500_000_000, 1 << 30, 0, 0, 0, 0, 1000, 0];
        assert_eq!(sizes.map(|size| super::byte_size(size).unwrap_or(0)), bytes);
    }
}
