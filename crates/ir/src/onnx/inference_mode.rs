//! Turns off what a model that was exported while training does only for training's sake.

use std::collections::HashSet;

use super::file::proto::{ModelProto, NodeFields, NodeProto, ValueInfoProto};

/// Has every dropout pass its operand on, and every batch norm use its running statistics. A dropout
/// that one of the model's inputs switches is left to that.
pub(super) fn switch(model: &mut ModelProto) {
    let model = &mut **model;
    for function in model.functions.iter_mut().map(|function| &mut **function) {
        switch_nodes(&mut function.node, &HashSet::new());
    }
    if let Some(graph) = model.graph.as_deref_mut() {
        let stored: HashSet<_> = graph.initializer.iter().map(|it| &it.fields.name).collect();
        let is_fed = |input: &&ValueInfoProto| !stored.contains(&input.name);
        let inputs = graph.input.iter().filter(is_fed).map(|input| input.name.clone()).collect();
        switch_nodes(&mut graph.node, &inputs);
    }
}

/// It recurses only as deep as subgraphs nest.
fn switch_nodes(nodes: &mut Vec<NodeProto>, inputs: &HashSet<String>) {
    let mut passed_on = Vec::new();
    for (place, node) in nodes.iter_mut().map(|node| &mut **node).enumerate() {
        for graph in node.attribute.iter_mut().filter_map(|attribute| attribute.graph.as_mut()) {
            switch_nodes(&mut graph.node, inputs);
        }
        match (super::prepare::canonical_domain(&node.domain), &*node.op_type) {
            ("", "Dropout") if node.input.get(2).is_some_and(|mode| !inputs.contains(mode)) => {
                node.input.truncate(2);
            }
            ("", "BatchNormalization") if node.input.len() == 5 && !node.output.is_empty() => {
                node.attribute.retain(|it| it.name != "training_mode" || it.int == Some(0));
                // Whatever read the new statistics now reads the stored ones.
                let statistics = node.input[3..].iter().cloned().zip(node.output.split_off(1));
                passed_on.extend(statistics.filter(|it| !it.1.is_empty()).map(|it| (place, it)));
            }
            _ => {}
        }
    }
    for (place, (input, output)) in passed_on.into_iter().rev() {
        let (op_type, input, output) = ("Identity".into(), vec![input], vec![output]);
        nodes.insert(place + 1, NodeFields { op_type, input, output, ..Default::default() }.into());
    }
}
