//! Turns `Concat(past, new)`, where the caller feeds the result back, into an append in place.
//!
//! The state is kept with the growing dimension first, so new rows go at its end, and nothing that
//! it already holds moves or is written.

use super::prune;
use crate::graph::{BodyId, Node, Origin, Values};
use crate::ops::append::Append;
use crate::ops::attention::Attention;
use crate::ops::view::Concat;
use crate::{Builder, Graph, Result, SessionOptions, Size, Value};

/// Takes the numbers of inputs, each with that of the output which is its next value. Returns, for
/// each pair that has become an append, the dimension that grows. Its input is then a state that
/// already has room for the new rows, and its output is gone.
pub(crate) fn run(graph: &mut Graph, pairs: &[[usize; 2]]) -> Result<Vec<Option<usize>>> {
    let (uses, main) = (graph.uses(), graph.main().clone());
    let concat_of = |&[input, output]: &[usize; 2]| {
        let (past, present) = (main.inputs[input], main.outputs[output]);
        let id = graph.maker(present)?;
        let is_private = uses.readers(past) == [id]
            && !uses.is_returned(past)
            && main.outputs.iter().filter(|&&other| other == present).count() == 1;
        // The state's new length must be known before the run.
        let is_known = !graph[present].info.sizes().iter().any(Size::has_count);
        let suits = is_private
            && is_known
            && graph[id].inputs[0] == past
            && !graph[present].info.is_empty();
        graph[id].op_as::<Concat>().filter(|_| suits).map(|concat| (id, concat.dim))
    };
    let concats = Vec::from_iter(pairs.iter().map(concat_of));
    graph.rewrite(|b, id| {
        let node = b.graph()[id].clone();
        let result = match concats.iter().position(|it| it.is_some_and(|it| it.0 == id)) {
            Some(pair) => append(b, &node, pairs[pair][0])?,
            None => match fold_batch_into_heads(b, &node)? {
                Some(output) => return Ok(Some(Values::from_slice(&[output, node.outputs[1]]))),
                None => return Ok(None),
            },
        };
        Ok(Some(Values::from_slice(&[result])))
    })?;
    let mut gone =
        Vec::from_iter(pairs.iter().zip(&concats).filter(|it| it.1.is_some()).map(|it| it.0[1]));
    gone.sort_unstable();
    for &output in gone.iter().rev() {
        graph[BodyId::MAIN].outputs.remove(output);
        graph.output_names.remove(output);
    }
    prune::run(graph, &SessionOptions::new())?;
    Ok(concats.into_iter().map(|concat| Some(concat?.1)).collect())
}

fn append(b: &mut Builder, concat: &Node, input: usize) -> Result<Value> {
    let (dim, graph) = (concat.op_as::<Concat>().map_or(0, |it| it.dim), b.graph_mut());
    let (present, name) = (&graph[concat.outputs[0]].info, graph[concat.inputs[0]].name.clone());
    let mut sizes = present.sizes();
    let total = sizes.remove(dim);
    let row = sizes.iter().map(|size| size.pin().into());
    let info = present.with_sizes(Vec::from_iter([total.clone()].into_iter().chain(row)));
    let state = graph.add_value(info, Origin::State, Some(BodyId::MAIN));
    (graph[state].name, graph[BodyId::MAIN].inputs[input]) = (name, state);

    let rows = b.concat(&concat.inputs[1..], dim).and_then(|new| b.move_dim(new, dim, 0))?;
    let total = b.size_value(total)?;
    b.apply_one(Append, &[state, rows, total]).and_then(|state| b.move_dim(state, 0, dim))
}

/// In a state, the sequences of a batch take turns position by position. So attention reads them
/// where they lie if it takes the whole batch as one sequence with that many more heads.
fn fold_batch_into_heads(b: &mut Builder, node: &Node) -> Result<Option<Value>> {
    let (graph, x) = (b.graph(), &node.inputs);
    let Some(&attention) = node.op_as::<Attention>().filter(|it| it.cross) else { return Ok(None) };
    let batches = [(0, 3), (1, 5)]
        .map(|(tokens, first)| graph.padded_batch(x[tokens], [x[first], x[first + 1]]));
    let [Some([batch, queries]), Some([_, keys])] = batches else { return Ok(None) };
    let is_state = |value| graph.made_by::<Append>(graph.unarranged(value)).is_some();
    if batch.fixed().is_none_or(|batch| batch == 1) || !is_state(x[1]) || !is_state(x[2]) {
        return Ok(None);
    }
    let (heads, mut inputs) = (graph.sizes_of(x[0])[1].clone(), Vec::new());
    for (&operand, length) in x.iter().zip([&queries, &keys, &keys]) {
        let split = b.reshape_to(
            operand,
            [&[batch.clone(), length.clone()], &b.sizes(operand)?[1..]].concat(),
        )?;
        inputs.push(
            b.move_dim(split, 0, 1).and_then(|by_position| b.flatten_dims(by_position, 1..3))?,
        );
    }
    for length in [&queries, &keys] {
        inputs.extend(b.equal_sequences(&1.into(), length)?);
    }
    for &mask in &x[attention.mask_inputs()] {
        let mut mask = b.reshape_dims(mask, 0..0, &[1; 4][b.info(mask)?.rank()..])?;
        if let [lead @ .., queries, keys] = &b.sizes(mask)?[..]
            && Size::product(lead) != 1
        {
            let each = b.expand(mask, [&batch, &heads, queries, keys].map(Size::clone))?;
            mask = b.flatten_dims(each, 0..2)?;
        }
        inputs.push(mask);
    }
    let y = b.apply_one(attention, &inputs)?;
    let y = b.reshape_to(y, [queries, batch, heads, b.info(y)?.size(2)?])?;
    b.move_dim(y, 1, 0).and_then(|y| b.flatten_dims(y, 0..2)).map(Some)
}
