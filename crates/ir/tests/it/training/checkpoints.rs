//! Saving a trainer's state, and refusing what is not that state.

use std::fs;

use ir::{Builder, DType, DataOrder, Loss, Optimizer, Result, SessionOptions, Trainer, Training};

use crate::support::{each_target, floats};

fn trainer(
    width: usize,
    frozen: f32,
    training: Training,
    options: &SessionOptions,
) -> Result<Trainer> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 2])?;
    let w = b.weight("w", floats(&[2, width], &vec![0.5; 2 * width]))?;
    let offset = b.weight("offset", floats(&[1], &[frozen]))?;
    let (x, offset) = (b.dropout(x, 0.25)?, b.relu(offset)?);
    let product = b.matmul(x, w)?;
    let y = b.add(product, offset)?;
    b.output("y", y)?;
    Trainer::new(&b.finish()?, &training.freeze("offset"), options)
}

fn adam() -> Training {
    Training::new(Loss::l1_norm(), Optimizer::adamw(0.1))
}

fn losses(trainer: &mut Trainer, steps: usize) -> Result<Vec<f64>> {
    let x = floats(&[2, 2], &[1.0, -2.0, 0.5, 3.0]);
    (0..steps).map(|_| Ok(trainer.step(&[("x", &x)])?.loss())).collect()
}

#[test]
fn a_restored_trainer_goes_on_with_the_same_bits() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("state.safetensors");
    for options in each_target() {
        let mut first = trainer(3, 1.0, adam().seed(7).loss_scale(3.3), &options)?;
        losses(&mut first, 3)?;
        first.save_checkpoint(&path, None)?;
        let mut second = trainer(3, 1.0, adam().loss_scale(1.0), &options)?;
        second.restore_checkpoint(&path, None)?;
        assert_eq!(second.progress(), first.progress());
        assert_eq!(losses(&mut second, 3)?, losses(&mut first, 3)?);
        assert_eq!(second.read_weight("w")?, first.read_weight("w")?);
    }
    Ok(())
}

#[test]
fn a_refused_checkpoint_changes_nothing() -> anyhow::Result<()> {
    let (folder, options) = (tempfile::tempdir()?, SessionOptions::new());
    let (path, order) = (folder.path().join("state"), DataOrder::new(10, 2)?);
    let mut writer = trainer(3, 1.0, adam(), &options)?;
    losses(&mut writer, 2)?;
    writer.save_checkpoint(&path, Some(&order))?;
    let good = fs::read(&path)?;

    let refusal = |trainer: &mut Trainer, bytes: &[u8], order: &DataOrder| {
        fs::write(&path, bytes).unwrap();
        let before = (trainer.progress(), trainer.read_weight("w").unwrap());
        let error = trainer.restore_checkpoint(&path, Some(order)).unwrap_err();
        assert_eq!((trainer.progress(), trainer.read_weight("w").unwrap()), before);
        error.to_string().replace(path.to_str().unwrap(), "FILE")
    };
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    let mut same = trainer(3, 1.0, adam(), &options)?;
    for at in 0..good.len() {
        refusal(&mut same, &good[..at], &order);
        refusal(&mut same, &flipped(at), &order);
    }

    let mut newer = good.clone();
    newer[good.windows(11).position(|it| it == br#""version":""#).unwrap() + 11] = b'2';
    let sgd = Training::new(Loss::l1_norm(), Optimizer::sgd(0.1));
    let errors = [
        refusal(&mut same, &good[..good.len() - 9], &order),
        refusal(&mut same, &flipped(good.len() - 9), &order),
        refusal(&mut same, &newer, &order),
        refusal(&mut same, &good, &order.clone().shuffle(4)),
        refusal(&mut trainer(4, 1.0, adam(), &options)?, &good, &order),
        refusal(&mut trainer(3, 2.0, adam(), &options)?, &good, &order),
        refusal(&mut trainer(3, 1.0, sgd, &options)?, &good, &order),
    ];
    insta::assert_snapshot!(errors.join("\n"));

    writer.write_weight("w.first_moment", &floats(&[2, 3], &[f32::NAN; 6]))?;
    assert!(writer.save_checkpoint(&path, None).unwrap_err().to_string().contains("not finite"));
    assert_eq!((fs::read(&path)?, fs::read_dir(&folder)?.count()), (good, 1));
    Ok(())
}
