//! Gives the sandbox's user a name in an image that has none for it. Programs such as `initdb` and `ssh` refuse to run
//! otherwise. An init container writes these files, and the sandbox mounts them over the image's own.

use std::path::Path;

use rustix::process::{getgid, getuid};

pub fn write(folder: &Path, home: &Path) -> std::io::Result<()> {
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    for (file, id, other_fields) in
        [("passwd", user, format!("{group}::{}:/bin/bash", home.display())), ("group", group, String::new())]
    {
        let from_image = std::fs::read(Path::new("/etc").join(file)).unwrap_or_default();
        std::fs::write(
            folder.join(file),
            with_entry(&String::from_utf8_lossy(&from_image), id, &other_fields),
        )?;
    }
    Ok(())
}

/// Adds a line for `id`, unless there is one. In both files a line starts with `NAME:PASSWORD:ID:`.
fn with_entry(file: &str, id: u32, other_fields: &str) -> String {
    let has = |field: usize, value: &str| file.lines().any(|line| line.split(':').nth(field) == Some(value));
    let name = if has(0, "agent") { "hangar-agent" } else { "agent" };
    let entry = (!has(2, &id.to_string())).then(|| format!("{name}:x:{id}:{other_fields}"));
    file.lines().chain(entry.as_deref()).map(|line| format!("{line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::with_entry;

    #[test]
    fn the_images_own_entries_stay_and_a_missing_one_is_added() {
        assert_eq!(with_entry("node:x:1000:", 1000, ""), "node:x:1000:\n");
        assert_eq!(with_entry("root:x:0:", 1000, ""), "root:x:0:\nagent:x:1000:\n");
        assert_eq!(with_entry("agent:x:1000:\n", 7, ""), "agent:x:1000:\nhangar-agent:x:7:\n");
    }
}
