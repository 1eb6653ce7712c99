//! GGUF and safetensors files, and files of texts.

use anyhow::Result;
use formats::texts::{Fields, Texts};
use ir::SessionOptions;
use models::{Generator, GeneratorOptions, Message, Model, Sampling};

use crate::seeded::Seeded;
use crate::{Input, Kind, Random, mutate};

pub(crate) const GGUF: Kind = Kind {
    name: "gguf",
    seeds: || Ok(vec![tiny_llama().gguf(true)]),
    mutate: mutate_header,
    consume: generate,
};

pub(crate) const SAFETENSORS: Kind = Kind {
    name: "safetensors",
    seeds: || {
        Ok(["F32", "BF16"]
            .map(|it| tiny_llama().safetensors(it, |name| name.contains("norm")))
            .into())
    },
    mutate: mutate::text,
    consume: |input| {
        Ok(formats::safetensors::open(input.path)?.iter().try_for_each(|it| it.read().map(drop))?)
    },
};

pub(crate) const TEXTS: Kind = Kind {
    name: "texts",
    seeds: || {
        let seeds = [
            "\u{feff}Text;label\r\n\"a \"\"b\"\"\r\nc\";1\r\n\r\né;2\r\n",
            "{\"text\": \"a\", \"label\": 1}\n",
        ];
        Ok(seeds.map(Vec::from).into())
    },
    mutate: mutate::text,
    consume: |input| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(if input.bytes.starts_with(b"{") {
            "texts.jsonl"
        } else {
            "texts.csv"
        });
        std::fs::write(&path, input.bytes)?;
        Ok(Texts::open(path, &Fields::new())?.try_for_each(|it| it.map(drop))?)
    },
};

/// One narrow layer, so that most of its file is the header.
fn tiny_llama() -> Seeded {
    let mut case = Seeded::named("llama");
    case.tensors.retain(|name, _| !name.contains(".1."));
    for (shape, values) in case.tensors.values_mut() {
        shape.iter_mut().filter(|it| **it < 256).for_each(|it| *it = 32);
        values.truncate(shape.iter().product());
    }
    for (key, size) in [
        ("num_hidden_layers", 1),
        ("hidden_size", 32),
        ("intermediate_size", 32),
        ("num_attention_heads", 2),
    ] {
        case.config[key] = size.into();
    }
    case
}

/// Damages the settings, which come first, or the list of tensors, or anything.
fn mutate_header(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Random) {
    let tensors = bytes.windows(4).position(|it| it == b"blk.").unwrap_or(0).saturating_sub(80);
    let start = *random.pick(&[0, 0, tensors]);
    let end = bytes.len().min(start + random.pick(&[700, 700, 700, 1 << 20]));
    let mut part = bytes[start..end].to_vec();
    mutate::binary(&mut part, donor, random);
    bytes.splice(start..end, part);
}

fn generate(input: &Input<'_>) -> Result<()> {
    let file = formats::gguf::Gguf::open(input.path)?;
    file.tensors().iter().for_each(|it| drop(it.read()));
    let model = Model::load(input.path)?;
    let prompt = model.tokenizer()?.encode_chat(&[Message::user("é 1")])?;
    let options =
        GeneratorOptions::new().session_options(SessionOptions::new().threads(1)).chunk(8);
    Generator::new(&model, &options)?.generate(&prompt, &Sampling::new().max_tokens(2), |_| {})?;
    Ok(())
}
