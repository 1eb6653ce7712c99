use formats::{Array, Bool, DType, Element, Error, bf16, f16};

fn vector<T: Element>(values: &[T]) -> Array {
    Array::from_vec(&[values.len()], values.to_vec()).unwrap()
}

#[test]
fn zeros_are_aligned_for_every_type_and_shape() {
    for &dtype in DType::ALL {
        for (shape, len) in [(&[][..], 1), (&[0], 0), (&[3, 0, 2], 0), (&[5, 13], 65)] {
            let array = Array::zeros(dtype, shape).unwrap();
            assert_eq!(array.to_f64(), vec![0.0; len]);
            assert_eq!(array.as_bytes().len(), len * dtype.size());
            assert_eq!(array.as_bytes().as_ptr().addr() % 64, 0);
        }
    }
}

#[test]
fn integers_convert_exactly_when_they_fit() {
    let range = |dtype: DType| {
        let bits = 8 * dtype.size();
        if dtype.is_signed_integer() {
            -(1i128 << (bits - 1))..1 << (bits - 1)
        } else {
            0..1 << bits
        }
    };
    let scalar = |dtype: DType, value: i128| {
        let mut array = Array::zeros(dtype, &[]).unwrap();
        let start = if cfg!(target_endian = "little") { 0 } else { 16 - dtype.size() };
        array.as_mut_bytes().copy_from_slice(&value.to_ne_bytes()[start..][..dtype.size()]);
        array
    };
    let types = || DType::ALL.iter().copied().filter(|dtype| dtype.is_integer());
    let edges: Vec<i128> =
        types().map(range).flat_map(|r| [r.start - 1, r.start, r.end - 1, r.end]).collect();
    for (from, to) in types().flat_map(|from| types().map(move |to| (from, to))) {
        for &value in edges.iter().filter(|value| range(from).contains(value)) {
            let expected = range(to).contains(&value).then(|| scalar(to, value));
            assert_eq!(scalar(from, value).convert(to).ok(), expected, "{value}: {from} to {to}");
        }
    }
}

#[test]
fn the_first_integer_that_does_not_fit_is_named() {
    let counting = vector(&(0..1000i64).map(|i| 600 - i).collect::<Vec<_>>());
    let error = counting.convert(DType::U32).unwrap_err();
    assert!(matches!(error, Error::OutOfRange { index: 601, value: -1, .. }), "{error}");
    assert_eq!(counting.convert(DType::I16).unwrap().to_f64(), counting.to_f64());
}

#[test]
fn any_nonzero_byte_is_a_true_that_converts_to_one() {
    let mut mask = vector(&[Bool::FALSE, Bool::TRUE, Bool::TRUE]);
    mask.as_mut_bytes()[2] = 7;
    assert_eq!(mask.convert(DType::I64).unwrap(), vector(&[0i64, 1, 1]));
}

/// Between each pair of neighbours, the tie and the two `f64`s beside it.
#[test]
fn floats_round_once_to_nearest_even() {
    type Decode = fn(u16) -> f64;
    let formats: [(DType, Decode, u16); 2] = [
        (DType::F16, |bits| f16::from_bits(bits).to_f64(), f16::MAX.to_bits()),
        (DType::BF16, |bits| bf16::from_bits(bits).to_f64(), bf16::MAX.to_bits()),
    ];
    for (dtype, decode, max) in formats {
        let (mut values, mut expected) = (vec![], vec![]);
        for bits in (0..max).flat_map(|bits| [bits, bits | 0x8000]) {
            let (inner, outer) = (decode(bits), decode(bits + 1));
            let tie = ((inner + outer) / 2.0).to_bits();
            values.extend([tie - 1, tie, tie + 1].map(f64::from_bits));
            expected.extend([inner, if bits % 2 == 0 { inner } else { outer }, outer]);
        }
        assert!(vector(&values).convert(dtype).unwrap().to_f64() == expected, "{dtype}");

        let special = vector(&[1e300, f64::NEG_INFINITY, -1e-300, f64::NAN]).convert(dtype);
        assert_eq!(format!("{:?}", special.unwrap().to_f64()), "[inf, -inf, -0.0, NaN]");
    }
}

#[test]
fn misuse_is_explained() {
    let huge = Array::zeros(DType::F32, &[1 << 30, 1 << 30]).unwrap_err().to_string();
    assert!(huge.contains("f32 [1073741824, 1073741824]") && huge.contains("4.0 EiB"), "{huge}");
    let floats = vector(&[1.5f32]);
    let errors = [
        Array::from_vec(&[2, 3], vec![0u8; 5]).unwrap_err(),
        Array::from_vec(&[1 << 31, 1 << 31, 1 << 31, 0], Vec::<u8>::new()).unwrap_err(),
        floats.clone().reshape(&[2, 1]).unwrap_err(),
        floats.as_slice::<u32>().unwrap_err(),
        floats.convert(DType::I32).unwrap_err(),
        vector(&[1u8]).convert(DType::Bool).unwrap_err(),
        vector(&[0, 256]).convert(DType::U8).unwrap_err(),
    ];
    insta::assert_snapshot!(errors.map(|error| error.to_string()).join("\n"));
}
