//! tilegraph's own formats.

use std::cell::RefCell;

use anyhow::Result;
use ir::{
    Array, Builder, DType, DataOrder, Graph, Loss, Optimizer, Session, SessionOptions, Trainer,
    Training,
};
use tilegraph::{Profile, Target};

use crate::{Input, Kind, Random, mutate, written};

pub(crate) const CHECKPOINT: Kind = Kind {
    name: "checkpoint",
    seeds: || {
        let mut trainer = trainer()?;
        step(&mut trainer)?;
        Ok(vec![written(|path| trainer.save_checkpoint(path, order().as_ref()))?])
    },
    mutate: mutate_checkpoint,
    consume: resume,
};

pub(crate) const TARGET: Kind = Kind {
    name: "target",
    seeds: || {
        let targets = [Target::host(), two_chips()?, Target::mk1().with_tiles_per_chip(7)?];
        Ok(targets.map(|target| target.to_toml().into_bytes()).into())
    },
    mutate: mutate::text,
    consume: |input| {
        let target = Target::from_file(input.path)?;
        assert_eq!(Target::from_toml(&target.to_toml())?, target);
        let mut session = Session::new(&classifier()?, &options().target(target))?;
        assert!(!session.profile().to_string().is_empty());
        session.run(&[("x", &Array::zeros(DType::F32, &[2, 3])?)])?;
        Ok(())
    },
};

pub(crate) const PROFILE: Kind = Kind {
    name: "profile",
    seeds: || {
        let session = Session::new(&classifier()?, &options().target(two_chips()?))?;
        Ok(vec![session.profile().to_json().into_bytes()])
    },
    mutate: mutate::text,
    consume: |input| {
        let profile = Profile::from_json(str::from_utf8(input.bytes)?)?;
        let pages = [format!("{profile:#}"), report::html(&profile), report::trace(&profile)];
        assert!(pages.iter().all(|page| !page.is_empty()));
        Ok(())
    },
};

fn two_chips() -> Result<Target> {
    Ok(Target::mk2().with_tiles_per_chip(2)?.with_chips(2)?)
}

fn options() -> SessionOptions {
    SessionOptions::new().threads(1)
}

fn classifier() -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 3])?;
    let w = b.weight("w", Array::from_slice(&[3, 2], &[0.5f32, -1.0, 0.0, 2.0, 1.0, 0.25])?)?;
    let bias = b.weight("bias", Array::zeros(DType::F32, &[2])?)?;
    let product = b.matmul(x, w)?;
    let sum = b.add(product, bias)?;
    let y = b.softmax(sum, 1)?;
    b.output("y", y)?;
    Ok(b.finish()?)
}

fn trainer() -> Result<Trainer> {
    let training = Training::new(Loss::cross_entropy(), Optimizer::adamw(0.1));
    Ok(Trainer::new(&classifier()?, &training.freeze("bias").loss_scale(4.0), &options())?)
}

fn order() -> Option<DataOrder> {
    Some(DataOrder::new(10, 2).ok()?.shuffle(3))
}

fn step(trainer: &mut Trainer) -> Result<()> {
    let x = Array::from_slice(&[2, 3], &[1.0f32, 2.0, 3.0, -1.0, 0.0, 0.5])?;
    trainer.step(&[("x", &x), ("labels", &Array::from_slice(&[2], &[0i64, 1])?)])?;
    Ok(())
}

fn resume(input: &Input<'_>) -> Result<()> {
    thread_local!(static TRAINER: RefCell<Trainer> = trainer().expect("a sound graph").into());
    TRAINER.with_borrow_mut(|trainer| {
        trainer.restore_checkpoint(input.path, order().as_ref())?;
        step(trainer)
    })
}

/// Mostly mends the header's length and the checksum, which would catch nearly all damage.
fn mutate_checkpoint(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Random) {
    let before = bytes.len() as u64;
    mutate::text(bytes, donor, random);
    if bytes.len() >= 12 && random.below(4) > 0 {
        let growth = (bytes.len() as u64).wrapping_sub(before);
        let header_len = bytes.first_chunk_mut().expect("eight bytes");
        *header_len = u64::from_le_bytes(*header_len).wrapping_add(growth).to_le_bytes();
        let (contents, sum) = bytes.split_last_chunk_mut().expect("four bytes");
        *sum = crc32fast::hash(contents).to_le_bytes();
    }
}
