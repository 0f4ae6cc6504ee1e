//! The four priorities.

/// How urgent a job is. Equal priorities are served in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Priority {
    /// Background work.
    Low,
    /// The default, and the highest that PoRep and SnapDeals get.
    #[default]
    Normal,
    /// WindowPoSt's. It has a worker of its own, and gets the device when the running partition ends.
    High,
    /// WinningPoSt's. A small proof of this priority runs beside whatever has the
    /// device, in memory that is kept for it.
    Critical,
}
