//! A conversation with a language model, a line at a time.
//!
//! `cargo run --release --example chat`

use std::io::{self, Write};

use models::{Chat, Generator, GeneratorOptions, Message, Model};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let (mut generator, sampling) =
        (Generator::new(&model, &GeneratorOptions::new())?, model.sampling()?);
    let mut chat = Chat::new([Message::system("Answer in a sentence or two.")]);
    for line in io::stdin().lines() {
        chat.say(&mut generator, &line?, &sampling, |text| {
            print!("{text}");
            _ = io::stdout().flush();
        })?;
        println!("\n({} tokens came from the cache)", chat.reused_tokens());
    }
    Ok(())
}
