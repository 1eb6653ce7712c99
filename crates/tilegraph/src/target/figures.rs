//! Every figure that describes a machine, and the built-in machines.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// The most tiles in a machine.
pub(super) const MAX_TILES: usize = 1 << 22;

/// What a target file says about one number.
pub(super) struct Key {
    pub(super) name: &'static str,
    pub(super) meaning: &'static str,
    pub(super) range: RangeInclusive<u64>,
    pub(super) get: fn(&Figures) -> u64,
}

impl Key {
    /// Only a rate that a machine may lack can be 0, and files from before it was added leave it out.
    pub(super) fn is_optional(&self) -> bool {
        self.range.contains(&0)
    }
}

/// Declares each number once: as a field, as a key of the file, with its comment and its range.
macro_rules! figures {
    ($(#[doc = $meaning:literal] $(#[serde($optional:ident)])? $name:ident: $type:ty = $range:expr,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct Figures {
            pub(crate) name: String,
            pub(crate) shared_memory: bool,
            $(#[doc = $meaning] $(#[serde($optional)])? pub(crate) $name: $type,)*
        }

        pub(super) const KEYS: &[Key] = &[$(Key {
            name: stringify!($name),
            meaning: $meaning,
            range: $range,
            get: |figures| figures.$name as u64,
        },)*];
    };
}

figures! {
    /// Chips in the machine.
    chips: usize = 1..=MAX_TILES as u64,
    /// Tiles on each chip.
    tiles_per_chip: usize = 1..=MAX_TILES as u64,
    /// Memory of each tile.
    bytes_per_tile: usize = 1 << 10..=1 << 40,
    /// Tile cycles in a second.
    clock_hz: u64 = 1_000_000..=100_000_000_000,
    /// Hardware threads that take turns on a tile.
    workers: usize = 1..=1024,
    /// Width of a tile's data path: a power of two.
    vector_bytes: usize = 1..=1024,
    /// What a tile can send, and at the same time receive, in a cycle.
    exchange_bytes_per_cycle: usize = 1..=4096,
    /// What an exchange takes after its sync, however little it moves: set-up and latency.
    exchange_start_cycles: u64 = 1..=10_000_000,
    /// Synchronising the tiles of one chip.
    sync_cycles: u64 = 1..=10_000_000,
    /// Synchronising the chips with each other, or with the host, on top of that.
    global_sync_cycles: u64 = 1..=1_000_000_000,
    /// What a chip can send to other chips, and at the same time receive from them.
    link_bytes_per_second: u64 = 1_000_000..=1_000_000_000_000_000,
    /// What a stream carries to or from the host.
    host_bytes_per_second: u64 = 1_000_000..=1_000_000_000_000_000,
    /// Optional: what a chip reads from or writes to its own DRAM. With 0 it has none.
    #[serde(default)] dram_bytes_per_second: u64 = 0..=1_000_000_000_000_000,
    /// The best rate of a copy within a tile.
    copy_bytes_per_cycle: u64 = 1..=4096,
    /// Starting a copy within a tile.
    copy_start_cycles: u64 = 1..=1_000_000,
    /// Outputs that the matrix unit works on at once, for 16-bit data and 16-bit partials.
    matrix_units_half: usize = 1..=1024,
    /// The same for 16-bit data and 32-bit partials.
    matrix_units_mixed: usize = 1..=1024,
    /// The same for 32-bit data.
    matrix_units_float: usize = 1..=1024,
    /// The stretch of the inner dimension that each unit holds.
    matrix_inner_bytes: usize = 4..=4096,
    /// Streaming one row of 16-bit data through the matrix unit.
    matrix_row_cycles_half: u64 = 1..=4096,
    /// The same for 32-bit data.
    matrix_row_cycles_float: u64 = 1..=4096,
    /// Optional: as many 8-bit integers as a row of 16-bit data has. With 0 they are widened first.
    #[serde(default)] matrix_row_cycles_int8: u64 = 0..=4096,
    /// Optional: the same for FP8.
    #[serde(default)] matrix_row_cycles_fp8: u64 = 0..=4096,
    /// The rate at which the matrix unit loads its stationary block.
    matrix_load_bytes_per_cycle: u64 = 1..=4096,
    /// Stacks and run-time support, on every tile.
    reserved_bytes: u64 = 1..=1 << 30,
    /// The code of one codelet, on each tile that runs it.
    codelet_code_bytes: u64 = 1..=1 << 20,
    /// The code that starts one step, on each tile that works in it.
    step_code_bytes: u64 = 1..=1 << 20,
    /// The code of one exchange, on each tile that takes part.
    exchange_code_bytes: u64 = 1..=1 << 20,
    /// One word of a vertex's state: an address, a size or an argument.
    vertex_word_bytes: u64 = 1..=64,
}

impl Figures {
    pub(super) fn mk2() -> Self {
        Self {
            name: "mk2".into(),
            shared_memory: false,
            chips: 1,
            tiles_per_chip: 1472,
            bytes_per_tile: 638_976,
            clock_hz: 1_330_000_000,
            workers: 6,
            vector_bytes: 8,
            exchange_bytes_per_cycle: 4,
            // The one fitted figure: see docs/calibration.md.
            exchange_start_cycles: 1000,
            sync_cycles: 125,
            global_sync_cycles: 600,
            link_bytes_per_second: 160_000_000_000,
            host_bytes_per_second: 32_000_000_000,
            dram_bytes_per_second: 5_000_000_000,
            copy_bytes_per_cycle: 8,
            copy_start_cycles: 288,
            matrix_units_half: 16,
            matrix_units_mixed: 8,
            matrix_units_float: 16,
            matrix_inner_bytes: 32,
            matrix_row_cycles_half: 4,
            matrix_row_cycles_float: 8,
            matrix_row_cycles_int8: 0,
            matrix_row_cycles_fp8: 0,
            matrix_load_bytes_per_cycle: 16,
            reserved_bytes: 256,
            codelet_code_bytes: 512,
            step_code_bytes: 16,
            exchange_code_bytes: 64,
            vertex_word_bytes: 4,
        }
    }

    pub(super) fn mk1() -> Self {
        Self {
            name: "mk1".into(),
            tiles_per_chip: 1216,
            bytes_per_tile: 262_144,
            clock_hz: 1_600_000_000,
            link_bytes_per_second: 64_000_000_000,
            matrix_units_half: 8,
            matrix_units_float: 8,
            matrix_load_bytes_per_cycle: 8,
            ..Self::mk2()
        }
    }

    pub(super) fn bow() -> Self {
        Self { name: "bow".into(), clock_hz: 1_850_000_000, ..Self::mk2() }
    }

    pub(super) fn c600() -> Self {
        Self {
            name: "c600".into(),
            clock_hz: 1_500_000_000,
            matrix_row_cycles_fp8: 2,
            ..Self::mk2()
        }
    }

    pub(super) fn host() -> Self {
        Self {
            name: "host".into(),
            shared_memory: true,
            // Enough pieces to keep 64 cores evenly busy.
            tiles_per_chip: 256,
            clock_hz: 3_000_000_000,
            workers: 1,
            // A cache line, so that two threads seldom write the same one.
            vector_bytes: 64,
            exchange_bytes_per_cycle: 16,
            exchange_start_cycles: 1,
            copy_bytes_per_cycle: 16,
            copy_start_cycles: 50,
            ..Self::mk2()
        }
    }

    /// The first key whose value no machine could have, and what is wrong with it.
    pub(super) fn first_fault(&self) -> Option<(&'static str, String)> {
        if let Some(key) = KEYS.iter().find(|key| !key.range.contains(&(key.get)(self))) {
            return Some((key.name, key.refuse((key.get)(self))));
        }
        let Self { chips, tiles_per_chip, vector_bytes, reserved_bytes, bytes_per_tile, .. } =
            *self;
        let name_length = self.name.trim().chars().count();
        Some(if !(1..=64).contains(&name_length) || self.name.contains(char::is_control) {
            ("name", "must be from 1 to 64 printable characters".into())
        } else if chips.saturating_mul(tiles_per_chip) > MAX_TILES {
            let limit = format!("a machine has at most {MAX_TILES} tiles in all");
            ("chips", format!("is {chips}, each of {tiles_per_chip} tiles, but {limit}"))
        } else if !vector_bytes.is_power_of_two() {
            ("vector_bytes", format!("is {vector_bytes}, but must be a power of two"))
        } else if reserved_bytes >= bytes_per_tile as u64 {
            let limit = format!("must be less than `bytes_per_tile`, which is {bytes_per_tile}");
            ("reserved_bytes", format!("is {reserved_bytes}, but {limit}"))
        } else {
            return None;
        })
    }
}

impl Key {
    pub(super) fn refuse(&self, value: impl std::fmt::Display) -> String {
        let (low, high) = (self.range.start(), self.range.end());
        format!("is {value}, but must be a whole number from {low} to {high}")
    }
}
