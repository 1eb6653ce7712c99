//! The program behind `tilegraph attention`, which doubles as a tutorial: see [`packed_attention`].

pub mod packed_attention;
