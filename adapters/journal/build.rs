//! Names the build by the sources that a replay's result depends on. A commit would not do: an
//! image is built without `.git`, and a checkout may have changes of its own.

use std::path::Path;
use std::{fs, io};

const SOURCES: [&str; 3] = ["../../engine/src", "src", "../../Cargo.lock"];

fn main() -> io::Result<()> {
    let mut hasher = crc32fast::Hasher::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        add(Path::new(source), &mut hasher)?;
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
