use kernels::{Bool, DType, Element, ParseDTypeError, with_element};

#[test]
fn each_type_agrees_with_its_rust_type_and_its_name() {
    for &dtype in DType::ALL {
        let rust = with_element!(dtype, T => (T::DTYPE, size_of::<T>()));
        assert_eq!(rust, (dtype, dtype.size()));
        assert_eq!(dtype.to_string().parse(), Ok(dtype));
        assert_eq!(dtype.is_float() || dtype.is_integer(), dtype != DType::Bool);
    }
}

#[test]
fn other_spellings_parse() {
    assert_eq!(" Half ".parse(), Ok(DType::F16));
    assert_eq!("unsigned long long".parse(), Ok(DType::U64));
    assert_eq!("bfloat16".parse(), Ok(DType::BF16));
}

#[test]
fn fp8_needs_its_kind() {
    assert_eq!("quarter".parse(), Ok(DType::F8E4M3Fnuz));
    assert_eq!("fp8".parse::<DType>(), Err(ParseDTypeError::Fp8("fp8".into())));
    assert_eq!("f33".parse::<DType>(), Err(ParseDTypeError::Unknown("f33".into())));
}

#[test]
fn any_byte_but_zero_is_true() {
    assert_eq!(
        bytemuck::cast::<_, [Bool; 3]>([0u8, 1, 200]),
        [Bool::FALSE, Bool::TRUE, Bool::TRUE]
    );
}
