//! First orders, which settle everything that is far apart.
//!
//! Both run a task once it is asked for, or earlier if it frees memory and lies off the main
//! chain. Neither looks at where in the graph it is, so they treat equal layers equally.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::problem::Problem;

/// A task that the program puts at least this much later is taken to lie off the main chain.
const FAR: u32 = 64;
/// A task that has this many followers, and is no deeper than this, serves every layer.
const COMMON_FOLLOWERS: usize = 6;
const COMMON_DEPTH: u32 = 16;

/// Asks for the tasks that nothing follows, the shallowest first.
///
/// In training those are the weight updates from the last layer to the first, so each gradient
/// is used as soon as it exists.
pub(super) fn by_demand(problem: &Problem) -> Vec<u32> {
    let mut ends: Vec<_> = tasks(problem).filter(|&task| is_end(problem, task)).collect();
    ends.sort_by_key(|&task| problem.depth[task as usize]);
    let mut walk = Walk::with_common_tasks(problem);
    ends.into_iter().for_each(|end| walk.ask_for(end));
    walk.order
}

/// Asks for the tasks in the program's order, which knows best when side branches meet only at
/// the end, as the gradients of a shared weight do.
pub(super) fn as_given(problem: &Problem) -> Vec<u32> {
    let can_wait = |id: u32| {
        let task = &problem.tasks[id as usize];
        (task.late || task.after.is_empty()) && !is_end(problem, id)
    };
    let mut walk = Walk::with_common_tasks(problem);
    for task in tasks(problem).filter(|&task| !can_wait(task)) {
        walk.horizon = task.saturating_add(FAR);
        walk.ask_for(task);
    }
    walk.order
}

fn tasks(problem: &Problem) -> impl Iterator<Item = u32> {
    0..problem.tasks.len() as u32
}

fn is_end(problem: &Problem, task: u32) -> bool {
    problem.successors[task as usize].is_empty()
}

/// The readers of a buffer that have yet to run.
#[derive(Clone, Copy, Default)]
struct Readers {
    count: u32,
    /// The exclusive or of their numbers, which names the last one.
    mix: u32,
}

struct Walk<'a> {
    problem: &'a Problem,
    order: Vec<u32>,
    done: Vec<bool>,
    waiting: Vec<usize>,
    readers: Vec<Readers>,
    /// For each task, the bytes by which memory would shrink if it ran now.
    saving: Vec<i64>,
    /// Ready tasks that are worth running unasked.
    eager: BinaryHeap<(i64, Reverse<u32>)>,
    /// Of the tasks before this one, only ends run unasked. Otherwise the main chain would run
    /// on, and leave its side branches in the next layer.
    horizon: u32,
}

impl<'a> Walk<'a> {
    /// Starts with what all layers need, such as a mask. Made just in time, it would split the
    /// first layer in two.
    fn with_common_tasks(problem: &'a Problem) -> Self {
        let is_common = |&task: &u32| {
            problem.successors[task as usize].len() >= COMMON_FOLLOWERS
                && problem.depth[task as usize] <= COMMON_DEPTH
                && !problem.tasks[task as usize].late
        };
        let mut common: Vec<_> = tasks(problem).filter(is_common).collect();
        common.sort_by_key(|&task| Reverse(problem.successors[task as usize].len()));
        let mut walk = Self::new(problem);
        common.into_iter().for_each(|task| walk.ask_for(task));
        walk
    }

    fn new(problem: &'a Problem) -> Self {
        let mut readers = vec![Readers::default(); problem.bytes.len()];
        for (id, task) in (0..).zip(&problem.tasks) {
            for &buffer in &task.reads {
                readers[buffer as usize].count += 1;
                readers[buffer as usize].mix ^= id;
            }
        }
        let mut saving: Vec<_> = problem.makes.iter().map(|bytes| -bytes).collect();
        for (readers, bytes) in readers.iter().zip(&problem.bytes) {
            if readers.count == 1 {
                saving[readers.mix as usize] += bytes;
            }
        }
        Self {
            problem,
            order: Vec::with_capacity(problem.tasks.len()),
            done: vec![false; problem.tasks.len()],
            waiting: problem.tasks.iter().map(|task| task.after.len()).collect(),
            readers,
            saving,
            eager: BinaryHeap::new(),
            horizon: u32::MAX,
        }
    }

    /// Runs `task`, after whatever it still needs.
    fn ask_for(&mut self, task: u32) {
        let (problem, mut wanted) = (self.problem, vec![task]);
        while let Some(task) = wanted.pop() {
            if self.done[task as usize] {
                continue;
            }
            if self.waiting[task as usize] == 0 {
                self.emit(task);
                while let Some((_, Reverse(task))) = self.eager.pop() {
                    self.emit(task);
                }
                continue;
            }
            // The deepest operand comes first, so that the others do not sit through its making.
            wanted.push(task);
            let operands = wanted.len();
            wanted.extend(problem.tasks[task as usize].after.iter().rev());
            wanted[operands..].sort_by_key(|&task| {
                (!problem.tasks[task as usize].late, problem.depth[task as usize])
            });
        }
    }

    fn emit(&mut self, task: u32) {
        if std::mem::replace(&mut self.done[task as usize], true) {
            return;
        }
        self.order.push(task);
        for &buffer in &self.problem.tasks[task as usize].reads {
            let readers = &mut self.readers[buffer as usize];
            *readers = Readers { count: readers.count - 1, mix: readers.mix ^ task };
            if let Readers { count: 1, mix: last } = *readers {
                self.saving[last as usize] += self.problem.bytes[buffer as usize];
                self.offer(last);
            }
        }
        for &next in &self.problem.successors[task as usize] {
            self.waiting[next as usize] -= 1;
            self.offer(next);
        }
    }

    fn offer(&mut self, task: u32) {
        let saving = self.saving[task as usize];
        let pays = saving >= 0 && (task >= self.horizon || is_end(self.problem, task));
        if pays && self.waiting[task as usize] == 0 && !self.problem.tasks[task as usize].late {
            self.eager.push((saving, Reverse(task)));
        }
    }
}
