//! Targets as data.

use tilegraph::{DType, Error, Graph, Target};

use super::{copy, on_tile};

#[test]
fn every_builtin_target_reads_back_however_it_is_saved() {
    for target in Target::builtin() {
        let text = target.to_toml();
        for saved in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
            assert_eq!(Target::from_toml(&saved).unwrap(), target);
        }
        assert_eq!(target.name().parse::<Target>().unwrap(), target);
    }
}

#[test]
fn a_file_may_start_from_a_builtin_target() {
    let short = Target::from_toml("base = 'bow'\nworkers = 4\nversion = 1").unwrap();
    let whole = Target::bow().to_toml().replace("workers = 6", "workers = 4");
    assert_eq!(short.to_toml().replace(short.name(), "bow"), whole);
    let error = Target::from_toml("version = 1\nbase = 'mk9'").unwrap_err().to_string();
    assert!(error.contains("line 2") && error.contains("mk9") && error.contains("mk2"), "{error}");
}

#[test]
fn the_file_of_a_mk2() {
    insta::assert_snapshot!(Target::mk2().to_toml());
}

#[test]
fn builtin_targets_have_their_published_peaks() {
    let peaks =
        [("mk1", 124.5, 31.1), ("mk2", 250.0, 62.5), ("bow", 350.0, 87.0), ("c600", 280.0, 70.0)];
    for (name, half, float) in peaks {
        let target: Target = name.parse().unwrap();
        for (dtype, published) in [(DType::F16, half), (DType::F32, float)] {
            let macs = target.peak_macs_per_cycle(dtype, dtype) * target.tiles() as f64;
            let teraflops = 2.0 * macs * target.clock_hz() as f64 / 1e12;
            assert!((teraflops / published - 1.0).abs() < 0.01, "{name} {dtype}: {teraflops}");
        }
    }
}

#[test]
fn the_profile_follows_the_file() {
    let text = (Target::mk2().to_toml())
        .replace("exchange_bytes_per_cycle = 4", "exchange_bytes_per_cycle = 16")
        .replace(&format!("exchange_start_cycles = {}", super::START), "exchange_start_cycles = 7")
        .replace("\nsync_cycles = 125", "\nsync_cycles = 1e3")
        .replace("bytes_per_tile = 638976", "bytes_per_tile = 2_048");
    let compile = |len| {
        let mut graph = Graph::new(Target::from_toml(&text).unwrap());
        let (x, y) = (on_tile(&mut graph, 0, [len], "x"), on_tile(&mut graph, 1, [len], "y"));
        graph.compile(copy(&x, &y))
    };
    assert_eq!(compile(400).unwrap().profile().cycles().total(), 1000 + 7 + 1600 / 16);
    assert!(matches!(compile(500), Err(Error::TileOverflow(_))));
}

#[test]
fn mistakes_get_their_key_and_line() {
    let mistakes = [
        ("workers = 6\n", ""),
        ("version = 1\n", ""),
        ("workers = 6", "wrokers = 6"),
        ("workers = 6", "workers = 0"),
        ("workers = 6", "workers = -6"),
        ("workers = 6", "workers = 6.5"),
        ("workers = 6", "workers = \"six\""),
        ("workers = 6", "workers = six"),
        ("workers = 6", "workers = 6\nworkers = 7"),
        ("workers = 6", "[tile]\nworkers = 6"),
        ("clock_hz = 1330000000", "clock_hz = 1330"),
        ("chips = 1", "chips = 100000"),
        ("vector_bytes = 8", "vector_bytes = 12"),
        ("reserved_bytes = 256", "reserved_bytes = 700000"),
        ("name = \"mk2\"", "name = \"\""),
        ("shared_memory = false", "shared_memory = 0"),
        ("version = 1", "colour = 3\nversion = 2"),
    ];
    let errors = mistakes.map(|(from, to)| {
        let text = Target::mk2().to_toml().replace(from, to);
        let error = Target::from_toml(&text).unwrap_err().to_string();
        assert_eq!(Target::from_toml(&text.replace('\n', "\r\n")).unwrap_err().to_string(), error);
        error
    });
    insta::assert_snapshot!(errors.join("\n"));
}

#[test]
fn a_file_is_named_in_its_errors() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.toml");
    assert!(matches!(Target::from_file(&path), Err(Error::UnreadableTarget { .. })));
    std::fs::write(&path, Target::bow().to_toml()).unwrap();
    assert_eq!(Target::from_file(&path).unwrap(), Target::bow());
    std::fs::write(&path, "version = 1\nchips = 0\n").unwrap();
    let error = Target::from_file(&path).unwrap_err().to_string();
    assert!(error.contains("mine.toml, line 2: `chips` is 0"), "{error}");
}
