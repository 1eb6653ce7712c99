//! Rewrites a `.npy` file in row-major order, with elements of another type.
//!
//! ```sh
//! cargo run -p tilegraph-formats --example convert -- weights.npy half weights-f16.npy
//! ```

use std::error::Error;
use std::process::ExitCode;

use formats::npy;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [input, dtype, output] = &args[..] else {
        eprintln!("usage: convert INPUT.npy TYPE OUTPUT.npy");
        return ExitCode::from(2);
    };
    match convert(input, dtype, output) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn convert(input: &str, dtype: &str, output: &str) -> Result<(), Box<dyn Error>> {
    let array = npy::read(input)?.convert(dtype.parse()?)?;
    npy::write(output, &array)?;
    eprintln!("wrote {array:?}");
    Ok(())
}
