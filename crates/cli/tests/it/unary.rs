use std::fs;

use formats::{Array, npy};
use ops_elementwise::UnaryOp;
use tilegraph::{DType, f16};

use crate::{tilegraph, tilegraph_in};

/// Shapes with irregular mappings, on the host and on tile machines.
const LAYOUTS: [&str; 4] = [
    "--shape {3,5,7} --map 0:{} 3:{1} 1:{1,2} 5:{2,4,6} --target mk2",
    "--shape {2,131} --tiles 7 --map 6:{1,0} 2:{0,130}",
    "--shape {4,3} --map 0:{0} 3:{1} 0:{2} 9:{3} 1:{3,1} --device-type IpuModel2",
    "--shape 333 --tiles 5 --target mk1",
];

/// Runs an operation in place and not, on the next layouts. It must be refused in place if and only
/// if it changes the type.
fn sweep(operation: &str, dtype: DType, result: DType, turn: &mut usize) {
    for in_place in [false, true] {
        *turn += 1;
        let layout = LAYOUTS[(*turn + *turn / 4) % LAYOUTS.len()];
        let outcome = tilegraph(&format!(
            "unary --operation {operation} --data-type {dtype} --in-place={in_place} {layout} \
             --random-seed {} --threads 1",
            *turn % 7
        ));
        if in_place && result != dtype {
            assert!(outcome.failure(1).contains("cannot hold"), "{operation} of {dtype}");
        } else {
            assert!(outcome.success().contains("\nok: "), "{operation} of {dtype}");
        }
    }
}

fn name_of(op: UnaryOp) -> &'static str {
    op.poplar_name().filter(|_| op != UnaryOp::GeluTanh).unwrap_or(op.name())
}

#[test]
fn every_function_matches_on_every_type() {
    let mut turn = 0;
    for (&op, &dtype) in UnaryOp::ALL.iter().flat_map(|op| DType::ALL.iter().map(move |t| (op, t)))
    {
        if let Ok(result) = op.result_type(dtype) {
            sweep(name_of(op), dtype, result, &mut turn);
        }
    }
}

#[test]
fn every_cast_matches() {
    let mut turn = 0;
    for (&from, &to) in
        DType::ALL.iter().flat_map(|from| DType::ALL.iter().map(move |to| (from, to)))
    {
        sweep(&format!("cast<{to}>"), from, to, &mut turn);
    }
}

#[test]
fn poplibs_command_lines_mean_the_same() {
    for (arguments, meaning) in [
        ("--ope=relu --data=half --shape={30000} --tiles=1 --in-place", "relu of `x` f16[30000]"),
        ("--operation cast<int> --shape {2,3} --map 0:{0} 3:{1}", "host (4 tiles)"),
        ("--operation uint --data-type short --shape 5 --tiles 0", "cast<u32> of `x` i16[5]"),
        ("--operation abs --shape {} --tiles 0 --device-type Sim21", "c600 (1 tile"),
        ("--operation gelu --shape {0,4} --popnn-non-linearity --device-type cpu", "gelu_erf of"),
        ("--operation Exponent --shape 9 --enable-optimisations false --in-place 1", "exp of"),
        ("--operation sinh --shape 9 --report", "sinh of"),
        ("--operation square --data-type int --shape 3 --random-seed 0 --print", "[100, 121, 144]"),
    ] {
        let text = tilegraph(&format!("unary {arguments}")).success();
        assert!(text.contains(meaning), "{arguments}: {text}");
    }
    assert!(!tilegraph("unary --ope tanh --shape 9 --ignore-data").success().contains("ok"));
    assert_eq!(tilegraph("unary --ope tanh --shape 9 --json").json()["mismatches"], 0);
}

#[test]
fn options_files_are_read_however_they_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    let text = "--operation=floor --data-type float\n\n--shape {2, 3}\t--map 0:{}\n 4:{1}\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes().to_vec(), windows.clone().into_bytes(), utf16] {
        fs::write(folder.path().join("options"), bytes).unwrap();
        for (arguments, operation) in [
            ("@options", "floor"),
            ("--operation ceil --options-file options", "ceil"),
            ("--opt=options --ope ceil", "ceil"),
        ] {
            let text = tilegraph_in(folder.path(), &format!("unary {arguments}")).success();
            assert!(text.contains(&format!("{operation} of `x` f32[2, 3]")), "{text}");
            assert!(text.contains("(5 tiles)"), "{text}");
        }
    }
}

#[test]
fn files_give_the_input_and_take_the_result() {
    let folder = tempfile::tempdir().unwrap();
    let input = Array::from_vec(&[2, 2], vec![-2.5f32, f32::NAN, 1e20, 7.9]).unwrap();
    npy::write(folder.path().join("x.npy"), &input).unwrap();
    let run = |options: &str| {
        tilegraph_in(folder.path(), &format!("unary --input x.npy --output y.npy {options}"))
            .success();
        npy::read(folder.path().join("y.npy")).unwrap()
    };
    assert_eq!(run("--operation int").as_slice::<i32>().unwrap(), [-2, 0, i32::MAX, 7]);
    let negated = run("--operation negate --in-place");
    assert_eq!((negated.shape(), negated.to_f64()[0]), (&[2, 2][..], 2.5));
}

#[test]
fn the_check_holds_outside_the_usual_ranges() {
    let folder = tempfile::tempdir().unwrap();
    let halves = (0..=u16::MAX).step_by(16).map(f16::from_bits).collect();
    let floats = (0..4096u32).map(|i| f32::from_bits(i << 20)).collect();
    let doubles = (0..4096u64).map(|i| f64::from_bits((i << 52) + (i % 3))).collect();
    let arrays = [
        Array::from_vec(&[4096], halves),
        Array::from_vec(&[4096], floats),
        Array::from_vec(&[4096], doubles),
    ];
    for array in arrays {
        npy::write(folder.path().join("x.npy"), &array.unwrap()).unwrap();
        for &op in UnaryOp::ALL.iter().filter(|op| op.result_type(DType::F32).is_ok()) {
            tilegraph_in(folder.path(), &format!("unary --input x.npy --ope {}", name_of(op)))
                .success();
        }
    }
}

#[test]
fn types_of_few_bits_are_cast_and_computed_on() {
    let operations = ["quarter", "cast<f8e5m2>", "cast<i4>", "cast<u4>"].map(|it| (it, "float"));
    let others = [("half", "quarter"), ("tanh", "quarter"), ("square", "f8e4m3"), ("float", "i4")];
    for (operation, dtype) in operations.into_iter().chain(others) {
        let command =
            format!("unary --operation {operation} --data-type {dtype} --shape 300 --json");
        assert_eq!(tilegraph(&command).json()["mismatches"], 0, "{command}");
    }
}

#[test]
fn bad_options_are_explained() {
    let folder = tempfile::tempdir().unwrap();
    npy::write(folder.path().join("x.npy"), &Array::zeros(DType::F32, &[2]).unwrap()).unwrap();
    fs::write(folder.path().join("nested"), "@nested").unwrap();
    let cases = [
        (2, "--operation exp --shape 4"),
        (2, "--operation nothing --shape 4"),
        (2, "--operation cast<fp8> --shape 4"),
        (2, "--operation tanh --shape {2,-3}"),
        (2, "--operation tanh --shape 4 --map c"),
        (2, "--operation tanh --shape 4 --device-type gpu"),
        (1, "--operation popcount --shape 4"),
        (1, "--operation is_nan --shape 4 --in-place"),
        (1, "--operation tanh --shape {2,3} --map 0:{0}"),
        (1, "--operation tanh --shape {2,3} --map 0:{2}"),
        (1, "--operation tanh --shape {2,3} --tiles 2 --map 2:{}"),
        (1, "--operation tanh --shape {9999999999,9999999999}"),
        (1, "--operation tanh --input x.npy --data-type half"),
        (1, "@nested"),
    ];
    let messages = cases.map(|(status, arguments)| {
        let error = tilegraph_in(folder.path(), &format!("unary {arguments}")).failure(status);
        format!("{arguments}\n    {}", error.lines().next().unwrap())
    });
    insta::assert_snapshot!(messages.join("\n"));
    assert!(
        tilegraph_in(folder.path(), "unary @missing").failure(1).contains("options in missing")
    );
}
