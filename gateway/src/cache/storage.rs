//! Keeps the bytes of archives, on this replica's disk or in a bucket. Postgres knows what each of them is.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hangar_domain::ids::ArchiveId;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as ObjectPath;
use object_store::prefix::PrefixStore;
use object_store::{
    Certificate, ClientOptions, CredentialProvider, GetResultPayload, ObjectStore, ObjectStoreExt,
    RetryConfig,
};
use tokio_util::io::ReaderStream;

use crate::Config;

const EXTENSION: &str = ".tar.zst";
/// This is the smallest part that S3 accepts. An upload holds about three parts in memory.
const PART_BYTES: usize = 5 * 1024 * 1024;
const READ_BYTES: usize = 256 * 1024;
const BUCKET_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Storage {
    objects: Arc<dyn ObjectStore>,
    /// The name under which Postgres knows this disk or bucket.
    pub place: String,
}

impl Storage {
    /// Returns `None` if the gateway has nowhere to keep caches.
    pub fn open(config: &Config) -> anyhow::Result<Option<Self>> {
        match (&config.cache.cache_bucket, &config.cache.cache_dir) {
            (Some(bucket), _) => {
                Self::in_bucket(config, bucket).context("cannot use the cache's bucket").map(Some)
            }
            (None, Some(folder)) => Self::on_disk(folder)
                .with_context(|| format!("cannot keep caches in {}", folder.display()))
                .map(Some),
            (None, None) => Ok(None),
        }
    }

    /// Each process starts with an empty disk under a new name, so Postgres never lists what a crash has cut short.
    fn on_disk(folder: &Path) -> anyhow::Result<Self> {
        std::fs::create_dir_all(folder)?;
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            // The name of an unfinished upload ends with `#` and a number.
            if entry.file_name().to_string_lossy().split('#').next().and_then(archive_named).is_some() {
                std::fs::remove_file(entry.path())?;
            }
        }
        let objects = Arc::new(LocalFileSystem::new_with_prefix(folder)?);
        Ok(Self { objects, place: format!("disk {}", ArchiveId::random()) })
    }

    fn in_bucket(config: &Config, address: &str) -> anyhow::Result<Self> {
        let address = address.trim().trim_start_matches("s3://").trim_end_matches('/');
        let (bucket, prefix) = address.split_once('/').unwrap_or((address, ""));
        let endpoint = config.cache.cache_endpoint.as_ref().map(|url| url.as_str().trim_end_matches('/'));
        // A large download may take any time, as long as it keeps moving.
        let mut options = ClientOptions::new()
            .with_timeout_disabled()
            .with_read_timeout(BUCKET_TIMEOUT)
            .with_allow_http(true);
        if let Some(path) = &config.ca_file {
            let certificates = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
            options = certificates.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(&config.cache.cache_region)
            .with_credentials(Arc::new(KeyFiles(config.cache.cache_keys_dir.clone())))
            // Not every S3-compatible server has the call that deletes several objects at once.
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() })
            .with_client_options(options);
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        let objects = Arc::new(PrefixStore::new(builder.build()?, prefix));
        Ok(Self { objects, place: format!("bucket {}/{address}", endpoint.unwrap_or_default()) })
    }

    pub async fn read(
        &self,
        id: ArchiveId,
    ) -> object_store::Result<BoxStream<'static, std::io::Result<Bytes>>> {
        Ok(match self.objects.get(&path_of(id)).await?.payload {
            // The library's own stream reads a file 8 KiB at a time, which is several times slower.
            GetResultPayload::File(file, _) => {
                ReaderStream::with_capacity(tokio::fs::File::from_std(file), READ_BYTES).boxed()
            }
            GetResultPayload::Stream(chunks) => chunks.err_into().boxed(),
        })
    }

    pub fn writer(&self, id: ArchiveId) -> BufWriter {
        BufWriter::with_capacity(self.objects.clone(), path_of(id), PART_BYTES).with_max_concurrency(2)
    }

    /// Whatever else is in the bucket is not listed, and so is never deleted.
    pub async fn list(&self) -> object_store::Result<Vec<ArchiveId>> {
        let objects = self.objects.list_with_delimiter(None).await?.objects;
        Ok(objects.iter().filter_map(|object| archive_named(object.location.as_ref())).collect())
    }

    pub async fn delete(&self, id: ArchiveId) -> object_store::Result<()> {
        self.objects.delete(&path_of(id)).await
    }
}

fn path_of(id: ArchiveId) -> ObjectPath {
    format!("{id}{EXTENSION}").into()
}

fn archive_named(name: &str) -> Option<ArchiveId> {
    name.strip_suffix(EXTENSION)?.parse().ok().map(ArchiveId)
}

/// The folder with the bucket's keys. With this provider, the library never asks a cloud's metadata service for keys.
#[derive(Debug)]
struct KeyFiles(PathBuf);

#[async_trait]
impl CredentialProvider for KeyFiles {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let read = async |name: &str| match tokio::fs::read_to_string(self.0.join(name)).await {
            Ok(text) => Ok(text.trim().to_owned()),
            Err(error) => Err(object_store::Error::Generic {
                store: "S3",
                source: format!("cannot read the bucket's {name}: {error}").into(),
            }),
        };
        let (key_id, secret_key) = (read("accessKeyId").await?, read("secretAccessKey").await?);
        Ok(Arc::new(AwsCredential { key_id, secret_key, token: None }))
    }
}
