//! The header: a Python dict such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
//!
//! Only that flat form is parsed, so there is no recursion and the time is linear.

use std::io;

use kernels::DType;

use super::Defect;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// Far above any real header, which pads a line of text to a cache line or a page.
pub(super) const MAX_LEN: u64 = 1 << 20;
/// NumPy's own limit.
const MAX_RANK: usize = 64;
const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

#[derive(Debug)]
pub(super) struct Header {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub foreign_byte_order: bool,
    pub fortran_order: bool,
}

impl Header {
    pub(super) fn parse(text: &str) -> Result<Self, Defect> {
        let mut parser = Parser { rest: text };
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        parser.list("{", "}", |parser| {
            let key = parser.string()?;
            parser.expect(":")?;
            match key {
                "descr" if parser.eat("[") => return Err(unsupported("records with fields")),
                "descr" => descr = Some(parser.string()?),
                "fortran_order" => fortran_order = Some(parser.boolean()?),
                "shape" => shape = Some(parser.shape()?),
                _ => return Err(Defect::Header(format!("unknown key {:?}", excerpt(key)))),
            }
            Ok(())
        })?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("nothing more"));
        }
        let missing = |key| Defect::Header(format!("{key:?} is missing"));
        let (dtype, foreign_byte_order) = parse_descr(descr.ok_or_else(|| missing("descr"))?)?;
        Ok(Self {
            dtype,
            shape: shape.ok_or_else(|| missing("shape"))?,
            foreign_byte_order,
            fortran_order: fortran_order.ok_or_else(|| missing("fortran_order"))?,
        })
    }
}

/// All that precedes the elements of a row-major array in this machine's byte order.
pub(super) fn encode(dtype: DType, shape: &[usize]) -> io::Result<Vec<u8>> {
    let refuse = |why: String| io::Error::new(io::ErrorKind::InvalidInput, why);
    let code = type_code(dtype).ok_or_else(|| refuse(format!("NumPy has no type {dtype}")))?;
    if shape.len() > MAX_RANK {
        return Err(refuse(format!("rank {} is above NumPy's limit of {MAX_RANK}", shape.len())));
    }
    let order = if dtype.size() == 1 { '|' } else { NATIVE_ORDER };
    let sizes = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text = format!(
        "{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}"
    );

    let preamble = MAGIC.len() + 4;
    let length = (preamble + text.len() + 1).next_multiple_of(64) - preamble;
    let padded = format!("{text:0$}\n", length - 1);
    // The limit on rank keeps the length within version 1's two bytes.
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat())
}

/// NumPy's name for a type, without the byte order: `f4` for `f32`.
fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::F16 | DType::F32 | DType::F64 => 'f',
        _ if dtype.is_signed_integer() => 'i',
        _ if dtype.is_unsigned_integer() => 'u',
        _ => return None,
    };
    Some(format!("{kind}{}", dtype.size()))
}

/// The type that a string such as `>f4` names, and whether its bytes need swapping.
fn parse_descr(descr: &str) -> Result<(DType, bool), Defect> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    if let Some(&dtype) = DType::ALL.iter().find(|&&t| type_code(t).as_deref() == Some(code)) {
        return Ok((dtype, descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE_ORDER)));
    }
    let what = match code.chars().next() {
        Some('O') => return Err(Defect::Pickled),
        Some('c') => "complex numbers",
        Some('S' | 'U') => "strings",
        Some('M' | 'm') => "dates or durations",
        Some('V') => "raw bytes, which is how NumPy saves bfloat16",
        _ => "an unsupported type",
    };
    Err(unsupported(&format!("{what} ({:?})", excerpt(descr))))
}

fn unsupported(what: &str) -> Defect {
    Defect::UnsupportedType { what: what.to_owned() }
}

fn excerpt(text: &str) -> String {
    text.trim().chars().take(24).collect()
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), Defect> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> Defect {
        Defect::Header(format!("expected {what} at {:?}", excerpt(self.rest)))
    }

    /// Items between brackets, separated and perhaps followed by commas.
    fn list(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), Defect>,
    ) -> Result<(), Defect> {
        self.expect(open)?;
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Result<&'a str, Defect> {
        let text = self.rest.trim_start();
        let quoted = |quote| text.strip_prefix(quote)?.split_once(quote);
        let (string, rest) =
            quoted('\'').or_else(|| quoted('"')).ok_or_else(|| self.expected("a string"))?;
        self.rest = rest;
        Ok(string)
    }

    fn boolean(&mut self) -> Result<bool, Defect> {
        let value = self.eat("True");
        if value || self.eat("False") { Ok(value) } else { Err(self.expected("True or False")) }
    }

    fn shape(&mut self) -> Result<Vec<usize>, Defect> {
        let mut shape = Vec::new();
        self.list("(", ")", |parser| {
            if shape.len() == MAX_RANK {
                return Err(Defect::Header(format!("the rank is above {MAX_RANK}")));
            }
            shape.push(parser.size()?);
            Ok(())
        })?;
        Ok(shape)
    }

    fn size(&mut self) -> Result<usize, Defect> {
        let text = self.rest.trim_start();
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &text[..text.len() - rest.len()];
        let size = digits.parse().map_err(|_| self.expected("the size of a dimension"))?;
        // Python 2 marked its long integers.
        self.rest = rest.strip_prefix('L').unwrap_or(rest);
        Ok(size)
    }
}
