//! The trace, read back as a viewer reads it.

use serde_json::Value;
use tilegraph::Profile;

use crate::{HOSTILE, empty, example};

struct Slice {
    depth: usize,
    name: String,
    nanoseconds: [f64; 2],
}

/// The slices of one process, whose records must be in order of time and properly nested.
fn slices(profile: &Profile, process: u64) -> Vec<Slice> {
    let trace: Value = serde_json::from_str(&report::trace(profile)).unwrap();
    let (mut slices, mut open, mut before) = (Vec::<Slice>::new(), Vec::new(), 0.0);
    let records = trace["traceEvents"].as_array().unwrap().iter();
    for record in records.filter(|record| record["pid"] == process && record["ph"] != "M") {
        let now = record["ts"].as_f64().unwrap() * 1e3;
        assert!(now >= before, "{record} is out of order");
        before = now;
        if record["ph"] == "B" {
            let name = record["name"].as_str().unwrap().into();
            slices.push(Slice { depth: open.len(), name, nanoseconds: [now; 2] });
            open.push(slices.len() - 1);
        } else if record["ph"] == "E" {
            slices[open.pop().unwrap()].nanoseconds[1] = now;
        }
    }
    assert!(open.is_empty());
    slices
}

fn outline(slice: &Slice) -> String {
    format!("{}{}\n", "  ".repeat(slice.depth), slice.name)
}

#[test]
fn modelled_slices_nest_and_fill_the_run() {
    let profile = example(2, "x");
    let slices = slices(&profile, 1);
    assert_eq!(slices[0].nanoseconds[1].round(), profile.cycles().total() as f64);
    let line =
        |s: &Slice| format!("{:4.0} {:4.0}  {}", s.nanoseconds[0], s.nanoseconds[1], outline(s));
    insta::assert_snapshot!(String::from_iter(slices.iter().map(line)));
}

#[test]
fn measured_slices_follow_the_case_that_ran() {
    insta::assert_snapshot!(String::from_iter(slices(&example(2, "x"), 2).iter().map(outline)));
}

#[test]
fn names_arrive_whole() {
    assert_eq!(slices(&example(2, HOSTILE), 1)[2].name, format!("call `{HOSTILE}`"));
}

#[test]
fn an_empty_program_that_never_ran_is_one_slice() {
    assert_eq!((slices(&empty(), 1).len(), slices(&empty(), 2).len()), (1, 0));
}
