//! Matrix Market files, through to a product as `tilegraph spmm` computes it.

use anyhow::Result;
use formats::{Array, DType, mtx};
use ops_sparse::{Coo, SparseOptions, SparsePlan, SparseProblem, sparse_dense};
use tilegraph::{Engine, Graph, Sequence, Target};

use crate::{Input, Kind, mutate};

pub(crate) const MATRIX_MARKET: Kind = Kind { name: "mtx", seeds, mutate: mutate::text, consume };

fn seeds() -> Result<Vec<Vec<u8>>> {
    let bodies = [
        "coordinate real general\n% note\n3 4 4\n1 2 1.5e3\n3 4 -0.25\n1 2 1D-2\n2 1 1.5+300\n",
        "coordinate integer symmetric\r\n3 3 2\r\n2 1 7\r\n3 3 -1\r\n",
        "coordinate pattern skew-symmetric\n9 9 2\n2 1\n9 4\n",
        "array real general\n2 2\n1\n0\n3.5\n4\n",
        "array real symmetric\n2 2\n1 2 3\n",
        "array integer skew-symmetric\n3 3\n1\n2\n3\n",
    ];
    let texts = bodies.map(|body| format!("%%MatrixMarket matrix {body}"));
    let utf16 = format!("\u{feff}{}", texts[1]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gzipped = gzip(texts[0].as_bytes());
    Ok(texts.map(String::into_bytes).into_iter().chain([utf16, gzipped]).collect())
}

/// One stored block, so that damage reaches the text.
fn gzip(text: &[u8]) -> Vec<u8> {
    let (len, sum) = (text.len() as u16, crc32fast::hash(text).to_le_bytes());
    let header = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3, 1];
    let [size, complement] = [len, !len].map(u16::to_le_bytes);
    [&header[..], &size, &complement, text, &sum, &size, &[0, 0]].concat()
}

fn consume(input: &Input<'_>) -> Result<()> {
    const COLUMNS: usize = 3;
    let file = mtx::read(input.path)?;
    let shape = file.shape();
    let matrix = Coo::from_entries(shape, file.into_entries())?;
    let (mut graph, mut program) = (Graph::new(Target::host()), Sequence::new());
    let problem = SparseProblem::new(DType::F32, shape, COLUMNS);
    let plan = SparsePlan::for_pattern(&graph, &problem, &[&matrix], &SparseOptions::new())?;
    let sparse = plan.create_sparse(&mut graph, "lhs")?;
    let dense = sparse.create_dense(&mut graph, "rhs")?;
    let product = sparse_dense(&mut graph, &sparse, &dense, &mut program, "product")?;
    let (lhs, rhs) = (sparse.host_write(&mut graph, "lhs")?, graph.host_write(&dense, "rhs")?);
    let result = graph.host_read(&product, "product")?;
    let mut engine = Engine::with_threads(&graph.compile(program)?, 1)?;
    lhs.write(&mut engine, &[&matrix])?;
    engine.write(&rhs, Array::zeros(DType::F32, dense.shape())?.as_slice::<f32>()?)?;
    engine.run()?;
    assert_eq!(engine.read::<f32>(&result)?.len(), shape[0] * COLUMNS);
    Ok(())
}
