//! The figures here were printed by `uniform` and `integers` of `peers.py`, under NumPy 2.4.

mod calibrate;
mod passes;

use std::collections::HashSet;

use benches::{Prepared, Result, WORKLOADS, Workload, data};

#[test]
fn uniform_values_have_the_peers_bits() {
    for (stream, low, high, start, sum_of_bits) in [
        (1, -1.0, 1.0, [-0.9844698, 0.24463928], 213290646910734),
        (1, -4.0, 4.0, [-3.937879, 0.9785571], 214968368510734),
        (2, -0.09, 0.1, [-0.08630987, -0.03970175], 204559396485093),
        (7, -0.05, 0.05, [0.006817084, 0.018272344], 208848028854475),
    ] {
        let values = data::uniform_in(stream, 100_000, low, high);
        assert_eq!(values[..2], start);
        assert_eq!(values.iter().map(|x| u64::from(x.to_bits())).sum::<u64>(), sum_of_bits);
        assert_eq!(values.as_ptr().addr() % 64, 0);
    }
    assert_eq!(*data::uniform(1, 2), [-0.9844698, 0.24463928]);
}

#[test]
fn integers_and_sampled_positions_are_the_peers() {
    assert_eq!(*data::integers(2, 4, 200_000), [15710, 196714, 24775, 29295]);

    let sample = data::sample(&(0..1000).collect::<Vec<u32>>());
    assert_eq!((sample.len(), &sample[..3]), (256, &[96.0, 979.0, 154.0][..]));
    assert_eq!(sample.iter().sum::<f64>(), 130982.0);
}

/// Training and scatters change their state, so the step that is sampled matters.
#[test]
fn the_sample_is_taken_straight_after_the_warm_up() {
    struct Counter(u32);

    impl Prepared for Counter {
        fn step(&mut self) -> Result<()> {
            self.0 += 1;
            Ok(())
        }

        fn sample(&mut self) -> Result<Vec<f64>> {
            Ok(data::sample(&[self.0]))
        }
    }

    let workload = Workload::new("count", |_| Ok(Box::new(Counter(0))));
    assert_eq!(workload.measure(1, 0.0).unwrap().sample, [2.0; 256]);
    assert_eq!(workload.warmups(1).measure(1, 0.0).unwrap().sample, [1.0; 256]);
}

#[test]
fn names_are_unique() {
    let names: HashSet<_> = WORKLOADS.iter().map(Workload::name).collect();
    assert_eq!(names.len(), WORKLOADS.len());
}
