//! Batches, chats, streaming and perplexity.

use std::collections::BTreeMap;

use models::ir::{SessionOptions, WeightType};
use models::{Chat, Finish, Generator, GeneratorOptions, Message, Model, Sampling};

use crate::seeded::{Seeded, write_json};
use crate::{LENGTHS, assert_refused, loaded, logits, saved, tokens};

fn generator(model: &Model) -> Generator {
    Generator::new(model, &GeneratorOptions::new().chunk(32).max_sequences(3)).unwrap()
}

#[test]
fn tokens_do_not_depend_on_what_shares_the_batch() {
    let (floats, folder) = loaded("llama");
    let path = folder.path().join("model.gguf");
    std::fs::write(&path, Seeded::named("llama").gguf(true)).unwrap();
    let rounded = SessionOptions::new().weights(WeightType::Int4);
    let cases = [
        (&floats, SessionOptions::new()),
        (&floats, rounded),
        (&Model::load(path).unwrap(), SessionOptions::new()),
    ];
    for (model, session) in cases {
        let options = GeneratorOptions::new().session_options(session).chunk(32).max_sequences(3);
        let mut generator = Generator::new(model, &options).unwrap();
        let requests =
            [(150, 9), (1, 90), (33, 4), (7, 30), (64, 70), (2, 1)].map(|(prompt, new)| {
                let sampling = Sampling::new().temperature(0.7).seed(new as u64).max_tokens(new);
                (tokens(&format!("prompt {prompt}"), prompt), sampling.ignore_end(true))
            });
        let alone =
            requests.each_ref().map(|it| generator.generate(&it.0, &it.1, |_| {}).unwrap().tokens);

        // They join a step apart, beside one that is cancelled.
        let doomed = generator.start(&[9; 40], &Sampling::new()).unwrap();
        let (mut waiting, mut together) = (requests.iter(), BTreeMap::<_, Vec<u32>>::new());
        while !generator.is_idle() {
            if let Some((prompt, sampling)) = waiting.next() {
                generator.start(prompt, sampling).unwrap();
            } else {
                generator.cancel(doomed);
            }
            for update in generator.step().unwrap().into_iter().filter(|it| it.sequence != doomed) {
                together.entry(update.sequence).or_default().push(update.token);
            }
        }
        assert_eq!(Vec::from_iter(together.into_values()), alone);
    }
}

#[test]
fn a_chat_keeps_its_cache_and_answers_as_if_it_had_none() {
    let (model, _folder) = loaded("qwen2");
    let (mut generator, sampling) = (generator(&model), Sampling::new().max_tokens(6));
    // There are more of them than the cache has places.
    let mut chats = ["a", "b", "c", "d"].map(|it| Chat::new([Message::system(it)]));
    for (number, text, is_cached) in [
        (0, "one", false),
        (1, "two", false),
        (0, "three", true),
        (2, "", false),
        (3, "x", false),
        (1, "four", false),
        (1, "five", true),
    ] {
        let chat = &mut chats[number];
        let asked = [chat.messages(), &[Message::user(text)]].concat();
        let answer = chat.say(&mut generator, text, &sampling, |_| {}).unwrap();
        assert_eq!(chat.reused_tokens() > 8, is_cached, "{text}");
        let prompt = model.tokenizer().unwrap().encode_chat(&asked).unwrap();
        assert_eq!(answer, self::generator(&model).generate(&prompt, &sampling, |_| {}).unwrap());
    }
}

#[test]
fn streamed_pieces_are_whole_characters_and_end_before_a_stop() {
    let (model, _folder) = loaded("llama-biased");
    let (mut generator, tokenizer) = (generator(&model), model.tokenizer().unwrap());
    // Random bytes make some characters of several tokens.
    let (prompt, sampling) =
        (tokenizer.encode("é").unwrap(), Sampling::new().temperature(50.0).max_tokens(300));
    let mut run = |sampling: &Sampling| {
        let mut streamed = String::new();
        let whole = generator.generate(&prompt, sampling, |it| streamed.push_str(it)).unwrap();
        assert_eq!(streamed, whole.text);
        whole
    };
    let whole = run(&sampling);
    assert_eq!(whole.text, tokenizer.decode(&whole.tokens).unwrap());
    assert_eq!(whole.finish, Some(Finish::MaxTokens));
    let is_wide = |it: &(usize, char)| it.1.len_utf8() > 1 && it.1 != char::REPLACEMENT_CHARACTER;
    let (place, _) = whole.text.char_indices().find(is_wide).unwrap();
    let stop = String::from_iter(whole.text[place..].chars().take(3));
    let stopped = run(&sampling.stop("never there").stop(&stop));
    assert_eq!((&*stopped.text, stopped.finish), (&whole.text[..place], Some(Finish::Stop)));
}

#[test]
fn a_text_ends_at_its_end_token_or_with_the_context() {
    let case = Seeded::named("llama3");
    let (folder, prompt) = (saved(&case), tokens("ids", LENGTHS[0]));
    let place = (1..).find(|&it| !case.greedy[..it].contains(&case.greedy[it])).unwrap();
    let settings = serde_json::json!({"eos_token_id": [3, case.greedy[place]]});
    write_json(folder.path().join("generation_config.json"), &settings);
    let model = Model::load(&folder).unwrap();
    let mut generator =
        Generator::new(&model, &GeneratorOptions::new().chunk(32).context(32)).unwrap();
    let ended = generator.generate(&prompt, &model.sampling().unwrap(), |_| {}).unwrap();
    assert_eq!((&*ended.tokens, ended.finish), (&case.greedy[..=place], Some(Finish::End)));
    let full = generator.generate(&prompt, &Sampling::new().ignore_end(true), |_| {}).unwrap();
    assert_eq!((full.tokens, full.finish), (case.greedy, Some(Finish::Context)));

    assert_refused(generator.start(&[9; 33], &Sampling::new()), &["33 tokens", "holds 32"]);
    assert_refused(generator.start(&[], &Sampling::new()), &["no tokens"]);
    assert_refused(generator.start(&[264], &Sampling::new()), &["264", "vocabulary"]);
    assert_refused(generator.start(&[9], &Sampling::new().top_p(1.5)), &["1.5"]);
    assert!(generator.is_idle());
    assert_refused(Generator::new(&loaded("bert").0, &GeneratorOptions::new()), &["encoder"]);
}

#[test]
fn perplexity_is_that_of_the_logits_without_a_cache() {
    let (model, _folder) = loaded("gpt2");
    let (all, text) = (logits(&model, SessionOptions::new()).unwrap(), tokens("ids", LENGTHS[0]));
    let losses = all.chunks(264).zip(&text[1..]).map(|(row, &next)| {
        row.iter().map(|&it| f64::from(it).exp()).sum::<f64>().ln() - f64::from(row[next as usize])
    });
    let expected = (losses.sum::<f64>() / (text.len() - 1) as f64).exp();
    let mut generator = Generator::new(&model, &GeneratorOptions::new().chunk(8)).unwrap();
    // The short last window is dropped.
    let found =
        generator.perplexity(&[&text, &text, &text[..5]].concat(), text.len(), || {}).unwrap();
    assert!((found / expected - 1.0).abs() < 1e-5, "{found} against {expected}");
}
