//! Packed texts against the same model run on each text alone.

use models::ir::{Array, RunnerOptions, SessionOptions};
use models::{Classifier, Embedder, EncoderOptions, Model};
use serde_json::json;

use crate::seeded::{Seeded, write_json};
use crate::{assert_refused, distance, loaded, on_tiles, saved};

/// An output for one sequence, whose second text starts at `second`.
fn alone(model: &Model) -> impl Fn(&[u32], usize, &str) -> Vec<f32> + use<> {
    let (runner, has_types) =
        (model.runner(&RunnerOptions::new()).unwrap(), model.outline().unwrap().has_token_types);
    move |ids, second, output| {
        let row = |values: Vec<i64>| Array::from_vec(&[1, ids.len()], values).unwrap();
        let types = row((0..ids.len()).map(|at| (at >= second).into()).collect());
        let inputs = [
            ("input_ids", &row(ids.iter().map(|&it| it.into()).collect())),
            ("token_type_ids", &types),
        ];
        let outputs = runner.run(&inputs[..1 + usize::from(has_types)]).unwrap();
        outputs.get(output).unwrap().as_slice().unwrap().into()
    }
}

/// More than one run takes, with one that is empty and some that are too long.
fn texts() -> Vec<String> {
    (0..44)
        .map(|number| {
            "Ünïcode and more. ".chars().cycle().skip(number).take(number * 7 % 60).collect()
        })
        .collect()
}

#[test]
fn texts_are_cut_pooled_and_normalised_as_the_files_say() {
    type Pool = fn(&[f32]) -> f32;
    let poolings: [(_, Pool, _); 4] = [
        ("pooling_mode_mean_tokens", |it| it.iter().sum::<f32>() / it.len() as f32, true),
        ("pooling_mode_cls_token", |it| it[0], false),
        ("pooling_mode_max_tokens", |it| it.iter().copied().fold(f32::MIN, f32::max), false),
        ("pooling_mode_lasttoken", |it| it[it.len() - 1], true),
    ];
    for (number, (flag, pool, normalises)) in poolings.into_iter().enumerate() {
        let folder = saved(&Seeded::named(["bert-masked", "roberta"][number % 2]));
        let module = |path, kind| json!({"path": path, "type": format!("sentence_transformers.models.{kind}")});
        let modules = [
            module("", "Transformer"),
            module("1_Pooling", "Pooling"),
            module("2_Normalize", "Normalize"),
        ];
        write_json(
            folder.path().join("modules.json"),
            &json!(modules[..2 + usize::from(normalises)]),
        );
        write_json(folder.path().join("1_Pooling/config.json"), &json!({flag: true}));
        write_json(folder.path().join("sentence_bert_config.json"), &json!({"max_seq_length": 48}));
        let model = Model::load(&folder).unwrap();
        let session = if number == 3 { on_tiles() } else { SessionOptions::new() };
        let embedder =
            Embedder::new(&model, &EncoderOptions::new().session_options(session)).unwrap();
        let texts = &texts()[..if number == 3 { 9 } else { 44 }];
        let (rows, alone, mut cut) = (embedder.embed(texts).unwrap(), alone(&model), 0);
        assert_eq!(rows.shape(), [texts.len(), 32]);
        for (text, row) in texts.iter().zip(rows.as_slice::<f32>().unwrap().chunks(32)) {
            let own = model.tokenizer().unwrap().encode_plain(text).unwrap();
            cut += u64::from(own.len() > 46);
            let states =
                alone(&[&[0], &own[..own.len().min(46)], &[2]].concat(), 48, "last_hidden_state");
            let feature = |at| pool(&Vec::from_iter(states.iter().skip(at).step_by(32).copied()));
            let length = (0..32).map(|at| feature(at).powi(2)).sum::<f32>().sqrt();
            let expected = (0..32).map(|at| feature(at) / if normalises { length } else { 1.0 });
            assert!(distance(row, &Vec::from_iter(expected)) < 2e-5, "{flag} of {text:?}");
        }
        assert!(cut > 0 && embedder.truncated() == cut);
        assert_eq!(embedder.embed(&[""; 0]).unwrap().shape(), [0, 32]);
    }
}

#[test]
fn pairs_and_texts_are_scored_as_they_are_alone() {
    let (model, _folder) = loaded("bert");
    let (classifier, tokenizer) =
        (Classifier::new(&model, &EncoderOptions::new()).unwrap(), model.tokenizer().unwrap());
    let (texts, alone) = (texts(), alone(&model));
    let pairs = Vec::from_iter(texts.iter().zip(&texts[1..]).take(12));
    for ((first, second), scores) in pairs.iter().zip(classifier.classify_pairs(&pairs).unwrap()) {
        let [first, second] = [first, second].map(|it| tokenizer.encode(it).unwrap());
        let expected = alone(&[&first, &second[1..]].concat(), first.len(), "logits");
        assert!(distance(&scores.logits, &expected) < 2e-5);
        assert!((scores.probabilities.iter().sum::<f32>() - 1.0).abs() < 1e-6);
    }

    // A decoder is judged by its last token.
    let (model, _folder) = loaded("gpt2-classes");
    let (classifier, alone) =
        (Classifier::new(&model, &EncoderOptions::new()).unwrap(), self::alone(&model));
    for (text, scores) in texts[1..6].iter().zip(classifier.classify(&texts[1..6]).unwrap()) {
        let expected = alone(&model.tokenizer().unwrap().encode(text).unwrap(), 0, "logits");
        assert!(distance(&scores.logits, &expected) < 2e-5);
    }
}

#[test]
fn a_model_that_does_not_suit_is_refused() {
    let (model, folder) = loaded("bert-masked");
    assert_refused(
        Classifier::new(&model, &EncoderOptions::new()),
        &["BertForMaskedLM", "ForSequenceClassification"],
    );
    assert_refused(Embedder::new(&model, &EncoderOptions::new().max_tokens(161)), &["161", "160"]);
    write_json(
        folder.path().join("modules.json"),
        &json!([{"path": "", "type": "sentence_transformers.models.LSTM"}]),
    );
    assert_refused(
        Embedder::new(&Model::load(&folder).unwrap(), &EncoderOptions::new()),
        &["LSTM"],
    );
}

#[test]
fn a_very_long_text_gives_what_its_start_does() {
    let (model, _folder) = loaded("bert");
    let (embedder, text) =
        (Embedder::new(&model, &EncoderOptions::new()).unwrap(), "é wide ".repeat(1 << 20));
    assert_eq!(embedder.embed(&[&text]).unwrap(), embedder.embed(&[&text[..800]]).unwrap());
    assert_eq!(embedder.truncated(), 2);
}
