//! Scheduling, on a model that knows nothing of operators: tasks that make and read buffers.

use smallvec::SmallVec;

use super::{greedy, shift};

/// Sizes are capped at this, so that no sum over a window overflows.
const MAX_BYTES: u64 = 1 << 38;

/// One step of a schedule.
#[derive(Clone, Debug, Default)]
pub(super) struct Task {
    /// The tasks that must run first, in the order of the operands.
    pub(super) after: SmallVec<[u32; 4]>,
    /// The buffers that it reads.
    pub(super) reads: SmallVec<[u32; 4]>,
    /// It runs only when something needs it, whatever it would free.
    pub(super) late: bool,
}

/// Storage that is live from its maker to its last reader.
#[derive(Clone, Copy, Debug)]
pub(super) struct Buffer {
    pub(super) bytes: u64,
    pub(super) maker: u32,
    /// It outlives the schedule.
    pub(super) kept: bool,
}

/// Tasks, numbered in the order in which the program gave them.
pub(super) struct Problem {
    /// Without repeated entries, and without reads that can never free anything.
    pub(super) tasks: Vec<Task>,
    pub(super) successors: Vec<SmallVec<[u32; 4]>>,
    /// For each buffer, its size.
    pub(super) bytes: Vec<i64>,
    /// For each task, the bytes that it makes and that outlive it.
    pub(super) makes: Vec<i64>,
    /// For each task, the length of the longest chain that leads to it.
    pub(super) depth: Vec<u32>,
}

impl Problem {
    /// Fails with a task on a cycle, if there is one.
    pub(super) fn new(mut tasks: Vec<Task>, buffers: &[Buffer]) -> Result<Self, u32> {
        let bytes: Vec<_> = buffers.iter().map(|b| b.bytes.min(MAX_BYTES) as i64).collect();
        let mut successors = vec![SmallVec::<[u32; 4]>::new(); tasks.len()];
        let mut last_reader = vec![None; buffers.len()];
        for (id, task) in (0..).zip(&mut tasks) {
            task.after.retain(|before| {
                let list = &mut successors[*before as usize];
                let is_new = list.last() != Some(&id);
                list.extend(is_new.then_some(id));
                is_new
            });
            task.reads.retain(|&mut b| {
                !buffers[b as usize].kept && last_reader[b as usize].replace(id) != Some(id)
            });
        }
        let mut makes = vec![0; tasks.len()];
        for (id, buffer) in buffers.iter().enumerate() {
            if buffer.kept || last_reader[id].is_some() {
                makes[buffer.maker as usize] += bytes[id];
            }
        }
        let depth = depths(&tasks, &successors)?;
        Ok(Self { tasks, successors, bytes, makes, depth })
    }

    /// A valid order with a low sum-liveness.
    pub(super) fn solve(&self) -> Vec<u32> {
        let mut orders = [greedy::by_demand(self), greedy::as_given(self)];
        for order in &mut orders {
            shift::improve(self, order);
        }
        let [by_demand, as_given] = orders;
        let given_is_better = self.sum_liveness(&as_given) < self.sum_liveness(&by_demand);
        if given_is_better { as_given } else { by_demand }
    }

    /// The bytes that are live after each step, added up over the steps.
    pub(super) fn sum_liveness(&self, order: &[u32]) -> i128 {
        let mut is_read_later = vec![false; self.bytes.len()];
        let mut sum = 0;
        for (steps, &task) in (1..).zip(order.iter().rev()) {
            let mut growth = self.makes[task as usize];
            for &buffer in &self.tasks[task as usize].reads {
                if !std::mem::replace(&mut is_read_later[buffer as usize], true) {
                    growth -= self.bytes[buffer as usize];
                }
            }
            sum += steps * i128::from(growth);
        }
        sum
    }
}

fn depths(tasks: &[Task], successors: &[SmallVec<[u32; 4]>]) -> Result<Vec<u32>, u32> {
    let mut waiting: Vec<_> = tasks.iter().map(|task| task.after.len()).collect();
    let mut ready: Vec<_> = (0..tasks.len()).filter(|&task| waiting[task] == 0).collect();
    let mut depth = vec![0; tasks.len()];
    while let Some(task) = ready.pop() {
        for next in successors[task].iter().map(|&next| next as usize) {
            depth[next] = depth[next].max(depth[task] + 1);
            waiting[next] -= 1;
            ready.extend((waiting[next] == 0).then_some(next));
        }
    }
    let Some(mut task) = waiting.iter().position(|&count| count > 0) else { return Ok(depth) };
    // Walking back through tasks that still wait must come round to one of them again.
    let mut visited = vec![false; tasks.len()];
    while !std::mem::replace(&mut visited[task], true) {
        let mut before = tasks[task].after.iter().map(|&before| before as usize);
        task = before.find(|&before| waiting[before] > 0).expect("it waits for a waiting task");
    }
    Err(task as u32)
}
