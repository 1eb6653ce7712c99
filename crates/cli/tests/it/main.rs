//! The program, run as a user runs it.

mod arguments;
mod attention;
mod classifier;
mod conv;
mod deployment;
#[cfg(unix)]
mod losing;
mod matmul;
mod models;
mod profile;
#[cfg(unix)]
mod resume;
#[path = "../../../models/tests/it/seeded.rs"]
mod seeded;
mod spmm;
mod text_models;
mod train;
mod tuning;
mod unary;
#[path = "../../../ir/tests/it/onnx/wire.rs"]
mod wire;

use assert_cmd::cargo::cargo_bin_cmd;

/// What one run of the program did.
struct Outcome {
    status: i32,
    out: String,
    err: String,
}

impl Outcome {
    /// The standard output of a run that succeeded.
    #[track_caller]
    fn success(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.out, self.err);
        self.out
    }

    /// The standard error of a run that ended with `status`.
    #[track_caller]
    fn failure(self, status: i32) -> String {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self.err
    }

    #[track_caller]
    fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.success()).unwrap()
    }
}

/// Runs the program in `folder`, with arguments that are split at spaces.
fn tilegraph_in(folder: &std::path::Path, arguments: &str) -> Outcome {
    tilegraph_with(folder, arguments.split_whitespace())
}

fn tilegraph_with(
    folder: &std::path::Path,
    arguments: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>,
) -> Outcome {
    let output = cargo_bin_cmd!("tilegraph").current_dir(folder).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

fn tilegraph(arguments: &str) -> Outcome {
    tilegraph_in(&std::env::temp_dir(), arguments)
}

#[test]
fn bad_usage_exits_with_2() {
    for arguments in
        ["", "nothing", "matmul --m 1", "attention --threads 0", "attention --features x"]
    {
        assert!(!tilegraph(arguments).failure(2).is_empty());
    }
    assert!(tilegraph("attention --data-type quarter").failure(2).contains("choose half"));
}
