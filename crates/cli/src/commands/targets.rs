//! `tilegraph targets`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use tilegraph::Target;

use crate::flags::find_target;

#[derive(Debug, clap::Args)]
pub(crate) struct Targets {
    /// A built-in target to print as a target file, or a FILE.toml to check and print
    name: Option<PathBuf>,
}

impl Targets {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        if let Some(name) = &self.name {
            return Ok(write!(out, "{}", find_target(name)?.to_toml())?);
        }
        writeln!(out, "name   tiles  memory of each  workers     clock")?;
        for target in Target::builtin() {
            let (name, tiles, workers) = (target.name(), target.tiles(), target.workers());
            let Some(kib) = target.bytes_per_tile().map(|bytes| bytes >> 10) else {
                writeln!(out, "{name:<6} this CPU, where a tile is a piece of work of any size")?;
                continue;
            };
            let gigahertz = target.clock_hz() as f64 / 1e9;
            writeln!(out, "{name:<6} {tiles:>5} {kib:>11} KiB {workers:>8} {gigahertz:>5.2} GHz")?;
        }
        writeln!(out, "\nFor a machine of your own, run `tilegraph targets mk2 > mine.toml`,")?;
        Ok(writeln!(out, "edit the file, and pass `--target mine.toml`.")?)
    }
}
