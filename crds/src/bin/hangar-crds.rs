//! `hangar-crds FOLDER` writes the custom resource definitions there.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: hangar-crds FOLDER")?);
    for (name, yaml) in hangar_crds::definitions() {
        std::fs::write(folder.join(name), yaml)?;
    }
    Ok(())
}
