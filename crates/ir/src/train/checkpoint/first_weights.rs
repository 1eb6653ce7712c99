//! The weights that a model came with, which tell it from another of the same shape.

use std::collections::BTreeMap;

use crc32fast::Hasher;

use crate::{Data, Graph, Result};

pub(in crate::train) struct FirstWeights {
    /// Those of the caller's graph, which no pass has touched.
    weights: BTreeMap<String, Data>,
    /// For each, once it has been read, the CRC-32 of its name and its bytes.
    sums: Vec<Hasher>,
}

impl FirstWeights {
    pub(in crate::train) fn of(graph: &Graph) -> Self {
        let weights = graph.weights().map(|(name, data)| (name.into(), data.clone())).collect();
        Self { weights, sums: Vec::new() }
    }

    pub(in crate::train) fn data(&self, name: &str) -> Option<&Data> {
        self.weights.get(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.weights.keys().map(String::as_str)
    }

    /// Takes the checksums, if it has not yet. That is done as training starts, since by the first
    /// checkpoint a new export may have overwritten the file.
    pub(in crate::train) fn read(&mut self) -> Result<()> {
        if self.sums.len() == self.weights.len() {
            return Ok(());
        }
        let sum = |(name, data): (&String, &Data)| {
            let mut sum = Hasher::new();
            sum.update(name.as_bytes());
            data.for_each_part(|bytes| {
                sum.update(bytes);
                Ok(())
            })?;
            Ok(sum)
        };
        self.sums = self.weights.iter().map(sum).collect::<Result<_>>()?;
        Ok(())
    }

    /// The CRC-32 of the name and the bytes of each weight that `counts`, in order of name.
    pub(super) fn checksum(&mut self, counts: impl Fn(&str) -> bool) -> Result<u32> {
        self.read()?;
        let mut whole = Hasher::new();
        self.weights
            .keys()
            .zip(&self.sums)
            .filter(|it| counts(it.0))
            .for_each(|it| whole.combine(it.1));
        Ok(whole.finalize())
    }
}
