//! Failures of the CUDA runtime and of the launchers.

/// What a [`CudaError`] means for the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CudaErrorKind {
    /// Device memory or pinned memory ran out. The device goes on working.
    OutOfMemory,
    /// A kernel or the device failed. Every later call fails too, until the process ends.
    Poisoned,
    /// An operation was given wrong sizes or arguments. The device goes on working.
    WrongCall,
    /// There is no such device, no driver that is new enough, or no code for the device.
    Unavailable,
    /// The driver's library does not fit its kernel module, as after an upgrade without a reboot.
    DriverMismatch,
}

/// A failure reported by the CUDA runtime or by a launcher.
#[derive(Clone, Debug, thiserror::Error)]
#[error("CUDA failed while {message}")]
pub struct CudaError {
    kind: CudaErrorKind,
    message: String,
}

impl CudaError {
    /// What the failure means for the device.
    pub fn kind(&self) -> CudaErrorKind {
        self.kind
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn wrong_call(message: String) -> Self {
        let kind = CudaErrorKind::WrongCall;
        Self { kind, message }
    }
}

/// This must run on the thread that caught the exception, before its next call of the bridge.
#[cfg(feature = "cuda")]
impl From<cxx::Exception> for CudaError {
    fn from(exception: cxx::Exception) -> Self {
        use crate::bridge::ffi;

        let kind = match ffi::take_error_kind() {
            ffi::CudaErrorKind::OutOfMemory => CudaErrorKind::OutOfMemory,
            ffi::CudaErrorKind::Poisoned => CudaErrorKind::Poisoned,
            ffi::CudaErrorKind::Unavailable => CudaErrorKind::Unavailable,
            ffi::CudaErrorKind::DriverMismatch => CudaErrorKind::DriverMismatch,
            _ => CudaErrorKind::WrongCall,
        };
        let message = exception.what().into();
        Self { kind, message }
    }
}
