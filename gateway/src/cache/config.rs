//! The flags for the setup cache.

use std::path::PathBuf;

use url::Url;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "The setup cache")]
pub struct CacheConfig {
    /// The directory in which this replica keeps caches. With neither this nor a bucket, nothing is cached.
    #[arg(long, env = "HANGAR_CACHE_DIR")]
    pub cache_dir: Option<PathBuf>,
    /// An S3 bucket in which all replicas keep caches, optionally followed by a slash and a prefix.
    #[arg(long, env = "HANGAR_CACHE_BUCKET")]
    pub cache_bucket: Option<String>,
    /// The URL of an S3-compatible server. The default is Amazon's.
    #[arg(long, env = "HANGAR_CACHE_ENDPOINT")]
    pub cache_endpoint: Option<Url>,
    /// The bucket's region.
    #[arg(long, env = "HANGAR_CACHE_REGION", default_value = "us-east-1")]
    pub cache_region: String,
    /// The directory with the bucket's files accessKeyId and secretAccessKey. They are read on each use.
    #[arg(long, env = "HANGAR_CACHE_KEYS_DIR", default_value = "/etc/hangar/cache")]
    pub cache_keys_dir: PathBuf,
    /// For how many hours a cache is used.
    #[arg(long, env = "HANGAR_CACHE_MAX_AGE_HOURS", default_value_t = 168)]
    pub cache_max_age_hours: u32,
    /// The most MiB that a clone, or what one `setup` wrote, may take when compressed.
    #[arg(long, env = "HANGAR_CACHE_MAX_ARCHIVE_MIB", default_value_t = 2048)]
    pub cache_max_archive_mib: u32,
    /// The most MiB that all caches may take together. The least recently used ones go first.
    #[arg(long, env = "HANGAR_CACHE_MAX_TOTAL_MIB", default_value_t = 8192)]
    pub cache_max_total_mib: u32,
}
