//! Recognizes folders that plainly hold dependencies, caches or build output.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

const ALWAYS_GENERATED: [&str; 14] = [
    "node_modules",
    "bower_components",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".tox",
    ".gradle",
    ".next",
    ".nuxt",
    ".parcel-cache",
    ".turbo",
    ".terraform",
    ".pnpm-store",
];
/// Cargo and other tools mark their caches with the first file, and Python marks a virtual environment with the second.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// People also keep source code in folders with these names, so one counts only if it has very many new files.
const OFTEN_GENERATED: [&str; 8] = ["build", "dist", "out", "target", "obj", "vendor", "coverage", ".cache"];
const VERY_MANY_FILES: usize = 1000;

/// Returns the generated folders among those that hold the `untracked` files. One may be inside another.
pub fn folders(untracked: &[&Path]) -> Vec<PathBuf> {
    let is_named = |path: &Path, names: &[&str]| {
        path.file_name().is_some_and(|name| names.iter().any(|known| name == *known))
    };
    let mut weights = BTreeMap::<&Path, usize>::new();
    for file in untracked {
        for (depth, folder) in
            file.ancestors().skip(1).enumerate().filter(|(_, folder)| folder.file_name().is_some())
        {
            if is_named(folder, &ALWAYS_GENERATED) || (depth == 0 && is_named(file, &MARKERS)) {
                weights.insert(folder, VERY_MANY_FILES);
            } else if is_named(folder, &OFTEN_GENERATED) {
                *weights.entry(folder).or_default() += 1;
            }
        }
    }
    weights.retain(|_, weight| *weight >= VERY_MANY_FILES);
    weights.keys().map(PathBuf::from).collect()
}

pub fn outermost(folders: &[PathBuf]) -> Vec<PathBuf> {
    let all = HashSet::<&Path>::from_iter(folders.iter().map(PathBuf::as_path));
    folders
        .iter()
        .filter(|folder| !folder.ancestors().skip(1).any(|above| all.contains(above)))
        .cloned()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_is_plainly_generated_counts() {
        let many = (0..1000).map(|number| format!("web/dist/{number}.js"));
        let few = [
            "a/node_modules/x/node_modules/y.js",
            "env/pyvenv.cfg",
            "build/make.sh",
            "node_modules",
            "CACHEDIR.TAG",
        ];
        let files: Vec<String> = many.chain(few.map(Into::into)).collect();
        let found = outermost(&folders(&Vec::from_iter(files.iter().map(Path::new))));
        assert_eq!(found, ["a/node_modules", "env", "web/dist"].map(PathBuf::from));
    }
}
