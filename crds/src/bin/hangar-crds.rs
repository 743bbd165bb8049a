//! `hangar-crds FOLDER [VALUES PAGES]` writes the CustomResourceDefinitions to FOLDER. Given the chart's values file
//! and a second folder, it also writes the reference pages there.

use std::fs;
use std::path::PathBuf;

use hangar_crds::reference;
use hangar_domain::project_file::ProjectFile;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let folder = paths.next().ok_or("usage: hangar-crds FOLDER [VALUES PAGES]")?;
    for (name, yaml) in hangar_crds::definitions() {
        fs::write(folder.join(name), yaml)?;
    }
    if let Some((values, pages)) = paths.next().zip(paths.next()) {
        fs::write(pages.join("hangar.schema.json"), ProjectFile::json_schema())?;
        fs::write(pages.join("resources.md"), reference::resources())?;
        fs::write(pages.join("values.md"), reference::values(&fs::read_to_string(values)?))?;
    }
    Ok(())
}
