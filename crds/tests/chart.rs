use std::fs;
use std::path::Path;

#[test]
fn the_charts_definitions_are_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/hangar/files/crds");
    let definitions = hangar_crds::definitions();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), definitions.len());
    for (name, yaml) in definitions {
        assert!(fs::read_to_string(folder.join(&name)).unwrap() == yaml, "{name} is stale: run `make crds`");
    }
}
