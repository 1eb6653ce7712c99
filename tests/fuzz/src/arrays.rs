//! NumPy's files.

use anyhow::Result;
use formats::npz::Archive;
use formats::{Array, DType, npy};

use crate::{Kind, mutate, written};

macro_rules! from_numpy {
    ($file:literal) => {
        include_bytes!(concat!("../../../crates/formats/tests/it/numpy/", $file)).to_vec()
    };
}

pub(crate) const NPY: Kind = Kind {
    name: "npy",
    seeds: || {
        let ours = examples()?.map(|array| written(|path| npy::write(path, &array)));
        ours.into_iter().chain([Ok(from_numpy!("version3.npy"))]).collect()
    },
    mutate: mutate::text,
    consume: |input| look_at(&npy::read(input.path)?),
};

pub(crate) const NPZ: Kind = Kind {
    name: "npz",
    seeds: || Ok(vec![from_numpy!("stored.npz"), from_numpy!("deflated.npz")]),
    mutate: mutate::binary,
    consume: |input| {
        let archive = Archive::open(input.path)?;
        archive.names().try_for_each(|name| look_at(&archive.read(name)?))
    },
};

pub(crate) fn examples() -> Result<[Array; 4]> {
    Ok([
        Array::from_slice(&[2, 3], &[1.0f32, -2.0, 0.5, 0.0, 1e9, 3.0])?,
        Array::from_slice(&[], &[-7i64])?,
        Array::zeros(DType::F16, &[3, 0, 2])?,
        Array::zeros(DType::Bool, &[5])?,
    ])
}

pub(crate) fn look_at(array: &Array) -> Result<()> {
    assert_eq!(array.to_f64().len(), array.shape().iter().product::<usize>(), "{array:?}");
    Ok(())
}
