//! The `calibrate` program, on small tables of made-up figures.

use std::process::Command;

use serde_json::{Value, json};

const HEADER: &str = "name,kind,target,parameters,cycles,total_memory\n";

fn row(kind: &str, mut parameters: Value, cycles: &str, memory: &str) -> String {
    let common = json!({"ipus": 1, "tiles": 8, "bytes_per_tile": 65536, "data_type": "half"});
    parameters.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    let quoted = parameters.to_string().replace('"', "\"\"");
    format!("small,{kind},IpuModel2,\"{quoted}\",{cycles},{memory}\n")
}

fn matmul(cycles: &str, memory: &str) -> String {
    let parameters = json!({
        "groups": 1, "m": 64, "k": 64, "n": 64, "partials_type": "float",
        "steps": ["P = A * B", "C = beta*C + alpha*P"], "alpha": 2.0, "beta": 1.0,
    });
    row("matmul", parameters, cycles, memory)
}

/// What the program prints, or else its complaint.
fn calibrate(table: &str, flags: &[&str]) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, table).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_calibrate"));
    let output = command.arg(file.path()).args(flags).output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}

fn figures(table: &str, flags: &[&str]) -> Vec<[u64; 2]> {
    let lines = calibrate(table, &[flags, &["--json"]].concat()).unwrap();
    let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.map(|row| ["cycles", "total_memory"].map(|key| row[key].as_u64().unwrap())).collect()
}

#[test]
fn every_kind_is_built_from_its_parameters_alone() {
    let layer = |passes: &[&str]| {
        json!({
            "groups": 2, "batch": 8, "input_size": 40, "output_size": 24,
            "partials_type": "float", "bias": false, "passes": passes,
        })
    };
    let embedding = json!({
        "num_entries": 100, "embedding_size": 16, "num_indices": 20, "index_type": "u32",
        "steps": ["multiSlice", "multiUpdateAdd"], "scale": 1.0,
    });
    let reduce = json!({
        "shape": [4, 100, 8], "reduce_dims": [1], "operation": "SQUARE_ADD",
        "output_type": "float", "scale": 0.5, "update": true,
    });
    let rows = [
        matmul("", ""),
        matmul("5", "7"),
        row("fully_connected", layer(&["INFERENCE_FWD"]), "1", "1"),
        row("fully_connected", layer(&["TRAINING_FWD", "TRAINING_BWD", "TRAINING_WU"]), "1", "1"),
        row("embedding", embedding, "1", "1"),
        row("reduce", reduce, "1", "1"),
    ];
    let table = format!("\u{feff}{HEADER}{}", rows.concat()).replace('\n', "\r\n");
    let (ours, slow) = (figures(&table, &[]), figures(&table, &["--set", "sync_cycles=9000"]));
    assert_eq!((ours.len(), ours[0]), (6, ours[1]));
    assert!(ours[3][0] > 2 * ours[2][0], "{ours:?}");
    assert!(slow[0][0] > ours[0][0], "{slow:?}");
    assert!(calibrate(&table, &[]).unwrap().contains("\nreduce           memory     1"));
}

#[test]
fn each_threshold_can_fail() {
    let [cycles, memory] = figures(&format!("{HEADER}{}", matmul("", "")), &[])[0];
    let passes = |factors: &[(usize, f64, f64)]| {
        let scaled = |figure: u64, factor: f64| ((figure as f64 * factor) as u64).to_string();
        let rows = factors
            .iter()
            .map(|&(rows, c, m)| matmul(&scaled(cycles, c), &scaled(memory, m)).repeat(rows));
        calibrate(&format!("{HEADER}{}", rows.collect::<String>()), &["--check"]).is_ok()
    };
    assert!(passes(&[(9, 1.14, 1.29), (1, 2.0, 9.0)]));
    assert!(!passes(&[(1, 1.16, 1.0)]) && !passes(&[(1, 0.86, 1.0)]));
    assert!(!passes(&[(8, 1.0, 1.0), (1, 1.6, 1.0)]));
    assert!(!passes(&[(1, 1.0, 1.31)]));
}

#[test]
fn a_bad_table_gets_its_line_and_cause() {
    let good = matmul("1", "1");
    for (bad, cause) in [
        (good.replace("matmul", "conv"), "line 3: kind `conv` is not"),
        (good.replace("IpuModel2", "IpuModel9"), "IpuModel9"),
        (good.replace("\"\"m\"\":64,", ""), "line 3: `parameters`: missing field `m`"),
        (good.replace("float", "int8"), "line 3"),
        (matmul("many", "1"), "line 3: `cycles`: invalid digit"),
        ("a,b\n".into(), "line: 3"),
    ] {
        let complaint = calibrate(&format!("{HEADER}{good}{bad}"), &[]).unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
    }
    assert!(calibrate("", &[]).unwrap_err().contains("line 1: there is no column `name`"));
    assert!(calibrate(HEADER, &[]).unwrap_err().contains("it has no rows"));
}

#[test]
fn a_timed_product_is_judged_by_its_rate() {
    let table = |seconds: f64| {
        format!(
            "name,kind,machine,m,k,n,data_type,partials_type,block,density,seconds\nx,dense,Bow,64,64,64,half,,,1,{seconds}\n"
        )
    };
    let row: Value = serde_json::from_str(&calibrate(&table(1.0), &["--json"]).unwrap()).unwrap();
    let ours = row["per_second"].as_f64().unwrap().recip();
    assert!(calibrate(&table(1.05 * ours), &["--check"]).unwrap().contains("5.0%"));
    assert!(calibrate(&table(1.2 * ours), &["--check"]).unwrap_err().contains("20.0%"));
    assert!(calibrate(&table(1.0).replace("Bow", "TPU"), &[]).unwrap_err().contains("`TPU`"));
}
