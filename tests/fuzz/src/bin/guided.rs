//! Coverage-guided fuzzing with libFuzzer. `cargo xtask fuzz` runs it, and names the kind and a
//! folder in the environment.
//!
//! A panic does not end the search: the shortest input for each is kept in `findings`. The figures
//! go to a file, since an abort leaves no chance to print them.

#![no_main]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use anyhow::Result;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use tilegraph_fuzz::{Kind, Outcome, Random, record_panics, watchdog};

/// Large tensors take time, and reach no more code than smaller ones.
const MEMORY_LIMIT: usize = 64 << 20;

struct Search {
    kind: &'static Kind,
    seeds: Vec<Vec<u8>>,
    folder: PathBuf,
    /// The length of the shortest input that fails at each place.
    found: Mutex<BTreeMap<String, usize>>,
}

static SEARCH: LazyLock<Search> = LazyLock::new(|| {
    Search::start().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        std::process::exit(2)
    })
});

impl Search {
    fn start() -> Result<Self> {
        let kind = Kind::named(&env::var("TILEGRAPH_FUZZ_KIND")?)?;
        let (seeds, folder) = (kind.seeds()?, PathBuf::from(env::var("TILEGRAPH_FUZZ_FOLDER")?));
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(folder.join(format!("corpus/seed-{number}")), seed)?;
        }
        let seconds: u64 = env::var("TILEGRAPH_FUZZ_SECONDS")?.parse()?;
        let (figures, stop) = (folder.join("figures"), folder.join("stop"));
        tilegraph::memory::set_limit(MEMORY_LIMIT);
        record_panics();
        let reported = Cell::new(0);
        watchdog::start(move |now| {
            // The clock would shorten the search on a busy machine.
            let spent = now.processor.as_secs();
            if spent > reported.replace(spent) {
                let _ = fs::write(&figures, format!("{} {spent}", now.inputs));
                if spent >= seconds {
                    // libFuzzer takes this as its cue to stop between inputs.
                    let _ = fs::write(&stop, "stop");
                }
            }
        });
        Ok(Self { kind, seeds, folder, found: Mutex::default() })
    }

    fn try_input(&self, bytes: &[u8]) {
        watchdog::next_input();
        let Outcome::Failed { place, message } = self.kind.try_input(bytes) else { return };
        let name = place.replace(|c: char| !c.is_alphanumeric(), "-");
        let mut found = self.found.lock().expect("nothing here panics");
        if found.get(&name).is_none_or(|&shortest| bytes.len() < shortest) {
            eprintln!("found {place}: {message:.300?}");
            fs::write(self.folder.join("findings").join(&name), bytes).expect("a writable folder");
            found.insert(name, bytes.len());
        }
    }
}

fuzz_target!(init: LazyLock::force(&SEARCH), |bytes: &[u8]| SEARCH.try_input(bytes));

fuzz_mutator!(|buffer: &mut [u8], len: usize, max_len: usize, seed: u32| {
    let mut random = Random(seed.into());
    if random.below(4) == 0 {
        return fuzzer_mutate(buffer, len, max_len);
    }
    let mut bytes = buffer[..len].to_vec();
    SEARCH.kind.mutate(&mut bytes, &SEARCH.seeds, &mut random);
    bytes.truncate(max_len);
    buffer[..bytes.len()].copy_from_slice(&bytes);
    bytes.len()
});
