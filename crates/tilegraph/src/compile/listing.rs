//! An executable as text.

use std::fmt::{self, Formatter};

use indexmap::IndexMap;

use super::{Compiled, Executable, Home, Node, Op, Step};
use crate::graph::Storage;
use crate::vertex::Source;

impl fmt::Display for Executable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let compiled = &*self.0;
        for (number, entry) in compiled.entries.iter().enumerate() {
            writeln!(f, "program {number} for {}", compiled.target)?;
            list(f, compiled, &entry.root, 1)?;
        }
        writeln!(
            f,
            "memory: {} bytes of arena, {} of state",
            self.arena_bytes(),
            self.state_bytes()
        )?;
        for (variable, address) in compiled.variables.iter().zip(&compiled.memory.addresses) {
            let info = &variable.info;
            match (address.home, &variable.storage) {
                (Home::Nowhere, _) => {}
                (Home::Arena, _) => writeln!(f, "  {info}: arena + {}", address.offset)?,
                (Home::State, _) => writeln!(f, "  {info}: state + {}", address.offset)?,
                (Home::Own, Storage::Constant(_)) => writeln!(f, "  {info}: constant")?,
                (Home::Own, Storage::Shared(_)) => writeln!(f, "  {info}: shared")?,
                (Home::Own, _) => writeln!(f, "  {info}: the caller's slice")?,
            }
        }
        Ok(())
    }
}

fn list(f: &mut Formatter<'_>, compiled: &Compiled, node: &Node, depth: usize) -> fmt::Result {
    let line =
        |f: &mut Formatter<'_>, text: fmt::Arguments<'_>| writeln!(f, "{:1$}{text}", "", 2 * depth);
    let block = |f: &mut Formatter<'_>, heading: fmt::Arguments<'_>, body| {
        line(f, heading)?;
        list(f, compiled, body, depth + 1)
    };
    let stream_name = |stream: &usize| compiled.streams[*stream].batch.name();
    match &node.op {
        Op::Sequence(parts) => parts.iter().try_for_each(|part| list(f, compiled, part, depth)),
        Op::Parallel(branches) => {
            line(f, format_args!("side by side"))?;
            branches.iter().try_for_each(|(branch, _)| {
                line(f, format_args!("  branch"))?;
                list(f, compiled, branch, depth + 2)
            })
        }
        Op::Collective(kind, tensors) => {
            line(f, format_args!("{kind:?} of {} tensors", tensors.len()))
        }
        Op::Step(step) => line(f, format_args!("{}", compiled.steps[*step])),
        Op::Repeat { count, body } => block(f, format_args!("repeat {count}"), body),
        Op::While { condition, predicate, while_true, body } => {
            block(f, format_args!("loop"), condition)?;
            let test = if *while_true { "while" } else { "until" };
            block(f, format_args!("{test} `{}`", predicate.transfer.info.name()), body)
        }
        Op::Switch { selector, cases, default } => {
            let name = selector.transfer.info.name();
            cases.iter().try_for_each(|(value, case)| {
                block(f, format_args!("if `{name}` is {value}"), case)
            })?;
            default.iter().try_for_each(|default| block(f, format_args!("otherwise"), default))
        }
        Op::Call { name, body } => block(f, format_args!("call `{name}`"), body),
        Op::FromStream { stream, to } => {
            line(f, format_args!("stream `{}` to {}", stream_name(stream), to.transfer.info))
        }
        Op::ToStream { from, stream } => {
            line(f, format_args!("{} to stream `{}`", from.transfer.info, stream_name(stream)))
        }
        Op::Print { tensor, .. } => line(f, format_args!("print {}", tensor.transfer.info)),
        Op::Discard(tensor) => line(f, format_args!("discard {}", tensor.transfer.info)),
        Op::Abort { predicate: None, .. } => line(f, format_args!("abort")),
        Op::Abort { predicate: Some(p), .. } => {
            line(f, format_args!("abort if `{}`", p.transfer.info.name()))
        }
        Op::Sync => line(f, format_args!("sync")),
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (set, mut counts, mut gathers) = (self.set(), IndexMap::<&str, usize>::new(), 0);
        let mut tiles: Vec<u32> = set.vertices.iter().map(|vertex| vertex.tile).collect();
        tiles.sort_unstable();
        tiles.dedup();
        for vertex in &set.vertices {
            *counts.entry(set.codelet(vertex).name()).or_default() += 1;
            gathers += set
                .connections(vertex)
                .iter()
                .filter(|c| matches!(c.source, Source::Gathered { .. }))
                .count();
        }
        write!(f, "`{}`:", set.name)?;
        counts.iter().try_for_each(|(codelet, count)| write!(f, " {count} x {codelet},"))?;
        write!(f, " on {} tile{}", tiles.len(), if tiles.len() == 1 { "" } else { "s" })?;
        if gathers > 0 { write!(f, ", {gathers} gathered") } else { Ok(()) }
    }
}
