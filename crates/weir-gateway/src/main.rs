//! A reverse proxy that puts tower-weir between any client and an AI API.

fn main() -> std::process::ExitCode {
    weir_gateway::main()
}
