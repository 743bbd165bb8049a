//! Packs and unpacks a cache's archives. Each is a tar file, compressed with zstd, whose first entry is a JSON note.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tar::{EntryType, Header};

use super::decompress::Decompressed;
use crate::process::open_regular_file;

const NOTE: &str = "note.json";
const MAX_NOTE_BYTES: u64 = 8 * 1024 * 1024;
const BUFFER_BYTES: usize = 256 * 1024;

/// Packs `paths`, which are relative to `base`. A folder must come before what is in it.
pub fn pack(out: impl Write, note: &impl Serialize, base: &Path, paths: &[PathBuf]) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    let (mut archive, note, mut header) =
        (tar::Builder::new(encoder), serde_json::to_vec(note)?, Header::new_gnu());
    header.set_size(note.len() as u64);
    archive.append_data(&mut header, NOTE, &*note)?;
    let mut first_names = HashMap::new();
    for name in paths {
        append(&mut archive, base, name, &mut first_names).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", base.join(name).display()))
        })?;
    }
    archive.into_inner()?.finish()?.flush()
}

/// `first_names` has the name of each file with several hard links, as pnpm and uv make them. Sockets are left out.
fn append<'a>(
    archive: &mut tar::Builder<impl Write>,
    base: &Path,
    name: &'a Path,
    first_names: &mut HashMap<(u64, u64), &'a Path>,
) -> io::Result<()> {
    let (path, mut header) = (base.join(name), Header::new_gnu());
    let found = path.symlink_metadata()?;
    header.set_metadata(&found);
    if found.is_dir() {
        archive.append_data(&mut header, name, io::empty())
    } else if found.is_symlink() {
        archive.append_link(&mut header, name, fs::read_link(path)?)
    } else if let Some(first) = first_names.get(&(found.dev(), found.ino())) {
        header.set_entry_type(EntryType::Link);
        header.set_size(0);
        archive.append_link(&mut header, name, first)
    } else if found.is_file() {
        first_names.extend((found.nlink() > 1).then_some(((found.dev(), found.ino()), name)));
        archive.append_data(&mut header, name, open_regular_file(&path)?)
    } else {
        Ok(())
    }
}

/// Unpacks into `base`, and returns the note. Nothing is overwritten, and nothing is written outside `roots` or through
/// a symbolic link. If the archive is damaged, whatever was unpacked is removed again.
pub fn unpack<N: DeserializeOwned>(input: impl Read + Send, base: &Path, roots: &[PathBuf]) -> io::Result<N> {
    let mut unpacker =
        Unpacker { base, roots, folders: HashSet::new(), created: Vec::new(), buffer: Vec::new() };
    let note = std::thread::scope(|scope| unpacker.unpack(Decompressed::start(scope, input)?));
    if note.is_err() {
        for path in unpacker.created.iter().rev() {
            fs::remove_file(path).or_else(|_| fs::remove_dir(path)).ok();
        }
    }
    note
}

struct Unpacker<'a> {
    base: &'a Path,
    roots: &'a [PathBuf],
    /// The folders that are known to be under a root, with no symbolic link on the way.
    folders: HashSet<PathBuf>,
    created: Vec<PathBuf>,
    buffer: Vec<u8>,
}

impl Unpacker<'_> {
    fn unpack<N: DeserializeOwned>(&mut self, input: impl Read) -> io::Result<N> {
        let mut archive = tar::Archive::new(input);
        let mut entries = archive.entries()?;
        let note = entries.next().ok_or(ErrorKind::UnexpectedEof)??;
        let note = serde_json::from_reader(note.take(MAX_NOTE_BYTES))?;
        for entry in entries {
            match self.create(entry?) {
                // The session's own branch has a file there.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                outcome => outcome?,
            }
        }
        // The checksum is at the very end.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(note)
    }

    fn create(&mut self, mut entry: tar::Entry<'_, impl Read>) -> io::Result<()> {
        let Some(path) = self.allowed_path(&entry.path()?) else { return Ok(()) };
        let (mode, modified) = (entry.header().mode()? & 0o777, Duration::from_secs(entry.header().mtime()?));
        match (entry.header().entry_type(), entry.link_name()?.map(|target| target.into_owned())) {
            // Go makes its modules' folders read-only, and they could then not be filled.
            (EntryType::Directory, _) => DirBuilder::new().mode(mode | 0o700).create(&path)?,
            (EntryType::Symlink, Some(target)) => symlink(target, &path)?,
            (EntryType::Link, Some(target)) => {
                fs::hard_link(self.allowed_path(&target).ok_or(ErrorKind::NotFound)?, &path)?;
            }
            _ => {
                let file = File::options().write(true).create_new(true).mode(mode).open(&path)?;
                self.created.push(path);
                self.fill(&file, &mut entry)?;
                // Build tools and Python's bytecode go by these times.
                return file.set_modified(UNIX_EPOCH.checked_add(modified).unwrap_or(UNIX_EPOCH));
            }
        }
        self.created.push(path);
        Ok(())
    }

    /// Most files take one write, where `io::copy` would make one for every 8 KiB.
    fn fill(&mut self, mut file: &File, content: &mut impl Read) -> io::Result<()> {
        loop {
            self.buffer.clear();
            if content.take(BUFFER_BYTES as u64).read_to_end(&mut self.buffer)? == 0 {
                return Ok(());
            }
            file.write_all(&self.buffer)?;
        }
    }

    fn allowed_path(&mut self, name: &Path) -> Option<PathBuf> {
        let path = self.base.join(name);
        let folder =
            path.parent().filter(|_| name.components().all(|part| matches!(part, Component::Normal(_))))?;
        if !self.folders.contains(folder) {
            if !self.roots.iter().any(|root| root == folder) {
                self.allowed_path(name.parent()?)?;
                folder.symlink_metadata().ok().filter(fs::Metadata::is_dir)?;
            }
            self.folders.insert(folder.into());
        }
        Some(path)
    }
}
