use std::fs;
use std::path::Path;

use hangar_domain::project_file::ProjectFile;

#[test]
fn the_charts_definitions_are_current() {
    let folder = Path::new("../charts/hangar/files/crds");
    let definitions = hangar_crds::definitions();
    assert_eq!(fs::read_dir(folder).unwrap().count(), definitions.len());
    for (name, yaml) in definitions {
        assert!(fs::read_to_string(folder.join(&name)).unwrap() == yaml, "{name} is stale: run `make crds`");
    }
}

#[test]
fn the_reference_pages_are_current() {
    let read = |path| fs::read_to_string(Path::new("..").join(path)).unwrap();
    assert!(read("docs/reference/hangar.schema.json") == ProjectFile::json_schema(), "run `make crds`");
    assert!(read("docs/reference/resources.md") == hangar_crds::reference::resources(), "run `make crds`");
    assert!(
        read("docs/reference/values.md")
            == hangar_crds::reference::values(&read("charts/hangar/values.yaml")),
        "run `make crds`"
    );
}
