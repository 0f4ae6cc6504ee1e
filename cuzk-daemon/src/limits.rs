//! Options that every program with an engine has.

use bytesize::ByteSize;
use cuzk_core::Config;

/// The memory that an engine may use.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct MemoryLimits {
    /// The most memory to use on each GPU, like 15GiB [default: what is free]
    #[arg(long, global = true, value_name = "SIZE")]
    pub device_memory: Option<ByteSize>,
    /// The budget for requests, witnesses and keys, like 56GiB [default: most of what is available]
    #[arg(long, global = true, value_name = "SIZE")]
    pub host_memory: Option<ByteSize>,
}

impl MemoryLimits {
    /// Sets those that were given.
    pub fn apply(self, mut config: Config) -> Config {
        if let Some(ByteSize(bytes)) = self.device_memory {
            config = config.device_memory(bytes);
        }
        if let Some(ByteSize(bytes)) = self.host_memory {
            config = config.host_memory(bytes);
        }
        config
    }
}
