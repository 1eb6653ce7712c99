//! Reading the name of an operation or a cast.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, bail};
use ops_elementwise::{Expr, UnaryOp};
use tilegraph::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    Function(UnaryOp),
    Cast(DType),
}

impl Operation {
    pub(super) fn expr(self) -> Expr {
        match self {
            Self::Function(op) => Expr::input(0).unary(op),
            Self::Cast(dtype) => Expr::input(0).cast(dtype),
        }
    }
}

impl FromStr for Operation {
    type Err = Error;

    /// The names of `UnaryOpTest` are tried first, so that each prefix means what it does there.
    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        if let Some(dtype) = name.strip_prefix("cast<").and_then(|rest| rest.strip_suffix('>')) {
            return Ok(Self::Cast(dtype.parse()?));
        }
        if name.parse::<DType>().is_ok() {
            return Ok(Self::Cast(name.parse()?));
        }
        let poplar = || UnaryOp::ALL.iter().filter_map(|&op| Some((op.poplar_name()?, op)));
        let tested = |&(_, op): &(&str, UnaryOp)| {
            !matches!(op, UnaryOp::Exp2 | UnaryOp::HardSigmoid | UnaryOp::Swish | UnaryOp::GeluTanh)
        };
        let own = UnaryOp::ALL.iter().map(|&op| (op.name(), op));
        for names in [poplar().filter(tested).collect(), Vec::from_iter(own.chain(poplar()))] {
            if let Some(op) = find(&name, &names)? {
                return Ok(Self::Function(op));
            }
        }
        let known = UnaryOp::ALL
            .iter()
            .map(|op| op.poplar_name().filter(|&name| name != "GELU").unwrap_or(op.name()));
        bail!("choose cast<TYPE> or one of {}", Vec::from_iter(known).join(", ").to_lowercase())
    }
}

/// The operation that has this name, or else the only one whose name starts with it.
fn find(prefix: &str, names: &[(&str, UnaryOp)]) -> Result<Option<UnaryOp>> {
    let names = names.iter().map(|&(name, op)| (name.to_ascii_lowercase(), op));
    let found =
        Vec::from_iter(names.filter(|(name, _)| !prefix.is_empty() && name.starts_with(prefix)));
    let exact = found.iter().find(|(name, _)| name == prefix);
    match exact.or(found.first()) {
        Some(&(_, op)) if exact.is_none() && found.iter().any(|other| other.1 != op) => {
            let names = Vec::from_iter(found.iter().map(|(name, _)| name.as_str()));
            bail!("it is ambiguous; choose from {}", names.join(", "))
        }
        chosen => Ok(chosen.map(|&(_, op)| op)),
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(op) => op.fmt(f),
            Self::Cast(dtype) => write!(f, "cast<{dtype}>"),
        }
    }
}
