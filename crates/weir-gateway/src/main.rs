//! A reverse proxy that puts tower-weir between any client and an AI API.

#[global_allocator]
static ALLOCATOR: weir_gateway::Allocator = weir_gateway::Allocator;

fn main() -> std::process::ExitCode {
    weir_gateway::main()
}
