//! Following a compiled program's control flow.

use std::io::Write;
use std::time::Instant;

use super::print::print;
use super::stream::Channel;
use crate::arena::{Buffer, Frame};
use crate::compile::{Compiled, Node, Op, Probe, Time};
use crate::pool::Pool;
use crate::profile::Measured;
use crate::{Error, Result};

pub(super) struct Interpreter<'a> {
    pub(super) compiled: &'a Compiled,
    pub(super) frame: Frame<'a>,
    pub(super) pool: &'a Pool,
    pub(super) channels: &'a mut [Option<Channel>],
    pub(super) printer: &'a mut dyn Write,
    pub(super) print_buffer: &'a mut Buffer,
    pub(super) is_cancelled: &'a mut dyn FnMut() -> bool,
    pub(super) rounds_left: u64,
    /// Empty unless timing is on.
    pub(super) clocks: &'a mut [Measured],
}

impl Interpreter<'_> {
    pub(super) fn run(mut self, root: &Node) -> Result<()> {
        if self.compiled.memory.deaths.is_some() {
            self.frame.poison(0..self.compiled.memory.arena_bytes);
        }
        self.node(root)
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let started = (!self.clocks.is_empty()).then(Instant::now);
        match &node.op {
            Op::Sequence(parts) => parts.iter().try_for_each(|part| self.node(part))?,
            Op::Parallel(branches) => {
                branches.iter().try_for_each(|branch| self.node(&branch.0))?
            }
            Op::Collective(..) => {}
            Op::Step(_) if (self.is_cancelled)() => return Err(Error::Cancelled),
            Op::Step(step) => self.frame.execute(&self.compiled.steps[*step], self.pool)?,
            Op::Repeat { count, body } => (0..*count).try_for_each(|_| self.round(body))?,
            Op::Call { body, .. } => self.node(body)?,
            Op::While { condition, predicate, while_true, body } => loop {
                self.node(condition)?;
                if (self.scalar(predicate)? != 0) != *while_true {
                    break;
                }
                self.round(body)?;
            },
            Op::Switch { selector, cases, default } => {
                let value = self.scalar(selector)?;
                let case = cases.binary_search_by_key(&value, |case| case.0.into()).ok();
                let case = case.map(|case| &cases[case].1).or(default.as_deref());
                self.node(case.ok_or_else(|| Error::NoCase {
                    tensor: selector.transfer.info.clone(),
                    value,
                })?)?;
            }
            Op::Abort { predicate, message } => {
                if predicate.as_ref().map_or(Ok(1), |predicate| self.scalar(predicate))? != 0 {
                    return Err(Error::Aborted { message: message.clone() });
                }
            }
            Op::FromStream { .. }
            | Op::ToStream { .. }
            | Op::Print { .. }
            | Op::Discard(_)
            | Op::Sync => {
                self.exchange_with_host(&node.op)?;
                node.probe().inspect(|probe| self.reach(probe.time));
            }
        }
        if let Some(started) = started {
            self.clocks[*node.times.end() as usize].add(1, started.elapsed().as_nanos() as u64);
        }
        self.reach(*node.times.end());
        Ok(())
    }

    fn round(&mut self, body: &Node) -> Result<()> {
        self.rounds_left = self.rounds_left.checked_sub(1).ok_or(Error::Cancelled)?;
        if (self.is_cancelled)() { Err(Error::Cancelled) } else { self.node(body) }
    }

    fn exchange_with_host(&mut self, op: &Op) -> Result<()> {
        const CONNECTED: &str = "a run starts only with its streams connected";
        match op {
            Op::FromStream { stream, to } => {
                let channel = self.channels[*stream].as_mut().expect(CONNECTED);
                channel.call_back(&self.compiled.streams[*stream])?;
                self.frame.scatter(&to.transfer, channel.next_batch(to.transfer.bytes()))
            }
            Op::ToStream { from, stream } => {
                let channel = self.channels[*stream].as_mut().expect(CONNECTED);
                self.frame.gather(&from.transfer, channel.next_batch(from.transfer.bytes()))?;
                channel.call_back(&self.compiled.streams[*stream])
            }
            Op::Print { title, tensor } => {
                let dense = &mut self.print_buffer.bytes_mut()[..tensor.transfer.bytes()];
                self.frame.gather(&tensor.transfer, dense)?;
                print(self.printer, title, &tensor.transfer.info, dense).map_err(Error::Print)
            }
            _ => Ok(()),
        }
    }

    fn scalar(&mut self, probe: &Probe) -> Result<i128> {
        let value = self.frame.scalar(probe)?;
        self.reach(probe.time);
        Ok(value)
    }

    /// Marks the end of the event at `time`.
    #[inline]
    fn reach(&mut self, time: Time) {
        if let Some(deaths) = &self.compiled.memory.deaths {
            deaths
                .get(&time)
                .into_iter()
                .flatten()
                .for_each(|bytes| self.frame.poison(bytes.clone()));
        }
    }
}
