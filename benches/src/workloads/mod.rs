//! The list of workloads. Each family has a file beside this one.

mod copy;

use crate::Workload;

/// Every workload. One that shares its name with a workload of `peers.py` must compute the same.
#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    Workload::new("limit-copy", copy::prepare),
];
