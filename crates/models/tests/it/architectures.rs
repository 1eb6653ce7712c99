//! Every architecture against what transformers computed.

use models::ir::{DType, tilegraph::SimdLevel};
use models::ir::{Session, SessionOptions, Target};
use models::{GeneratorOptions, LoadOptions, Model};

use crate::seeded::{Seeded, uniform};
use crate::{distance, greedy, loaded, logits, on_tiles, own_architecture, saved};

fn check_logits(case: &Seeded, options: SessionOptions) {
    let folder = saved(case);
    let all =
        logits(&Model::load_with(&folder, &own_architecture::options()).unwrap(), options).unwrap();
    let sampled =
        uniform("places", case.logits.len()).map(|it| all[(it * all.len() as f32) as usize]);
    let error = distance(&Vec::from_iter(sampled), &case.logits);
    assert!(error < 2e-5, "{}: {error}", case.name);
}

#[test]
fn logits_are_those_of_transformers() {
    Seeded::all().for_each(|case| check_logits(&case, SessionOptions::new()));
}

#[test]
fn logits_are_the_same_on_tiles() {
    for name in ["bert", "mpnet", "gpt2", "qwen3"] {
        check_logits(&Seeded::named(name), on_tiles());
    }
}

#[test]
fn greedy_tokens_are_those_of_transformers() {
    let decoders = Vec::from_iter(Seeded::all().filter(|it| !it.greedy.is_empty()));
    assert_eq!(decoders.len(), 10);
    for case in decoders {
        let folder = saved(&case);
        // The prompt takes three chunks.
        let tokens = greedy(
            &Model::load_with(&folder, &own_architecture::options()).unwrap(),
            &GeneratorOptions::new().chunk(8),
        );
        assert_eq!(tokens, case.greedy, "{}", case.name);
    }
}

#[test]
fn greedy_tokens_are_the_same_on_tiles_and_at_every_simd_level() {
    let (case, (model, _folder)) = (Seeded::named("mistral"), loaded("mistral"));
    let hosts =
        SimdLevel::available().map(|it| SessionOptions::new().target(Target::host().with_simd(it)));
    for session in hosts.chain([on_tiles()]) {
        let options = GeneratorOptions::new().chunk(16).context(40).max_sequences(2);
        assert_eq!(greedy(&model, &options.session_options(session)), case.greedy);
    }
}

#[test]
fn settings_alone_give_the_profile_of_a_prompt_and_a_step() {
    let folder = saved(&Seeded::named("llama"));
    std::fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    let model = Model::load_with(&folder, &LoadOptions::new().without_weights(true)).unwrap();
    let cycles = |context: usize| {
        let graphs = model.generation_graphs(1, context, DType::F16).unwrap();
        graphs.map(|it| Session::new(&it, &on_tiles()).unwrap().profile().cycles().total())
    };
    let ([short_prompt, short_step], [prompt, step]) = (cycles(16), cycles(256));
    assert!(short_step < step && step < short_prompt && 8 * short_prompt < prompt);
}
