use super::repeats::{self, Repeat};
use super::select::{Policy, select};
use super::sequence::{ScheduledNode, Sequence};
use crate::compile::passes::testing::Random;

/// Values from this number up come from outside; step `i` makes value `i`.
const OUTSIDE: u32 = 120_000;

/// Capitals are worth 1000 and small letters 0.1. A bar cannot be outlined.
fn sequence(steps: &[(char, Vec<u32>)], bytes: impl Fn(u32) -> u64) -> Sequence {
    let mut sequence = Sequence::default();
    for (id, (kind, operands)) in (0..).zip(steps) {
        let repeats_operand = matches!(operands[..], [a, b] if a == b);
        let symbol = *kind as u32 + 128 * u32::from(repeats_operand);
        let worth = if kind.is_uppercase() { 1000.0 } else { 0.1 };
        sequence.push(ScheduledNode { symbol: (*kind != '|').then_some(symbol), worth });
        operands.iter().for_each(|&value| sequence.mention(value, bytes(value), false));
        sequence.mention(id, bytes(id), true);
    }
    sequence
}

fn chain(kinds: &str) -> Vec<(char, Vec<u32>)> {
    let operand = |id: u32| id.checked_sub(1).unwrap_or(OUTSIDE);
    (0..).zip(kinds.chars()).map(|(id, kind)| (kind, vec![operand(id)])).collect()
}

/// The chosen repeats of a chain, each as its steps and its count.
fn chosen(
    kinds: &str,
    threshold: f64,
    copy_cost_pruning: bool,
    bytes: impl Fn(u32) -> u64,
) -> String {
    let sequence = sequence(&chain(kinds), bytes);
    let chosen =
        select(&sequence, repeats::find(&sequence), Policy { threshold, copy_cost_pruning });
    let describe = |r: &Repeat| format!("{}*{}", &kinds[r.starts[0]..][..r.len], r.starts.len());
    chosen.iter().map(describe).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_repeat_must_be_worth_more_than_the_calls_in_it() {
    let check = |kinds, threshold| chosen(kinds, threshold, false, |_| 4);
    assert_eq!(check("Mab|Mab|M", -1.0), "M*3 Mab*2");
    assert_eq!(check("Mab|Mab|M", 0.15), "M*3 Mab*2");
    assert_eq!(check("Mab|Mab|M", 1.0), "M*3");
    assert_eq!(check("Mab|Mab", 1.0), "Mab*2");
    assert_eq!(check("Mab|Mab", 2000.0), "");
    assert_eq!(check("MN|MN|M|N", 1.0), "M*3 N*3 MN*2");
    assert_eq!(check("MM|MM|M", 1.0), "M*5");
    assert_eq!(check("aaaaa", -1.0), "a*5 aa*2");
}

#[test]
fn pruning_cuts_where_least_is_copied() {
    // `b` shrinks its operand, and `d` grows its own.
    let bytes = |value| if (1..=3).contains(&(value % 6)) { 4 } else { 4096 };
    assert_eq!(chosen("abMcd|abMcd|", 1.0, false, bytes), "abMcd*2");
    assert_eq!(chosen("abMcd|abMcd|", 1.0, true, bytes), "Mc*2");
    // Dropping `d` from a long run would save little, and its code would be repeated.
    let bytes = |value| if value % 6 == 4 { 5 } else { 4 };
    assert_eq!(chosen("abMcd|abMcd|", 1.0, true, bytes), "abMcd*2");
}

#[test]
fn pruning_refuses_to_wrap_calls_for_the_sake_of_a_few_steps() {
    let kinds = "Mabcdefghz|Mabcdefghz|Mabcdefgh";
    assert_eq!(chosen(kinds, 0.0, false, |_| 4), "Mabcdefgh*3 Mabcdefghz*2");
    assert_eq!(chosen(kinds, 0.0, true, |_| 4), "Mabcdefgh*3");
}

#[test]
fn pruning_drops_a_nested_repeat_that_is_left_with_few_calls() {
    assert_eq!(chosen("MaMbN|MaMbN", 1.0, false, |_| 4), "M*4 MaMbN*2");
    assert_eq!(chosen("MaMbN|MaMbN", 1.0, true, |_| 4), "MaMbN*2");
    assert_eq!(chosen("MaMbN|MaMbN|M|M", 1.0, true, |_| 4), "M*6 MaMbN*2");
}

#[test]
fn equal_layers_give_logarithmically_many_repeats() {
    let sequence = sequence(&chain(&"Mabc".repeat(1 << 14)), |_| 4);
    let repeats = repeats::find(&sequence);
    assert_eq!(repeats.len(), 14);
    assert_eq!((repeats[0].len, repeats[0].starts.len()), (4, 1 << 14));
}

/// A run with its values numbered in order of appearance.
fn canonical(steps: &[(char, Vec<u32>)], start: usize, len: usize) -> Vec<(char, Vec<usize>)> {
    let mut seen: Vec<_> = (start as u32..).take(len).collect();
    let mut number = |value: &u32| {
        seen.push(*value);
        seen.iter().position(|other| other == value).unwrap()
    };
    let run = steps[start..][..len].iter();
    run.map(|(kind, operands)| (*kind, operands.iter().map(&mut number).collect())).collect()
}

#[test]
fn repeats_are_isomorphic_and_nest() {
    let mut random = Random::new(3);
    let mut longest = 0;
    for _ in 0..100 {
        let step = |id: usize| {
            let back = [1, 1, 1, 1, 2, 1000][random.below(6)];
            let other = id.checked_sub(back).map_or(OUTSIDE + random.below(2) as u32, |v| v as u32);
            (
                ['a', 'M'][random.below(2)],
                vec![id.checked_sub(1).map_or(OUTSIDE, |v| v as u32), other],
            )
        };
        let steps: Vec<_> = (0..200).map(step).collect();
        let sequence = sequence(&steps, |value| 1 << (value % 12));
        let policy = Policy { threshold: -1.0, copy_cost_pruning: random.below(2) == 0 };
        let mut earlier: Vec<(usize, usize)> = Vec::new();
        for Repeat { len, starts } in select(&sequence, repeats::find(&sequence), policy) {
            longest = longest.max(len);
            for &start in &starts {
                assert_eq!(canonical(&steps, start, len), canonical(&steps, starts[0], len));
                let end = start + len;
                let fits = |&(s, e): &(usize, usize)| {
                    e <= start || end <= s || (start <= s && e <= end && e - s < len)
                };
                assert!(earlier.iter().all(fits));
                earlier.push((start, end));
            }
        }
    }
    assert!(longest >= 8);
}
