//! Helpers for the tests over real sockets.
