//! Helpers for the tests of the layers.
