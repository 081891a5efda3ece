//! Tells the journal's build script where this crate's sources are, in a checkout or in a package.

fn main() -> std::io::Result<()> {
    let sources = std::env::current_dir()?.join("src");
    println!("cargo::rerun-if-changed={}", sources.display());
    println!("cargo::metadata=sources={}", sources.display());
    Ok(())
}
