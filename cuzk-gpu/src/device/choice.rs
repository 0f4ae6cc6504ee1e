//! How a device is named.

use std::fmt;
use std::str::FromStr;

use crate::DeviceError;

/// Which device to prove on, written `auto`, `cpu`, `cuda`, `cuda:N`, or as a [`PciAddress`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// Every GPU or, if there is none, the CPU. A GPU that cannot be used is an error.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The GPU with this CUDA ordinal.
    Cuda(u32),
    /// The GPU at this address. CUDA counts GPUs in another order than `nvidia-smi` does, and this
    /// names the same one in both.
    Pci(PciAddress),
}

impl FromStr for DeviceChoice {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self, DeviceError> {
        match text {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            _ => match text.strip_prefix("cuda:") {
                Some(ordinal) => ordinal.parse().ok().map(Self::Cuda),
                None => PciAddress::parse(text).map(Self::Pci),
            },
        }
        .ok_or_else(|| DeviceError::UnknownDevice(text.into()))
    }
}

/// A place on the PCI bus, written as `nvidia-smi` or `lspci` does: `00000000:3B:00.0` or `3b:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress {
    domain: u32,
    bus: u32,
    device: u32,
    function: u32,
}

impl PciAddress {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (slot, function) = text.split_once('.')?;
        let parts = slot.split(':').chain([function]);
        let numbers = parts.map(|part| u32::from_str_radix(part, 16).ok());
        let [domain, bus, device, function] = match numbers.collect::<Option<Vec<_>>>()?[..] {
            [bus, device, function] => [0, bus, device, function],
            ref numbers => numbers.try_into().ok()?,
        };
        Some(Self {
            domain,
            bus,
            device,
            function,
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            domain,
            bus,
            device,
            function,
        } = self;
        write!(f, "{domain:04X}:{bus:02X}:{device:02X}.{function:X}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_each_tool_prints_it() {
        for text in ["00000000:3B:00.0", "0000:3b:00.0", "3b:00.0"] {
            let Ok(DeviceChoice::Pci(address)) = text.parse() else {
                panic!("{text}");
            };
            assert_eq!(address.to_string(), "0000:3B:00.0");
        }
        for text in [
            "3b:00",
            "00.0",
            "0:0:3b:00.0",
            "3g:00.0",
            "cuda:3b:00.0",
            "",
        ] {
            assert!(text.parse::<DeviceChoice>().is_err(), "{text}");
        }
    }
}
