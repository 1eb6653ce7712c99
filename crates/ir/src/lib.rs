//! Operator graphs.
