//! The program `weir-gateway`, for trying it from a checkout with any client:
//!
//! ```text
//! cargo run --release --example gateway -- \
//!     --upstream https://api.openai.com --config examples/gateway/gateway.toml
//! ```
//!
//! Then give your SDK the base URL `http://127.0.0.1:8080/v1`.

#[global_allocator]
static ALLOCATOR: weir_gateway::Allocator = weir_gateway::Allocator;

fn main() -> std::process::ExitCode {
    weir_gateway::main()
}
