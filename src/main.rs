fn main() -> std::process::ExitCode {
    herdgate::main()
}
