//! The folders beside the checkout, for the files that people attach and the files that the agent hands back.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytes::Bytes;
use hangar_domain::attachment::{AgentFile, MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS};
use hangar_domain::ids::DispatchId;
use hangar_domain::scrub::scrub;

use crate::api::Api;
use crate::api::console::Console;
use crate::process::ProcessEnv;

/// The model API takes an image of up to 5 MB in base64. The agent reads a larger one with a tool that shrinks it.
const MAX_IMAGE_BYTES: usize = 3_700_000;
/// This keeps one request well within the model API's limit of 32 MB.
const MAX_IMAGES_BYTES: usize = 12 * 1024 * 1024;
/// How much of the files of earlier requests a new sandbox gets again, newest first.
const MAX_EARLIER_BYTES: u64 = 100 * 1024 * 1024;

pub struct Image {
    pub media_type: String,
    pub content: Bytes,
}

#[derive(Clone)]
pub struct Files {
    api: Api,
    process_env: ProcessEnv,
    pub attachments: PathBuf,
    pub outbox: PathBuf,
}

/// Returns the folder that holds a checkout's two folders.
pub fn folder_beside(checkout: &Path) -> PathBuf {
    let mut name = checkout.as_os_str().to_owned();
    name.push(".files");
    name.into()
}

impl Files {
    pub fn new(api: &Api, process_env: &ProcessEnv) -> Self {
        let folder = folder_beside(&process_env.folder);
        let (attachments, outbox) = (folder.join("attachments"), folder.join("outbox"));
        // If this fails, the agent finds out when it writes there.
        std::fs::create_dir_all(&outbox).ok();
        Self { api: api.clone(), process_env: process_env.clone(), attachments, outbox }
    }

    /// Puts the files in the attachments folder, and returns the new images, oldest first, for the model to see.
    pub async fn fetch(&self, files: &[AgentFile], console: &Console) -> Vec<Image> {
        let (mut images, mut images_bytes, mut earlier_bytes) = (Vec::new(), 0, 0);
        for file in files {
            if !file.is_new {
                earlier_bytes += file.attachment.size;
                if earlier_bytes > MAX_EARLIER_BYTES || self.attachments.join(&file.path).exists() {
                    continue;
                }
            }
            match self.download(file).await {
                Ok(content) if file.is_new && file.attachment.is_image() => {
                    if content.len() <= MAX_IMAGE_BYTES.min(MAX_IMAGES_BYTES - images_bytes) {
                        images_bytes += content.len();
                        images.insert(0, Image { media_type: file.attachment.media_type.clone(), content });
                    }
                }
                Ok(_) => {}
                Err(error) => {
                    console.note(format!("the agent did not get {}: {error:#}", file.attachment.name)).await
                }
            }
        }
        images
    }

    async fn download(&self, file: &AgentFile) -> anyhow::Result<Bytes> {
        let content = self.api.download(file.attachment.id).await?;
        anyhow::ensure!(content.len() as u64 == file.attachment.size, "it has been removed");
        let path = self.attachments.join(Path::new(&file.path).file_name().context("it has no name")?);
        std::fs::create_dir_all(&self.attachments)?;
        // The file is always created anew, so that the write cannot follow a symlink.
        std::fs::remove_file(&path).ok();
        File::create_new(path)?.write_all(&content)?;
        Ok(content)
    }

    /// Posts the outbox's files in the room, and deletes each one that was posted. Returns a notice about any others.
    pub async fn hand_back(&self, dispatch: DispatchId) -> Option<String> {
        let mut paths =
            Vec::from_iter(std::fs::read_dir(&self.outbox).ok()?.flatten().map(|entry| entry.path()));
        paths.sort();
        let (mut posted, mut failures) = (0, Vec::new());
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let outcome = match posted {
                MAX_ATTACHMENTS => Err(anyhow::anyhow!("a turn may hand back at most 10 files")),
                _ => self.post(dispatch, &name, &path).await,
            };
            match outcome {
                Ok(()) => posted += 1,
                Err(error) => failures.push(format!("{name} ({error:#})")),
            }
        }
        (!failures.is_empty()).then(|| {
            format!(
                "these files are still in the agent's outbox, and not in the room: {:.1000}",
                failures.join(", ")
            )
        })
    }

    async fn post(&self, dispatch: DispatchId, name: &str, path: &Path) -> anyhow::Result<()> {
        let content = self.process_env.read_file(path, MAX_ATTACHMENT_BYTES + 1).await;
        let content = content.context("it is not a readable file")?;
        anyhow::ensure!(content.len() <= MAX_ATTACHMENT_BYTES, "it is larger than the limit of 25 MiB");
        // Text is scrubbed like everything else that the agent shows.
        let content =
            String::from_utf8(content).map_or_else(|error| error.into_bytes(), |text| scrub(&text).into());
        self.api.upload(dispatch, name, content.into()).await?;
        Ok(std::fs::remove_file(path)?)
    }
}
