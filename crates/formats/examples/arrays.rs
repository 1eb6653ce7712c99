//! Multiplies a Matrix Market matrix by a NumPy vector, and saves the product in half precision.
//!
//! ```sh
//! cargo run -p tilegraph-formats --example arrays
//! ```

use std::error::Error;
use std::fs;

use formats::{Array, DType, mtx, npy};

const MATRIX: &str = "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n1 1 2\n3 2 0.5\n";

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::temp_dir().join(format!("tilegraph-arrays-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let [a, x, y] = ["a.mtx", "x.npy", "y.npy"].map(|name| folder.join(name));
    formats::write_atomically(&a, |file| file.write_all(MATRIX.as_bytes()))?;
    npy::write(&x, &Array::from_slice(&[3], &[1i64, 2, 3])?)?;

    // Whatever type the file has, `to_f64` gives its numbers.
    let (matrix, vector) = (mtx::read(&a)?, npy::read(&x)?.to_f64());
    let mut product = Array::zeros(DType::F64, &matrix.shape()[..1])?;
    let sums = product.as_mut_slice::<f64>()?;
    for &(row, column, value) in matrix.entries() {
        sums[row as usize] += value * vector[column as usize];
    }
    npy::write(&y, &product.convert(DType::F16)?)?;
    println!("{:?}", npy::read(&y)?);
    Ok(fs::remove_dir_all(folder)?)
}
