//! Products against f64 loops, and snapshots of plans and errors.

mod errors;
mod plans;
mod products;
mod profiles;
mod quantised;
