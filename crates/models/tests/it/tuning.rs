//! Fine-tuning on packed tokens against the padded graph, and what is saved against what was trained.

use std::fs;
use std::path::{Path, PathBuf};

use models::ir::{Array, Loss, Optimizer, SessionOptions, Trainer, Training, WeightType};
use models::{
    Classifier, Embedder, EncoderOptions, ExampleOptions, Examples, FineTuner, Generator,
    GeneratorOptions, LoadOptions, Lora, Message, Model, SaveOptions, Task, TuningOptions,
};
use serde_json::{Value, json};

use crate::seeded::Seeded;
use crate::{assert_refused, distance, loaded, on_tiles};

const ROWS: usize = 6;

fn text(row: usize) -> String {
    "the tide comes in, and the moon is to blame"
        .chars()
        .skip(row)
        .take(3 + row * 11 % 29)
        .collect()
}

fn file(folder: impl AsRef<Path>, row: impl Fn(usize) -> Value) -> PathBuf {
    let path = folder.as_ref().join("rows.jsonl");
    fs::write(&path, String::from_iter((0..ROWS).map(|it| format!("{}\n", row(it))))).unwrap();
    path
}

fn labelled(row: usize) -> Value {
    json!({"text": text(row), "label": row % 3})
}

fn plainly(loss: Loss) -> Training {
    Training::new(loss, Optimizer::sgd(0.05)).dropout(false)
}

/// It trains on all of a file in each step, and validates on it too.
fn tuner(model: &Model, task: Task, path: &Path, options: TuningOptions) -> FineTuner {
    let examples =
        Examples::read(model, task, path, &ExampleOptions::new().validation(path)).unwrap();
    let options = options.training(plainly(examples.loss())).shuffle(false);
    FineTuner::new(model, examples, &options).unwrap()
}

fn losses(tuner: &mut FineTuner) -> Vec<f32> {
    (0..4).map(|_| tuner.step().unwrap().loss() as f32).collect()
}

/// The losses of the model's padded graph, and how many of its runs were packed.
fn padded(
    model: &Model,
    sequences: &[Vec<u32>],
    labels: impl Fn(usize, usize) -> i64,
    by_token: bool,
    packs: bool,
) -> (Vec<f32>, u64) {
    const WIDTH: usize = 48;
    let table = |cell: &dyn Fn(usize, usize) -> i64| {
        Array::from_vec(
            &[ROWS, WIDTH],
            (0..ROWS * WIDTH).map(|at| cell(at / WIDTH, at % WIDTH)).collect(),
        )
        .unwrap()
    };
    let ids = table(&|row, at| sequences[row].get(at).map_or(1, |&it| it.into()));
    let (mask, types) = (table(&|row, at| (at < sequences[row].len()).into()), table(&|_, _| 0));
    let labels = if by_token {
        table(&labels)
    } else {
        Array::from_vec(&[ROWS], (0..ROWS).map(|it| labels(it, 0)).collect()).unwrap()
    };
    let batch = [
        ("labels", &labels),
        ("input_ids", &ids),
        ("attention_mask", &mask),
        ("token_type_ids", &types),
    ];
    let batch = &batch[..3 + usize::from(model.outline().unwrap().has_token_types)];
    let (graph, training) = (
        model.graph_to_train(ROWS, WIDTH).unwrap(),
        plainly(Loss::cross_entropy()).pack_sequences(packs),
    );
    let mut trainer = Trainer::new(&graph, &training, &SessionOptions::new()).unwrap();
    let first = trainer.evaluate(batch).unwrap().loss();
    let losses = Vec::from_iter((0..4).map(|_| trainer.step(batch).unwrap().loss() as f32));
    assert!((first as f32 - losses[0]).abs() < 1e-5);
    (losses, trainer.packed_runs())
}

#[test]
fn packed_steps_of_a_classifier_equal_padded_ones_however_they_are_run() {
    for name in ["bert", "distilbert", "roberta", "mpnet"] {
        let (model, folder) = loaded(name);
        let (path, sequences) = (
            file(&folder, labelled),
            Vec::from_iter(
                (0..ROWS).map(|it| model.tokenizer().unwrap().encode(&text(it)).unwrap()),
            ),
        );
        let (expected, _) = padded(&model, &sequences, |row, _| row as i64 % 3, false, false);
        assert!(expected[3] < expected[0]);
        let (packed, runs) = padded(&model, &sequences, |row, _| row as i64 % 3, false, true);
        assert!(
            distance(&packed, &expected) < 1e-5 && runs == 4,
            "{name}: {runs} runs, {packed:?} and {expected:?}"
        );
        let recomputing =
            TuningOptions::new().session_options(SessionOptions::new().recompute(true));
        let all = [
            TuningOptions::new(),
            TuningOptions::new().accumulate(4),
            recomputing,
            TuningOptions::new().session_options(on_tiles()),
        ];
        for options in all.into_iter().take(if name == "bert" { 4 } else { 1 }) {
            let found = losses(&mut tuner(&model, Task::Classify, &path, options));
            assert!(distance(&found, &expected) < 1e-5, "{name}: {found:?} and {expected:?}");
        }
    }
}

#[test]
fn a_chat_is_learnt_from_its_answers_alone() {
    let (model, folder) = loaded("llama");
    let chat = |row: usize| {
        [
            ("user", "why?"),
            ("assistant", &text(row)[..3]),
            ("user", "so"),
            ("assistant", &text(row)),
        ]
        .map(|it| Message::new(it.0, it.1))
    };
    let path = file(
        &folder,
        |row| json!({"messages": chat(row).map(|it| json!({"role": it.role, "content": it.content}))}),
    );
    let sequences = Vec::from_iter((0..ROWS).map(|row| {
        let mut tokens = model.tokenizer().unwrap().encode_chat(&chat(row)).unwrap();
        tokens.pop();
        tokens
    }));
    // The token 3 opens a question, and 4 an answer.
    let next = |row: usize, at: usize| {
        let is_answer =
            sequences[row].iter().take(at + 1).rfind(|it| [3, 4].contains(it)) == Some(&4);
        sequences[row].get(at + 1).filter(|&&it| is_answer && it != 3).map_or(-100, |&it| it.into())
    };
    let ((expected, _), (packed, runs)) = (
        padded(&model, &sequences, next, true, false),
        padded(&model, &sequences, next, true, true),
    );
    assert!(
        distance(&packed, &expected) < 1e-5 && runs == 4,
        "{runs} runs, {packed:?} and {expected:?}"
    );
    for parts in [1, 3] {
        let found = losses(&mut tuner(
            &model,
            Task::Generate,
            &path,
            TuningOptions::new().accumulate(parts),
        ));
        assert!(distance(&found, &expected) < 1e-5, "{found:?} and {expected:?}");
    }
    // A loss that reads the padding needs it.
    assert_eq!(padded(&model, &sequences, |_, _| 9, true, true).1, 0);
}

/// The loss that a saved model has on the rows that `tuner` was given.
fn saved_loss(model: &Model, task: Task, session: SessionOptions) -> f32 {
    let (texts, options) = (Vec::from_iter((0..ROWS).map(text)), EncoderOptions::new());
    let surprise = |logits: &[f32], class: usize| {
        logits.iter().map(|it| it.exp()).sum::<f32>().ln() - logits[class]
    };
    let terms: Vec<f32> = match task {
        Task::Generate => {
            let mut generator =
                Generator::new(model, &GeneratorOptions::new().chunk(48).session_options(session))
                    .unwrap();
            let each = texts.iter().map(|it| {
                generator
                    .log_probabilities(&model.tokenizer().unwrap().encode(it).unwrap())
                    .unwrap()
            });
            each.flatten().map(|it| -it as f32).collect()
        }
        Task::Embed => {
            let all = Embedder::new(model, &options)
                .unwrap()
                .embed(&Vec::from_iter((0..=ROWS).map(text)))
                .unwrap();
            let rows = Vec::from_iter(all.as_slice::<f32>().unwrap().chunks(all.shape()[1]));
            let dot =
                |x: usize, y: usize| rows[x].iter().zip(rows[y]).map(|(x, y)| x * y).sum::<f32>();
            let scores = |x| {
                Vec::from_iter(
                    (1..=ROWS).map(|y| 20.0 * dot(x, y) / (dot(x, x) * dot(y, y)).sqrt()),
                )
            };
            (0..ROWS).map(|row| surprise(&scores(row), row)).collect()
        }
        _ => {
            let all = Classifier::new(model, &options)
                .unwrap()
                .classify(&texts)
                .unwrap()
                .into_iter()
                .enumerate();
            all.map(|(row, it)| {
                if task == Task::Regress {
                    (it.logits[0] - (row % 3) as f32).powi(2)
                } else {
                    surprise(&it.logits, row % 3)
                }
            })
            .collect()
        }
    };
    terms.iter().sum::<f32>() / terms.len() as f32
}

#[test]
fn what_is_saved_is_what_was_trained() {
    let cases = [
        ("bert-masked", Task::Classify),
        ("llama", Task::Classify),
        ("distilbert", Task::Regress),
        ("xlm-roberta", Task::Embed),
        ("gpt2-unscaled", Task::Generate),
        ("qwen3", Task::Generate),
    ];
    for ((name, task), lora) in
        cases.into_iter().flat_map(|it| [(it, None), (it, Some(Lora::new(4)))])
    {
        let folder = crate::saved(&Seeded::named(name));
        // Otherwise an end would follow each text.
        fs::write(folder.path().join("special_tokens_map.json"), r#"{"eos_token": "none"}"#)
            .unwrap();
        let (model, has_lora) = (Model::load(&folder).unwrap(), lora.is_some());
        let path = file(&folder, |row| {
            if task == Task::Embed {
                json!({"text": text(row), "text_pair": text(row + 1)})
            } else {
                labelled(row)
            }
        });
        let mut tuner = tuner(
            &model,
            task,
            &path,
            lora.into_iter().fold(TuningOptions::new(), TuningOptions::lora),
        );
        let first = losses(&mut tuner)[0];
        assert!((0..50).any(|_| losses(&mut tuner)[3] < first - 0.01), "{name} learns nothing");
        let last = tuner.validate().unwrap().loss() as f32;
        for is_adapter in [false, true].into_iter().take(1 + usize::from(has_lora)) {
            let saved = folder.path().join(format!("saved-{is_adapter}"));
            tuner.save(&saved, &SaveOptions::new().adapter(is_adapter)).unwrap();
            let found = saved_loss(&Model::load(saved).unwrap(), task, SessionOptions::new());
            assert!(
                (found - last).abs() < 1e-4 * last.max(1.0),
                "{name}, {has_lora}, {is_adapter}: {found} and {last}"
            );
        }
    }
}

#[test]
fn lora_over_quantised_weights_follows_their_values_in_floats() {
    let ((floats, folder), lora) = (loaded("llama"), || {
        TuningOptions::new().lora(Lora::new(2).target("q_proj").target("down_proj"))
    });
    let (path, gguf) = (file(&folder, labelled), folder.path().join("llama.gguf"));
    fs::write(&gguf, Seeded::named("llama").gguf(true)).unwrap();
    let (model, with) = (Model::load(&gguf).unwrap(), |session| lora().session_options(session));
    let (mut packed, mut widened) = (
        tuner(&model, Task::Generate, &path, lora()),
        tuner(&model, Task::Generate, &path, with(SessionOptions::new().fusion(false))),
    );
    let expected = losses(&mut widened);
    assert!(expected[3] < expected[0] && distance(&losses(&mut packed), &expected) < 1e-4);
    assert!(packed.trainer().session().graph().to_string().contains("Unpack"));
    let rounded = losses(&mut tuner(
        &floats,
        Task::Generate,
        &path,
        with(SessionOptions::new().weights(WeightType::Int8)),
    ));
    assert!((1e-6..0.05).contains(&distance(&rounded, &expected)));

    let saved = folder.path().join("adapter");
    packed.save(&saved, &SaveOptions::new()).unwrap();
    let found = saved_loss(&Model::load(&saved).unwrap(), Task::Generate, SessionOptions::new());
    assert!(
        (found - packed.validate().unwrap().loss() as f32).abs() < 0.03
            && found < expected[0] - 0.03,
        "{found} and {expected:?}"
    );
    assert_refused(
        Model::load_with(loaded("gpt2").1, &LoadOptions::new().adapter(&saved)),
        &["lora_", "no place"],
    );
    let examples =
        || Examples::read(&model, Task::Generate, &path, &ExampleOptions::new()).unwrap();
    assert_refused(FineTuner::new(&model, examples(), &TuningOptions::new()), &["GGUF", "LoRA"]);
    assert_refused(
        FineTuner::new(
            &model,
            examples(),
            &TuningOptions::new().lora(Lora::new(2).target("query")),
        ),
        &["`query`", "q_proj"],
    );
}

#[test]
fn labels_are_read_as_people_write_them() {
    let (model, folder) = loaded("bert-masked");
    let read = |rows: &str, options: ExampleOptions| {
        fs::write(folder.path().join("rows.csv"), format!("Text,Label\n{rows}")).unwrap();
        Examples::read(&model, Task::Classify, folder.path().join("rows.csv"), &options)
    };
    assert_eq!(read("a,10\nb, 9\nc,9.0\n", ExampleOptions::new()).unwrap().labels(), ["9", "10"]);
    let several =
        read("a,sea|sky\nb,sky\nc,[]\n", ExampleOptions::new().label_separator("|")).unwrap();
    assert_eq!(
        (several.labels(), several.loss()),
        (&["sea", "sky"].map(String::from)[..], Loss::binary_cross_entropy())
    );
    assert_eq!(several.balanced_weights(), [2.0, 0.5]);
    assert_eq!(
        read("a long text,x\nb,y\n", ExampleOptions::new().max_tokens(5)).unwrap().truncated(),
        1
    );

    assert_refused(read("a,x\nb,\nc,y\n", ExampleOptions::new()), &["rows.csv", "line 3", "empty"]);
    assert_refused(read("a,x\nb,x\n", ExampleOptions::new()), &["rows.csv", "two or more"]);
    let held_out = folder.path().join("held.csv");
    let validate = |text: &str| {
        fs::write(&held_out, text)
            .map(|()| read("a,x\nb,y\n", ExampleOptions::new().validation(&held_out)))
            .unwrap()
    };
    assert_refused(validate("text,label\na,x\n\nb,Y\n"), &["held.csv", "line 4", "\"Y\"", "\"y\""]);
    assert_refused(validate("text,stars\na,x\n"), &["held.csv", "`label`", "stars"]);
    assert_refused(
        Examples::read(
            &model,
            Task::Regress,
            folder.path().join("rows.csv"),
            &ExampleOptions::new(),
        ),
        &["line 2", "no number"],
    );
}

#[test]
fn a_folder_that_holds_a_model_is_replaced_only_when_asked() {
    let ((model, folder), (_, other)) = (loaded("bert"), loaded("gpt2"));
    let (path, listed) =
        (file(&folder, labelled), |folder: &Path| fs::read_dir(folder).unwrap().count());
    let (tuner, resuming) = (
        tuner(&model, Task::Classify, &path, TuningOptions::new()),
        SaveOptions::new().replace_own(true),
    );
    fs::write(other.path().join("notes.txt"), "mine")
        .and(fs::write(other.path().join("model-2.safetensors"), "old"))
        .unwrap();
    assert_refused(tuner.save(&other, &resuming), &["holds a model"]);
    assert_refused(tuner.save(&path, &resuming), &["is a file"]);
    assert_refused(
        tuner.save(other.path().join("adapter"), &resuming.adapter(true)),
        &["no adapter"],
    );
    assert_eq!(
        (Model::load(&other).unwrap().config().text("model_type").unwrap(), listed(other.path())),
        (Some("gpt2"), 6)
    );

    tuner.save(&other, &SaveOptions::new().replace(true)).unwrap();
    assert_eq!(
        (Model::load(&other).unwrap().config().text("model_type").unwrap(), listed(other.path())),
        (Some("bert"), 6)
    );
    assert!(
        other.path().join("notes.txt").exists()
            && !other.path().join("model-2.safetensors").exists()
    );
    assert_refused(tuner.save(&other, &SaveOptions::new()), &["holds a model"]);
    tuner.save(&other, &resuming).unwrap();
}

#[test]
fn a_head_is_kept_only_for_labels_that_mean_what_its_classes_do() {
    let mut case = Seeded::named("bert");
    case.config["id2label"] = json!({"0": "sea", "1": "sky", "2": "land"});
    let folder = crate::saved(&case);
    for (labels, new) in [(["land", "sea", "sky"], 0), (["0", "2", "1"], 0), (["a", "b", "c"], 2)] {
        let path = file(&folder, |row| json!({"text": text(row), "label": labels[row % 3]}));
        let tuner =
            tuner(&Model::load(&folder).unwrap(), Task::Classify, &path, TuningOptions::new());
        assert_eq!(
            (tuner.new_tensors().count(), &*tuner.examples().labels()[0]),
            (new, if new > 0 { "a" } else { "sea" })
        );
    }
}

#[test]
fn a_pair_that_is_alone_in_its_batch_has_no_loss() {
    let (model, folder) = loaded("bert");
    let path = file(&folder, |row| json!({"text": text(row), "text_pair": text(row + 1)}));
    let found =
        losses(&mut tuner(&model, Task::Embed, &path, TuningOptions::new().batch_size(ROWS - 1)));
    assert!(found[0] > 0.0 && found[1] == 0.0 && found[2] > 0.0, "{found:?}");
}
