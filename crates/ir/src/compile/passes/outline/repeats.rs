//! Finds nested, isomorphic repeats by growing a grammar over the schedule.
//!
//! This is Re-Pair (Larsson and Moffat, 1999): the commonest pair of neighbours becomes a new
//! symbol, until no pair occurs twice. Here two pairs are equal only if their halves also share
//! values in the same way, so all instances of a symbol are isomorphic by construction. They
//! never overlap or straddle each other either, and L equal layers give log L symbols where a
//! suffix tree gives L repeats of up to L instances.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use super::sequence::Sequence;

/// Isomorphic runs of steps, in order and apart.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Repeat {
    pub(super) len: usize,
    pub(super) starts: Vec<usize>,
}

/// The repeats that are more than a fixed part of a longer one, each before all that contain it.
pub(super) fn find(sequence: &Sequence) -> Vec<Repeat> {
    let mut grammar = Grammar::new(sequence);
    grammar.enqueue_pairs();
    while let Some((count, _, Reverse(pair))) = grammar.queue.pop() {
        grammar.try_pair(pair, count);
    }
    let symbols = grammar.symbols.into_iter();
    let repeats = symbols.filter(|symbol| !symbol.is_absorbed).map(|symbol| symbol.repeat);
    repeats.filter(|repeat| repeat.starts.len() > 1).collect()
}

struct Symbol {
    repeat: Repeat,
    /// Every instance lies in its own instance of one longer symbol.
    is_absorbed: bool,
}

/// A run of steps that stands as one symbol. It is stored at its first step.
#[derive(Clone, Copy)]
struct Item {
    symbol: Option<u32>,
    len: usize,
    previous: Option<usize>,
    /// What it forms with the next item.
    pair: Option<usize>,
}

/// The two symbols, and the mentions in each that follow one another for some value.
type PairKey = (u32, u32, Vec<[u32; 2]>);

struct Pair {
    len: usize,
    /// Some of these may have been merged into other items since.
    starts: Vec<usize>,
}

struct Grammar<'a> {
    sequence: &'a Sequence,
    symbols: Vec<Symbol>,
    items: Vec<Item>,
    pairs: Vec<Pair>,
    /// A pair occurs only from when its younger half is made, so this holds one round's pairs.
    new_pairs: HashMap<PairKey, usize>,
    /// Pairs by a bound on their count. Short ones go first, which keeps the merging balanced
    /// and so the work of comparing halves at n log n.
    queue: BinaryHeap<(usize, Reverse<usize>, Reverse<usize>)>,
}

impl<'a> Grammar<'a> {
    fn new(sequence: &'a Sequence) -> Self {
        let mut symbols = Vec::new();
        let mut items = Vec::with_capacity(sequence.steps.len());
        for (at, step) in sequence.steps.iter().enumerate() {
            if let Some(symbol) = step.symbol.map(|symbol| symbol as usize) {
                symbols.resize_with(symbols.len().max(symbol + 1), || Symbol {
                    repeat: Repeat { len: 1, starts: Vec::new() },
                    is_absorbed: false,
                });
                symbols[symbol].repeat.starts.push(at);
            }
            let previous = at.checked_sub(1);
            items.push(Item { symbol: step.symbol, len: 1, previous, pair: None });
        }
        let (pairs, new_pairs, queue) = Default::default();
        let mut grammar = Self { sequence, symbols, items, pairs, new_pairs, queue };
        (0..sequence.steps.len()).for_each(|start| grammar.note_pair(start));
        grammar
    }

    /// Records the pair that the item at `start` forms with the next one.
    fn note_pair(&mut self, start: usize) {
        self.items[start].pair = None;
        let left = self.items[start];
        let middle = start + left.len;
        let Some(&right) = self.items.get(middle) else { return };
        let (Some(left_symbol), Some(right_symbol)) = (left.symbol, right.symbol) else { return };
        let links = self.links(start..middle, middle..middle + right.len);
        let pair = *self.new_pairs.entry((left_symbol, right_symbol, links)).or_insert_with(|| {
            self.pairs.push(Pair { len: left.len + right.len, starts: Vec::new() });
            self.pairs.len() - 1
        });
        self.pairs[pair].starts.push(start);
        self.items[start].pair = Some(pair);
    }

    /// The links between mentions that cross from one run to the next, found from the smaller.
    fn links(&self, left: Range<usize>, right: Range<usize>) -> Vec<[u32; 2]> {
        let (left, right) = (self.sequence.span(left), self.sequence.span(right));
        let (origin, forwards) = (left.start, left.len() < right.len());
        let (near, far) = if forwards { (left, right) } else { (right, left) };
        near.filter_map(|at| {
            let mention = &self.sequence.mentions[at];
            let other = if forwards { mention.next } else { mention.previous }? as usize;
            far.contains(&other).then(|| [(at - origin) as u32, (other - origin) as u32])
        })
        .collect()
    }

    fn enqueue_pairs(&mut self) {
        let first = self.pairs.len() - std::mem::take(&mut self.new_pairs).len();
        for (id, pair) in self.pairs.iter().enumerate().skip(first) {
            if pair.starts.len() > 1 {
                self.queue.push((pair.starts.len(), Reverse(pair.len), Reverse(id)));
            }
        }
    }

    /// Merges the pair if it still occurs `expected` times, and otherwise queues it afresh.
    fn try_pair(&mut self, id: usize, expected: usize) {
        let pair = &mut self.pairs[id];
        pair.starts.retain(|&start| self.items[start].pair == Some(id));
        let mut starts = pair.starts.clone();
        starts.dedup_by(|next, kept| *next < *kept + pair.len);
        if starts.len() == expected {
            let len = pair.len;
            self.merge(Repeat { len, starts });
        } else if starts.len() > 1 {
            self.queue.push((starts.len(), Reverse(pair.len), Reverse(id)));
        }
    }

    fn merge(&mut self, repeat: Repeat) {
        let first = repeat.starts[0];
        let left_len = self.items[first].len;
        for half in [first, first + left_len] {
            let symbol = self.items[half].symbol.expect("both halves of a pair have symbols");
            let half = &mut self.symbols[symbol as usize];
            half.is_absorbed = half.repeat.starts.len() == repeat.starts.len();
        }
        let symbol = Some(self.symbols.len() as u32);
        for &start in &repeat.starts {
            self.items[start + left_len].pair = None;
            self.items[start] = Item { symbol, len: repeat.len, ..self.items[start] };
            if let Some(next) = self.items.get_mut(start + repeat.len) {
                next.previous = Some(start);
            }
        }
        for &start in &repeat.starts {
            let previous = self.items[start].previous;
            if let Some(previous) = previous.filter(|&at| self.items[at].symbol != symbol) {
                self.note_pair(previous);
            }
            self.note_pair(start);
        }
        self.enqueue_pairs();
        self.symbols.push(Symbol { repeat, is_absorbed: false });
    }
}
