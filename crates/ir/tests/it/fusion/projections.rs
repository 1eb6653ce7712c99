//! Queries, keys and values from one product.

use ir::{Builder, Graph, Result, Session, SessionOptions, Value};

use super::{assert_near, check, graph_of, input, listings, noise, run, weight};

/// Three projections, each split into heads. Keys have no bias.
fn projections(
    width: usize,
    transposed: bool,
    after: fn(&mut Builder, Value) -> Result<Value>,
) -> Graph {
    graph_of(|b| {
        let x = input(b, "x", &[2, 9, 40])?;
        let mut results = Vec::new();
        for name in ["q", "k", "v"] {
            let w = match transposed {
                true => weight(b, name, &[width, 40]).and_then(|w| b.transpose(w))?,
                false => weight(b, name, &[40, width])?,
            };
            let mut y = b.matmul(x, w)?;
            if name != "k" {
                y = weight(b, &format!("{name}.bias"), &[width]).and_then(|bias| b.add(bias, y))?;
            }
            results.push(after(b, y).and_then(|y| b.reshape(y, [18, 2, width / 2]))?);
        }
        b.concat(&results, 0)
    })
}

#[test]
fn siblings_merge_unless_each_has_an_epilogue() {
    insta::assert_snapshot!(listings([
        ("plain", check(&projections(6, false, |_, y| Ok(y)), 2e-6)),
        ("transposed", check(&projections(6, true, |_, y| Ok(y)), 2e-6)),
        ("miss: activations", check(&projections(6, false, Builder::relu), 2e-6)),
    ]));
}

#[test]
fn parts_keep_their_names_and_are_read_where_they_lie() -> Result<()> {
    for (width, transposed) in [(128, false), (128, true), (200, false), (200, true)] {
        let graph = projections(width, transposed, |_, y| Ok(y));
        let mut fused = Session::new(&graph, &SessionOptions::new())?;
        let mut plain = Session::new(&graph, &SessionOptions::new().fusion(false))?;
        let listing = fused.executable().to_string();
        assert!(!listing.contains("gather"), "{listing}");

        let new = noise(fused.read_weight("k")?.shape(), 5);
        fused.write_weight("k", &new)?;
        plain.write_weight("k", &new)?;
        assert_near(&run(&mut fused, &graph), &run(&mut plain, &graph), 2e-6, &listing);
        for name in ["q", "k", "v", "v.bias"] {
            assert_eq!(fused.read_weight(name)?, plain.read_weight(name)?);
        }
    }
    Ok(())
}
