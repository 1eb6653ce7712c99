//! Why a program does not fit, and what to try.

use std::fmt;

use super::text::{count, number, printable};
use super::{Memory, Profile, Variable};

/// The variables that an overflow names.
const LARGEST: usize = 5;

/// The fullest tile of a program that does not fit its target. It prints as advice.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overflow {
    /// The machine's number for the tile.
    pub tile: usize,
    /// The name of the step at which it is fullest, unless it is as full at every step.
    pub step: Option<String>,
    /// What it must hold then.
    pub memory: Memory,
    /// What it can hold.
    pub capacity: u64,
    /// How many tiles overflow at some step.
    pub tiles_over: usize,
    /// The largest variables that are live there and then, with their bytes on the tile.
    pub largest: Vec<(Variable, u64)>,
    /// What to try, the likeliest first.
    pub remedies: Vec<String>,
}

impl Profile {
    /// What is wrong, if some tile needs more memory than it has. The host never overflows.
    pub fn overflow(&self) -> Option<Overflow> {
        let (capacity, tile) = (self.target().bytes_per_tile()? as u64, self.fullest_tile());
        let peak = Some(&self.tiles()[tile]).filter(|peak| peak.memory.total() > capacity)?;
        let event = peak.event.map(|event| &self.events()[event]);
        let largest = self.variables_on(tile).into_iter().take(LARGEST);
        Some(Overflow {
            tile,
            step: event.map(|event| self.steps()[event.step].name.clone()),
            memory: peak.memory,
            capacity,
            tiles_over: self.tiles().iter().filter(|peak| peak.memory.total() > capacity).count(),
            largest: largest.map(|(variable, bytes)| (variable.clone(), bytes)).collect(),
            remedies: self.remedies(tile, capacity),
        })
    }

    fn remedies(&self, tile: usize, capacity: u64) -> Vec<String> {
        let (memory, tiles) = (self.tiles()[tile].memory, self.target().tiles());
        let data = |memory: Memory| memory.always_live.saturating_add(memory.temporaries);
        let most_data = self.events().iter().map(|event| data(event.memory)).max();
        let most_data = most_data.unwrap_or(0).max(self.total_memory().always_live);
        let least_tiles = most_data.div_ceil(capacity.saturating_sub(memory.reserved).max(1));
        let matters = |bytes: u64| bytes >= memory.total() / 4;

        let mut remedies = Vec::new();
        let (live, chip) = (self.variables_on(tile), self.target().tiles_per_chip());
        let lumpy = |(variable, bytes): &&(&Variable, u64)| {
            *bytes >= memory.total() / 8
                && *bytes / 2 >= variable.bytes.total().div_ceil(chip as u64)
        };
        if least_tiles > tiles as u64 {
            remedies.push(format!(
                "use more tiles or chips: {} bytes of tensors are live at once, which takes at \
                 least {} tiles, and there are {}",
                number(most_data),
                number(least_tiles),
                number(tiles as u64),
            ));
        } else if let Some((variable, _)) = live.iter().find(lumpy) {
            remedies.push(format!(
                "spread `{}` more evenly: it lies on {} of {}",
                printable(&variable.name),
                number(variable.bytes.count_nonzero() as u64),
                count(tiles, "tile"),
            ));
        }
        let is_wide = |it: &Variable| it.always_live && matches!(&*it.dtype, "f32" | "f64");
        let wide = super::sum(live.iter().filter(|it| is_wide(it.0)).map(|it| it.1));
        let is_narrow_too = live.iter().any(|it| matches!(&*it.0.dtype, "f16" | "bf16"));
        let by_kind = [
            (
                memory.buffers,
                "map the step's operands where its vertices run, or lower its memory proportion",
            ),
            (
                memory.temporaries,
                "work on smaller batches, or recompute values in place of keeping them",
            ),
            (if is_narrow_too { 0 } else { wide }, "use a 16-bit type"),
            (memory.always_live, "share what is always live among more chips, or keep it off chip"),
            (
                memory.code.saturating_add(memory.vertex_state),
                "put repeated work in a function or a loop, whose code counts once",
            ),
        ];
        remedies
            .extend(by_kind.iter().filter(|kind| matters(kind.0)).map(|kind| kind.1.to_owned()));
        remedies
    }
}

impl Overflow {
    /// The first sentence of the advice.
    pub(super) fn headline(&self) -> String {
        let when = self.step.as_deref().map(|step| format!("step `{}`", printable(step)));
        format!(
            "tile {} needs {} bytes at {}, which is {} more than its {}; {} in all {}",
            self.tile,
            number(self.memory.total()),
            when.as_deref().unwrap_or("every step"),
            number(self.memory.total().saturating_sub(self.capacity)),
            number(self.capacity),
            count(self.tiles_over, "tile"),
            if self.tiles_over == 1 { "overflows" } else { "overflow" },
        )
    }
}

impl fmt::Display for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = number(self.memory.total()).len();
        write!(f, "out of memory: {}\nthe tile holds:", self.headline())?;
        for (kind, bytes) in self.memory.kinds().filter(|kind| kind.1 > 0) {
            write!(f, "\n  {:>width$}  {kind}", number(bytes))?;
        }
        if !self.largest.is_empty() {
            write!(f, "\nits largest tensors:")?;
        }
        for (variable, bytes) in &self.largest {
            write!(f, "\n  {:>width$}  {variable}", number(*bytes))?;
        }
        write!(f, "\nwhat to try:")?;
        self.remedies.iter().try_for_each(|remedy| write!(f, "\n  - {remedy}"))?;
        write!(
            f,
            "\n  - to go on and see the profile, set `CompileOptions::allow_out_of_memory` \
             (`--allow-out-of-memory`)"
        )
    }
}

/// The advice too, since this is what `unwrap` and a failing `main` show.
impl fmt::Debug for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let life = if self.always_live { "always live" } else { "temporary" };
        write!(f, "`{}` {}{:?}, {life}", printable(&self.name), self.dtype, self.shape)
    }
}
