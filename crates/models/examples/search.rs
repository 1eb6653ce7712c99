//! Searches a file of texts with an embedding model, and reranks the best with a cross-encoder.
//!
//! `cargo run --release --example search -- passages.csv "How do tides work?"`

use models::formats::texts::{Fields, Texts};
use models::{Classifier, Embedder, EncoderOptions, Model, Nearest};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, query] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a file of texts and a query".into());
    };
    let (mut rows, options) = (Texts::open(path, &Fields::new())?, EncoderOptions::new());
    let embedder =
        Embedder::new(&Model::load("sentence-transformers/all-MiniLM-L6-v2")?, &options)?;
    let reranker = Classifier::new(&Model::load("cross-encoder/ms-marco-MiniLM-L6-v2")?, &options)?;

    let wanted = embedder.embed(&[query])?;
    let mut nearest = Nearest::new(wanted.as_slice()?, 20);
    loop {
        let texts: Vec<_> =
            rows.by_ref().take(256).map(|row| row.map(|it| it.text)).collect::<Result<_, _>>()?;
        if texts.is_empty() {
            break;
        }
        let vectors = embedder.embed(&texts)?;
        for (text, vector) in texts.into_iter().zip(vectors.as_slice()?.chunks(wanted.len())) {
            nearest.offer(vector, || text)?;
        }
    }

    let pairs = Vec::from_iter(nearest.into_best().into_iter().map(|(text, _)| (query, text)));
    let mut ranked = Vec::from_iter(
        reranker.classify_pairs(&pairs)?.into_iter().map(|it| it.logits[0]).zip(pairs),
    );
    ranked.sort_by(|x, y| y.0.total_cmp(&x.0));
    for (score, (_, text)) in ranked.iter().take(5) {
        println!("{score:6.2}  {text}");
    }
    Ok(())
}
