//! The instruction sets, and running one piece of code on any of them.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use rten_simd::{SimdOp, isa};

/// An instruction set that this CPU has. Holding one is the proof.
///
/// Tests run a kernel at each of [`SimdLevel::available`]. Programs take [`SimdLevel::detect`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SimdLevel(Kind);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl SimdLevel {
    /// Plain Rust, which runs anywhere.
    pub const PORTABLE: Self = Self(Kind::Portable);

    /// The best level that this CPU has, unless the environment variable `TILEGRAPH_SIMD` names
    /// another that it has: `portable`, `avx2`, `avx512` or `neon`.
    pub fn detect() -> Self {
        static LEVEL: OnceLock<SimdLevel> = OnceLock::new();
        *LEVEL.get_or_init(|| {
            let requested = std::env::var("TILEGRAPH_SIMD").ok().and_then(|name| name.parse().ok());
            requested.or(Self::available().last()).unwrap_or(Self::PORTABLE)
        })
    }

    /// Every level that this CPU has, from the portable one to the best.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            Some(Kind::Portable),
            #[cfg(target_arch = "x86_64")]
            isa::Avx2Isa::new().map(|_| Kind::Avx2),
            #[cfg(target_arch = "x86_64")]
            isa::Avx512Isa::new().map(|_| Kind::Avx512),
            #[cfg(target_arch = "aarch64")]
            isa::ArmNeonIsa::new().map(|_| Kind::Neon),
        ]
        .into_iter()
        .flatten()
        .map(Self)
    }

    pub(crate) const fn kind(self) -> Kind {
        self.0
    }

    /// The name that this level prints as and parses from.
    pub const fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "avx512",
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => "neon",
        }
    }

    /// How many `f32`s fill a vector register.
    pub const fn lanes(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => 8,
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => 16,
            _ => 4,
        }
    }

    /// Runs `op` compiled for this level. Its `eval` must be `#[inline(always)]`, or it is
    /// compiled without the level's instructions.
    #[inline]
    pub(crate) fn dispatch<Op: SimdOp>(self, op: Op) -> Op::Output {
        const PROVEN: &str = "a level exists only if the CPU has it";
        match self.0 {
            Kind::Portable => op.eval(isa::GenericIsa::new()),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => {
                #[target_feature(enable = "avx,avx2,fma,f16c")]
                fn avx2<Op: SimdOp>(isa: isa::Avx2Isa, op: Op) -> Op::Output {
                    op.eval(isa)
                }
                let isa = isa::Avx2Isa::new().expect(PROVEN);
                // SAFETY: `Avx2Isa::new` detected each feature that `avx2` enables.
                unsafe { avx2(isa, op) }
            }
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => {
                #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
                fn avx512<Op: SimdOp>(isa: isa::Avx512Isa, op: Op) -> Op::Output {
                    op.eval(isa)
                }
                let isa = isa::Avx512Isa::new().expect(PROVEN);
                // SAFETY: `Avx512Isa::new` detected each feature that `avx512` enables.
                unsafe { avx512(isa, op) }
            }
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => op.eval(isa::ArmNeonIsa::new().expect(PROVEN)),
        }
    }
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is no [`SimdLevel`] of this CPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this CPU has no SIMD level `{0}`; it has {all:?}", all = Vec::from_iter(SimdLevel::available()))]
pub struct ParseSimdLevelError(String);

impl FromStr for SimdLevel {
    type Err = ParseSimdLevelError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::available()
            .find(|level| level.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| ParseSimdLevelError(text.to_owned()))
    }
}
