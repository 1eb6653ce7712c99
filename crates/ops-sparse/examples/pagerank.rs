//! PageRank by repeated sparse products. It is compiled once, and the links change between runs.

use ops_sparse::tilegraph::{DType, Engine, Graph, Program, Sequence, Target};
use ops_sparse::{Coo, Epilogue, SparseOptions, SparsePlan, SparseProblem, sparse_dense_with};

const PAGES: u32 = 1000;
const LINKS_EACH: u32 = 3;
const DAMPING: f64 = 0.85;

/// Each page shares its rank among the next page, a distant one, and `favourite`.
fn links(favourite: u32) -> ops_sparse::Result<Coo<f32>> {
    let entries = (0..PAGES).flat_map(|from| {
        let targets = [(from + 1) % PAGES, from * 7 % PAGES, favourite];
        targets.map(|to| (to, from, 1.0 / LINKS_EACH as f32))
    });
    Coo::from_entries([PAGES as usize; 2], entries)
}

fn main() -> ops_sparse::Result<()> {
    let (mut graph, pages) = (Graph::new(Target::mk2().with_tiles_per_chip(64)?), PAGES as usize);
    let problem = SparseProblem::new(DType::F32, [pages, pages], 1);
    let capacity = pages * LINKS_EACH as usize;
    let plan = SparsePlan::dynamic(&graph, &problem, capacity, &SparseOptions::new())?;
    println!("{plan}\n");
    let web = plan.create_sparse(&mut graph, "web")?;
    let ranks = web.create_dense(&mut graph, "ranks")?;

    // The damping is done to each block of the product while that is still in cache.
    let damp = Epilogue::new().map([], |x, []| DAMPING * x + (1.0 - DAMPING) / f64::from(PAGES));
    let (options, mut step) = (SparseOptions::new().epilogue(damp), Sequence::new());
    let next = sparse_dense_with(&mut graph, &web, &ranks, &options, &mut step, "next")?;
    step.add(Program::copy(&next, &ranks)?);

    let set_links = web.host_write(&mut graph, "web")?;
    let result = graph.host_read(&ranks, "ranks")?;
    let mut engine = Engine::new(&graph.compile(Program::repeat(60, step))?)?;
    for favourite in [42, 777] {
        set_links.write(&mut engine, &[links(favourite)?])?;
        engine.run()?;
        let ranks = engine.read::<f32>(&result)?;
        let best = (0..pages).max_by(|&a, &b| ranks[a].total_cmp(&ranks[b])).unwrap_or(0);
        let total: f32 = ranks.iter().sum();
        println!("page {best} ranks first, with {:.3} of {total:.3}", ranks[best]);
    }
    Ok(())
}
