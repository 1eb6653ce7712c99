//! The ways in which weights are saved, and files that must be refused.

use std::fs;

use formats::{bf16, f16};
use models::ir::SessionOptions;
use models::{Generator, GeneratorOptions, Message, Model};
use serde_json::{Value, json};

use crate::seeded::{Seeded, write_json};
use crate::{assert_refused, distance, greedy, logits, on_tiles, saved};

fn logits_of(path: impl AsRef<std::path::Path>) -> Vec<f32> {
    logits(&Model::load(path).unwrap(), SessionOptions::new()).unwrap()
}

#[test]
fn shards_of_16_bits_give_what_their_values_do_in_f32() {
    type Round = fn(f32) -> f32;
    let roundings: [(_, Round); 2] =
        [("F16", |it| f16::from_f32(it).into()), ("BF16", |it| bf16::from_f32(it).into())];
    for (dtype, round) in roundings {
        let mut case = Seeded::named("qwen3");
        case.tensors.values_mut().flat_map(|it| &mut it.1).for_each(|it| *it = round(*it));
        let (folder, shard) =
            (saved(&case), |name: &str| format!("part-{}.safetensors", name.len() % 2));
        let expected = logits_of(&folder);
        fs::remove_file(folder.path().join("model.safetensors")).unwrap();
        let map = Value::from_iter(case.tensors.keys().map(|name| (name.clone(), shard(name))));
        write_json(folder.path().join("model.safetensors.index.json"), &json!({"weight_map": map}));
        fs::write(folder.path().join(shard("")), case.safetensors(dtype, |it| it.len() % 2 == 0))
            .unwrap();
        assert_refused(Model::load(&folder), &["part-1.safetensors"]);
        fs::write(folder.path().join(shard("a")), case.safetensors(dtype, |it| it.len() % 2 == 1))
            .unwrap();
        // Some CPUs would multiply in the file's own type.
        let found =
            logits(&Model::load(&folder).unwrap(), SessionOptions::new().fusion(false)).unwrap();
        assert!(distance(&found, &expected) < 2e-5, "{dtype}");
    }
}

#[test]
fn a_gguf_file_is_the_same_model_with_the_same_tokenizer() {
    let mut case = Seeded::named("llama");
    let folder = saved(&case);
    let [floats, blocks] = ["floats.gguf", "blocks.gguf"].map(|it| folder.path().join(it));
    fs::write(&floats, case.gguf(false)).and(fs::write(&blocks, case.gguf(true))).unwrap();
    let expected = logits_of(&folder);
    assert!(distance(&logits_of(&floats), &expected) < 2e-5);
    assert_eq!(
        greedy(&Model::load(&floats).unwrap(), &GeneratorOptions::new().chunk(32)),
        case.greedy
    );

    for (_, values) in case.tensors.values_mut().filter(|it| it.0.len() == 2) {
        for block in values.chunks_mut(32) {
            let scale = block.iter().fold(0f32, |most, it| most.max(it.abs())) / 127.0;
            block
                .iter_mut()
                .for_each(|it| *it = (*it / scale).round() * f16::from_f32(scale).to_f32());
        }
    }
    let (model, expected) = (Model::load(&blocks).unwrap(), logits_of(saved(&case)));
    let size = distance(&expected, &vec![0.0; expected.len()]);
    // But for the first, these round the activations too.
    let cases = [
        (SessionOptions::new().fusion(false), 1e-5),
        (SessionOptions::new(), 0.04),
        (on_tiles(), 0.04),
    ];
    for (options, limit) in cases {
        let error = distance(&logits(&model, options).unwrap(), &expected) / size;
        assert!(error < limit, "{error}");
    }
    let chat = |model: &Model| {
        model.tokenizer().unwrap().encode_chat(&[Message::user("Grüße, 世界\n")]).unwrap()
    };
    assert_eq!(chat(&model), chat(&Model::load(&folder).unwrap()));
}

#[test]
fn settings_that_are_not_implemented_are_refused_by_name() {
    let cases = [
        ("llama", "model_type", json!("mamba"), "mamba"),
        ("llama", "hidden_act", json!("xielu"), "xielu"),
        ("llama", "rope_parameters", json!({"rope_type": "longrope", "factor": 2.0}), "longrope"),
        ("llama", "quantization_config", json!({"quant_method": "awq"}), "quantization_config"),
        ("llama", "auto_map", json!({"AutoModelForCausalLM": "own.Model"}), "auto_map"),
        ("llama", "num_attention_heads", json!(0), "num_attention_heads"),
        ("llama", "num_hidden_layers", json!(1_000_000_000), "num_hidden_layers"),
        ("llama", "hidden_size", json!("wide"), "hidden_size"),
        ("bert", "position_embedding_type", json!("relative_key"), "relative_key"),
        ("bert", "is_decoder", json!(true), "is_decoder"),
        ("gpt2", "add_cross_attention", json!(true), "add_cross_attention"),
    ];
    for (name, key, value, named) in cases {
        let mut case = Seeded::named(name);
        case.config[key] = value;
        assert_refused(Model::load(saved(&case)), &[named]);
    }
}

#[test]
fn tensors_that_are_missing_misshapen_or_of_another_type_are_refused_by_name() {
    const NAME: &str = "model.layers.1.mlp.up_proj.weight";
    let mut case = Seeded::named("llama");
    let folder = saved(&case);
    let open = |bytes: &[u8]| {
        fs::write(folder.path().join("model.safetensors"), bytes).unwrap();
        Generator::new(&Model::load(&folder)?, &GeneratorOptions::new())
    };
    let whole = case.safetensors("F32", |_| true);
    assert_refused(open(&whole[..whole.len() - 1]), &["model.safetensors", "cut short"]);
    assert_refused(
        open(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        &["git lfs"],
    );
    assert_refused(
        open(&case.safetensors("F32", |it| it != NAME)),
        &["layers.1.mlp.up_proj.weight"],
    );
    assert_refused(open(&case.safetensors("F8_E4M3", |_| true)), &["embed_tokens", "F8_E4M3"]);
    case.tensors.get_mut(NAME).unwrap().0.reverse();
    assert_refused(open(&case.safetensors("F32", |_| true)), &["up_proj", "[64, 96]", "[96, 64]"]);

    assert_refused(Model::load(folder.path().join("config.json")), &["give the folder"]);
    assert_refused(Model::load(folder.path().join("absent")), &["no such file"]);
}

#[test]
fn a_gguf_file_with_something_unknown_is_refused_by_name() {
    let (whole, folder) = (Seeded::named("llama").gguf(true), tempfile::tempdir().unwrap());
    let open = |old: &[u8], new: &[u8]| {
        let (mut bytes, path) = (whole.clone(), folder.path().join("model.gguf"));
        let at = bytes.windows(old.len()).position(|it| it == old).unwrap();
        bytes[at..][..new.len()].copy_from_slice(new);
        fs::write(&path, bytes).unwrap();
        Generator::new(&Model::load(path)?, &GeneratorOptions::new())
    };
    assert_refused(open(b"llama", b"mamba"), &["mamba", "qwen3"]);
    assert_refused(open(b"head_count_kv", b"max_bias_used"), &["attention.max_bias_used"]);
    assert_refused(open(b"blk.1.ffn_up", b"blk.1.ssm_in"), &["blk.1.ssm_in"]);
    assert_refused(open(b"gpt2", b"rwkv"), &["rwkv"]);
    assert_refused(open(b"GGUF\x03", b"GGUF\x01"), &["version 1"]);
    let rows = |kind: u8| [8, 1, 0, 0, 0, 0, 0, 0, kind];
    assert_refused(open(&rows(8), &rows(23)), &["token_embd", "IQ4_XS"]);
}
