//! Sharing a step out, and carrying a trainer's state over to another.

use ir::{DType, Loss, Optimizer, Result, SessionOptions, Trainer, Training};

use super::reference::{BATCHES, Model, NAMES, array, integers, step};

fn trainer(training: &Training, rows: usize) -> Result<Trainer> {
    Trainer::new(&Model::new(true).graph(DType::F32, rows)?, training, &SessionOptions::new())
}

#[test]
fn micro_batches_and_peers_give_the_weights_of_the_whole_batch() -> Result<()> {
    let whole = Training::new(Loss::cross_entropy(), Optimizer::sgd(0.1).momentum(0.9));
    let parts = whole.clone().accumulate(true);
    let (mut whole, mut halves) = (trainer(&whole, 4)?, trainer(&parts, 2)?);
    let mut peers = [trainer(&parts, 2)?, trainer(&parts, 2)?];
    for samples in BATCHES {
        let expected = step(&mut whole, samples)?.loss();
        assert!((step(&mut halves, samples)?.loss() - expected).abs() < 1e-5);

        let (tokens, labels) = (integers(samples.0), integers(samples.1));
        let batch = [("tokens", &tokens), ("labels", &labels)];
        let loss =
            peers[0].accumulate(&batch, 0..1)? + peers[1].accumulate(&batch, 1..tokens.len())?;
        assert!((loss - expected).abs() < 1e-5);
        for name in Vec::from_iter(peers[0].gradient_sums()) {
            let (x, y) = (peers[0].read_weight(&name)?, peers[1].read_weight(&name)?);
            let sum = Vec::from_iter(x.to_f64().iter().zip(y.to_f64()).map(|(x, y)| x + y));
            let sum = array(DType::F32, x.shape(), &sum);
            peers.iter_mut().try_for_each(|peer| peer.write_weight(&name, &sum))?;
        }
        peers.iter_mut().try_for_each(|peer| peer.apply(loss).map(drop))?;
    }
    let weights = NAMES.map(|name| whole.read_weight(name).unwrap().to_f64());
    for other in peers.iter_mut().chain([&mut halves]) {
        Model { tied: true, weights: weights.clone() }.assert_matches(other, 1e-5, "in parts");
    }
    Ok(())
}

#[test]
fn the_state_and_the_progress_are_all_that_a_trainer_remembers() -> Result<()> {
    for accumulates in [false, true] {
        let training = Training::new(Loss::cross_entropy(), Optimizer::adamw(0.1));
        let training = training.precision(DType::F16).accumulate(accumulates);
        let (mut first, mut second) = (trainer(&training, 4)?, trainer(&training, 4)?);
        BATCHES.into_iter().try_for_each(|batch| step(&mut first, batch).map(drop))?;
        let names = Vec::from_iter(first.state().map(|tensor| tensor.0.to_owned()));
        names.iter().try_for_each(|name| second.write_weight(name, &first.read_weight(name)?))?;
        second.set_progress(first.progress())?;
        for batch in BATCHES {
            assert_eq!(step(&mut first, batch)?.loss(), step(&mut second, batch)?.loss());
        }
        assert_eq!(first.trained_weights()?, second.trained_weights()?);
    }
    Ok(())
}

#[test]
fn a_failed_step_leaves_no_trace() -> Result<()> {
    for (accumulates, rows) in [(false, 4), (true, 2)] {
        let training = Training::new(Loss::cross_entropy(), Optimizer::adam(0.1));
        let training = training.accumulate(accumulates);
        let (mut troubled, mut calm) = (trainer(&training, rows)?, trainer(&training, rows)?);
        assert!(step(&mut troubled, (&[0, 1, 2, 99], &[0; 4])).is_err());
        assert_eq!(step(&mut troubled, BATCHES[0])?.loss(), step(&mut calm, BATCHES[0])?.loss());
        assert_eq!(troubled.trained_weights()?, calm.trained_weights()?);
    }
    Ok(())
}
