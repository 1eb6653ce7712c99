//! `generate`, `perplexity`, `embed` and `classify`, and the other commands on their models.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::seeded::Seeded;
use crate::tilegraph_in;

/// It holds a folder for each of these models, and `texts.csv`.
fn folder(names: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    names.iter().for_each(|name| Seeded::named(name).save(folder.path().join(name)));
    let texts = "\u{feff}Id;Text\r\n1;tides\r\n2;\"two\r\nlines\"\r\n3;the moon\r\n";
    fs::write(folder.path().join("texts.csv"), texts).unwrap();
    folder
}

#[test]
fn prompts_give_the_same_texts_together_alone_and_printed() {
    let folder = folder(&["llama"]);
    fs::write(folder.path().join("llama.gguf"), Seeded::named("llama").gguf(false)).unwrap();
    let run = |rest: &str| {
        tilegraph_in(folder.path(), &format!("generate {rest} --max-tokens 9 --top-k 40 --seed 3"))
    };
    let all = run("llama --input texts.csv --json").json()["results"].take();
    assert_eq!((all.as_array().unwrap().len(), &all[0]["finish"]), (3, &json!("max_tokens")));
    // The template adds three tokens.
    assert_eq!(all[0]["prompt_tokens"], 8);
    assert_eq!(
        run("llama.gguf --prompt tides").success(),
        format!("{}\n", all[0]["text"].as_str().unwrap())
    );
    let error = run("llama --input texts.csv --context 10").failure(1);
    assert!(error.contains("line 3") && error.contains("12 tokens"), "{error}");
}

#[test]
fn perplexity_needs_a_whole_window() {
    let folder = folder(&["gpt2"]);
    let run = |context| {
        tilegraph_in(
            folder.path(),
            &format!("perplexity gpt2 --input texts.csv --json --context {context}"),
        )
    };
    assert!((100.0..2000.0).contains(&run(16).json()["perplexity"].as_f64().unwrap()));
    assert!(run(64).failure(1).contains("less than a window of 64"));
}

#[test]
fn what_a_search_prints_can_be_reranked() {
    let folder = folder(&["bert-masked"]);
    let mut reranker = Seeded::named("bert");
    reranker.config["id2label"] = json!({"0": "relevance"});
    for (_, (shape, values)) in
        reranker.tensors.iter_mut().filter(|it| it.0.starts_with("classifier"))
    {
        values.truncate(values.len() / std::mem::replace(&mut shape[0], 1));
    }
    reranker.save(folder.path().join("reranker"));
    let run = |arguments: &str| tilegraph_in(folder.path(), arguments);

    let found =
        run("embed bert-masked --input texts.csv --output rows.npy --query tides").success();
    assert!(found.starts_with("row\tscore\ttext\n0\t1.0000\ttides\n"), "{found}");
    assert_eq!(formats::npy::read(folder.path().join("rows.npy")).unwrap().shape(), [3, 32]);
    assert_eq!(
        run("embed bert-masked --input texts.csv --embeddings rows.npy --query tides").success(),
        found
    );
    formats::npy::write_rows(folder.path().join("other.npy"), [3, 32], {
        let mut rows = Some(vec![1.0; 96]);
        move || Ok::<_, formats::Error>(rows.take())
    })
    .unwrap();
    assert!(
        run("embed bert-masked --input texts.csv --embeddings other.npy --query tides")
            .failure(1)
            .contains("another model")
    );
    fs::write(folder.path().join("found.tsv"), found).unwrap();
    let ranked = run("classify reranker --input found.tsv --query tides --json").json();
    let scores =
        Vec::from_iter((0..3).map(|it| {
            ranked["logits"][ranked["ranking"][it].as_u64().unwrap() as usize][0].as_f64()
        }));
    assert!(scores[0] > scores[1] && scores[1] > scores[2] && scores[2].is_some(), "{ranked}");
}

#[test]
fn a_fault_in_the_texts_leaves_the_output_as_it_was() {
    let folder = folder(&["bert"]);
    fs::write(folder.path().join("bad.csv"), "text\nfine\n\"open\n")
        .and(fs::write(folder.path().join("rows.npy"), "old"))
        .unwrap();
    assert!(
        tilegraph_in(folder.path(), "embed bert --input bad.csv --output rows.npy")
            .failure(1)
            .contains("line 3")
    );
    assert_eq!(fs::read(folder.path().join("rows.npy")).unwrap(), b"old");
    for input in ["texts.csv", "bert/model.safetensors"] {
        let before = fs::read(folder.path().join(input)).unwrap();
        assert_ne!(
            tilegraph_in(folder.path(), &format!("embed bert --input texts.csv --output {input}"))
                .status,
            0
        );
        assert_eq!(fs::read(folder.path().join(input)).unwrap(), before);
    }
}

#[test]
fn a_decoder_is_inspected_and_profiled_for_its_prompt_and_its_step() {
    let folder = folder(&["qwen3"]);
    assert!(tilegraph_in(folder.path(), "inspect qwen3").success().contains("qwen3"));
    let profile =
        tilegraph_in(folder.path(), "profile qwen3 --target mk2 --tiles 8 --context 64 --json")
            .json();
    let [prompt, step] =
        ["prompt", "step"].map(|it| profile[it]["cycles"].as_u64().expect("cycles"));
    assert!(prompt > 2 * step, "{profile}");
}
