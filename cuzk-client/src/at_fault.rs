//! Whose fault a failure is, which tells a caller whether to send its request again.

use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};

/// It is a header and not a field, so that the messages stay exactly Curio's.
const HEADER: &str = "cuzk-at-fault";

/// Why there is no proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtFault {
    /// The request can never succeed, or an operator has cancelled it.
    Request,
    /// The daemon is busy, restarts or cannot be reached. The same request may succeed soon.
    Moment,
    /// A key, the memory, a GPU or a certificate needs mending. The same request may succeed after that.
    Machine,
}

impl AtFault {
    fn name(self) -> &'static str {
        ["request", "moment", "machine"][self as usize]
    }

    /// For a call that has failed. Unless the status says so itself, its code decides.
    #[doc(hidden)]
    pub fn of_status(status: &Status) -> Self {
        Self::read(status.metadata()).unwrap_or(match status.code() {
            Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented => Self::Request,
            Code::PermissionDenied | Code::Unauthenticated => Self::Machine,
            _ => Self::Moment,
        })
    }

    /// What a reply's headers say.
    pub(crate) fn read(headers: &MetadataMap) -> Option<Self> {
        let name = headers.get(HEADER)?;
        let all = [Self::Request, Self::Moment, Self::Machine];
        all.into_iter().find(|at_fault| name == at_fault.name())
    }

    /// Says so in a reply's headers.
    #[doc(hidden)]
    pub fn write(self, headers: &mut MetadataMap) {
        headers.insert(HEADER, MetadataValue::from_static(self.name()));
    }

    /// Says so in a status.
    #[doc(hidden)]
    pub fn mark(self, mut status: Status) -> Status {
        self.write(status.metadata_mut());
        status
    }
}
