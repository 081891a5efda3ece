//! Names the build by the sources that a replay's result depends on. A commit would not do: an
//! image is built without `.git`, and a checkout may have changes of its own.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let engine = env::var_os("DEP_EBBTIDE_ENGINE_SOURCES").expect("the engine's build.rs sets it");
    let mut sources = vec![PathBuf::from(engine), PathBuf::from("src")];
    // A package has a lock file of its own, and a checkout has the workspace's.
    let locks = ["Cargo.lock", "../../Cargo.lock"].map(PathBuf::from);
    sources.extend(locks.into_iter().find(|lock| lock.exists()));
    let mut hasher = crc32fast::Hasher::new();
    for source in sources {
        println!("cargo::rerun-if-changed={}", source.display());
        add(&source, &mut hasher)?;
    }
    println!("cargo::rustc-env=SOURCE_CHECKSUM={:08x}", hasher.finalize());
    Ok(())
}

fn add(path: &Path, hasher: &mut crc32fast::Hasher) -> io::Result<()> {
    if path.is_dir() {
        let children = path.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut children = children.collect::<io::Result<Vec<_>>>()?;
        children.sort();
        return children.iter().try_for_each(|child| add(child, hasher));
    }
    // An editor's leftovers are no part of the build.
    if path.extension().is_some_and(|extension| extension == "rs" || extension == "lock") {
        hasher.update(&fs::read(path)?);
    }
    Ok(())
}
