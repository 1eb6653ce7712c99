//! Turns each Rust sample in the README and in `docs/` into a test.
//!
//! A sample is a whole program, or the statements of a function in which `?` works. What the reader
//! need not see goes in an HTML comment straight before the fence, where no viewer shows it:
//! - `<!-- setup`, lines of Rust, `-->`: those lines come first;
//! - `<!-- continued -->`: the page's previous sample comes first.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let mut pages = vec![PathBuf::from("../README.md")];
    for entry in fs::read_dir("../docs")? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    println!("cargo::rerun-if-changed=../README.md\ncargo::rerun-if-changed=../docs");

    let mut tests = String::new();
    for page in pages {
        let stem = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        writeln!(tests, "mod r#{} {{", stem.replace(|c: char| !c.is_alphanumeric(), "_"))?;
        for (line, code) in samples(&fs::read_to_string(&page)?) {
            let call = if code.contains("fn main(") { "\ncrate::finish(main());" } else { "" };
            let body = format!("crate::run(|| {{\n{code}{call}\nOk(())\n}})");
            writeln!(tests, "#[test]\nfn line_{line}() {{\n{body}\n}}")?;
        }
        writeln!(tests, "}}")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("samples.rs"), tests)?)
}

/// The line number of each sample's fence, and all the code that it stands for.
fn samples(page: &str) -> Vec<(usize, String)> {
    let (mut samples, mut before) = (Vec::<(usize, String)>::new(), String::new());
    let mut lines = (1..).zip(page.lines());
    while let Some((number, line)) = lines.next() {
        let mut up_to = |end: &str| -> String {
            let inside = lines.by_ref().take_while(|(_, line)| line.trim() != end);
            inside.flat_map(|(_, line)| [line, "\n"]).collect()
        };
        match line.trim() {
            "" => {}
            "<!-- setup" => before += &up_to("-->"),
            "<!-- continued -->" => before += samples.last().map_or("", |(_, code)| code),
            fence if fence.starts_with("```") => {
                let code = std::mem::take(&mut before) + &up_to("```");
                if fence.starts_with("```rust") {
                    samples.push((number, code));
                }
            }
            _ => before.clear(),
        }
    }
    samples
}
