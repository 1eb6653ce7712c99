use super::problem::{Buffer, Problem, Task};
use crate::compile::passes::testing::Random;

/// Builds problems in which task `i` makes buffer `i`.
#[derive(Default)]
struct Tasks {
    tasks: Vec<Task>,
    buffers: Vec<Buffer>,
}

impl Tasks {
    fn add(&mut self, reads: &[u32], bytes: u64) -> u32 {
        let maker = self.tasks.len() as u32;
        self.tasks.push(Task { after: reads.into(), reads: reads.into(), late: false });
        self.buffers.push(Buffer { bytes, maker, kept: false });
        maker
    }

    fn random(random: &mut Random, count: usize) -> Self {
        let mut tasks = Self::default();
        for id in 0..count {
            let operands = if id == 0 { 0 } else { [0, 1, 1, 1, 2, 2, 3][random.below(7)] };
            let reads: Vec<_> = (0..operands).map(|_| random.below(id) as u32).collect();
            tasks.add(&reads, 1 << random.below(8));
            tasks.buffers[id].kept = random.below(8) == 0;
        }
        tasks
    }

    /// Solves, and checks that the order is valid.
    fn solve(&self) -> Vec<u32> {
        let order = Problem::new(self.tasks.clone(), &self.buffers).unwrap().solve();
        let mut done = vec![false; self.tasks.len()];
        for &task in &order {
            assert!(self.tasks[task as usize].after.iter().all(|&before| done[before as usize]));
            assert!(!std::mem::replace(&mut done[task as usize], true));
        }
        assert_eq!(order.len(), done.len());
        order
    }

    /// The bytes live once the tasks in the bit set `done` have run.
    fn live(&self, done: usize) -> u64 {
        let is_done = |task: u32| done >> task & 1 == 1;
        let is_needed =
            |id| (0..).zip(&self.tasks).any(|(t, task)| !is_done(t) && task.reads.contains(&id));
        let live =
            self.buffers.iter().filter(|b| is_done(b.maker) && (b.kept || is_needed(b.maker)));
        live.map(|buffer| buffer.bytes).sum()
    }

    fn sum_liveness(&self, order: impl IntoIterator<Item = u32>) -> u64 {
        let sets = order.into_iter().scan(0, |done, task| {
            *done |= 1 << task;
            Some(*done)
        });
        sets.map(|done| self.live(done)).sum()
    }

    /// The least sum-liveness of any order.
    fn optimum(&self) -> u64 {
        let mut best = vec![None; 1 << self.tasks.len()];
        best[0] = Some(0);
        for done in 1..best.len() {
            let before = self.tasks.iter().enumerate().filter_map(|(last, task)| {
                let fits = done >> last & 1 == 1 && task.after.iter().all(|t| done >> t & 1 == 1);
                best[done & !(1 << last)].filter(|_| fits)
            });
            best[done] = before.min().map(|sum| sum + self.live(done));
        }
        best[best.len() - 1].unwrap()
    }
}

#[test]
fn comes_close_to_brute_force() {
    let mut random = Random::new(1);
    let (mut optimal, mut found_sum, mut best_sum, mut given_sum) = (0, 0, 0, 0);
    for _ in 0..500 {
        let tasks = Tasks::random(&mut random, 10);
        let (found, best) = (tasks.sum_liveness(tasks.solve()), tasks.optimum());
        assert!(found >= best);
        optimal += u32::from(found == best);
        found_sum += found;
        best_sum += best;
        given_sum += tasks.sum_liveness(0..10);
    }
    let excess = |sum: u64| 100.0 * (sum as f64 / best_sum as f64 - 1.0);
    println!(
        "{optimal} optimal; {:.1}% over; {:.1}% as given",
        excess(found_sum),
        excess(given_sum)
    );
    assert!(optimal >= 475 && excess(found_sum) < 0.5);
}

#[test]
fn large_random_graphs_get_valid_orders() {
    let mut random = Random::new(2);
    for count in [0, 1, 2, 100, 5000] {
        assert_eq!(Tasks::random(&mut random, count).solve().len(), count);
    }
}

#[test]
fn a_cycle_is_reported_by_a_task_on_it() {
    let mut tasks = Tasks::default();
    for reads in [&[2][..], &[3], &[1], &[2]] {
        tasks.add(reads, 1);
    }
    assert!(matches!(Problem::new(tasks.tasks, &tasks.buffers), Err(1..=3)));
}

/// A perceptron's training step with all its updates last, and each task's layer and kind.
fn perceptron(layers: usize, weight_bytes: u64, recompute: bool) -> (Tasks, Vec<(usize, char)>) {
    let (mut tasks, mut labels) = (Tasks::default(), Vec::new());
    let mut add = |layer, kind: char, reads: &[u32], bytes| {
        labels.push((layer, kind));
        let task = tasks.add(reads, bytes);
        tasks.tasks[task as usize].late = kind.is_ascii_digit();
        task
    };
    let mut x = add(layers, 'x', &[], 1000);
    let mut saved = Vec::new();
    for layer in 0..layers {
        let product = add(layer, 'm', &[x], 1000);
        let sum = add(layer, 'a', &[product], 1000);
        let again = recompute.then(|| add(layer, '1', &[x], 1000));
        saved.push((x, again.map_or(sum, |again| add(layer, '2', &[again], 10))));
        x = add(layer, 'r', &[sum], 1000);
    }
    let mut gradient = add(layers, 'l', &[x], 1000);
    let mut updates = Vec::new();
    for (layer, &(x, sum)) in saved.iter().enumerate().rev() {
        let inner = add(layer, 'R', &[gradient, sum], 1000);
        updates.push((layer, 'V', add(layer, 'B', &[inner], 10), None));
        gradient = add(layer, 'X', &[inner], 1000);
        updates.push((layer, 'U', add(layer, 'W', &[inner, x], weight_bytes), Some(gradient)));
    }
    add(layers, 'e', &[gradient], 0);
    let updates: Vec<_> = updates.iter().map(|u| (add(u.0, u.1, &[u.2], 0), u.3)).collect();
    for (update, reader) in updates {
        tasks.tasks[update as usize].after.extend(reader);
    }
    (tasks, labels)
}

#[test]
fn layers_are_scheduled_alike_and_apart() {
    for (weight_bytes, recompute) in [(100, false), (50_000, false), (100, true), (50_000, true)] {
        let (tasks, labels) = perceptron(20, weight_bytes, recompute);
        let order: Vec<_> = tasks.solve().iter().map(|&task| labels[task as usize]).collect();
        let runs = order.chunk_by(|a, b| a.0 == b.0).filter(|run| run[0].0 < 20);
        let runs: Vec<String> = runs.map(|run| run.iter().map(|task| task.1).collect()).collect();
        assert!(runs[..20].iter().all(|run| run == "mar"), "{runs:?}");
        assert!(runs[20..39].iter().all(|run| *run == runs[20]), "{runs:?}");
        assert_eq!(runs[20].len(), if recompute { 8 } else { 6 }, "{runs:?}");
    }
}
