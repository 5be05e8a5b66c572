//! The gateway on real sockets, in front of the simulator: its parts, and the whole program.

mod disk;
mod failed_streams;
mod files;
mod operating;
mod pages;
mod passing;
mod plans;
mod process;
mod python_sdks;
mod reloading;
mod slow_clients;
mod support;
mod tokens;
