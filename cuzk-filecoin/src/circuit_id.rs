//! The names of the twenty production circuits.

use std::fmt;
use std::str::FromStr;

/// The four things that a storage provider proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// The proof of replication that ends sealing.
    PoRep,
    /// SnapDeals: the update of an empty sector with data.
    Snap,
    /// One partition of the daily proof of spacetime.
    WindowPoSt,
    /// The proof of spacetime that goes with a block.
    WinningPoSt,
}

impl Kind {
    /// In the order of their numbers on the wire, from 1.
    pub(crate) const ALL: [Self; 4] =
        [Self::PoRep, Self::Snap, Self::WindowPoSt, Self::WinningPoSt];

    fn prefix(self) -> &'static str {
        ["porep", "snap", "wpost", "winning"][self as usize]
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["PoRep", "SnapDeals", "WindowPoSt", "WinningPoSt"][*self as usize])
    }
}

/// Each sector size's name, and the logarithm of its bytes.
pub(crate) const SIZES: [(&str, u32); 5] = [
    ("2k", 11),
    ("8m", 23),
    ("512m", 29),
    ("32g", 35),
    ("64g", 36),
];

/// A kind of proof at one sector size, written like `porep-32g`. Each has a key of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CircuitId {
    pub(crate) kind: Kind,
    /// An index into `SIZES`.
    pub(crate) size: usize,
}

impl CircuitId {
    /// All twenty.
    pub fn all() -> impl Iterator<Item = Self> {
        let sizes = |kind| (0..SIZES.len()).map(move |size| Self { kind, size });
        Kind::ALL.into_iter().flat_map(sizes)
    }

    /// The kind of proof.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// The sector size in bytes.
    pub fn sector_size(self) -> u64 {
        1 << SIZES[self.size].1
    }

    /// The number of 32-byte nodes in a sector.
    pub(crate) fn nodes(self) -> usize {
        (self.sector_size() / 32) as usize
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}-{}", self.kind.prefix(), SIZES[self.size].0))
    }
}

/// A name that is no [`CircuitId`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a circuit; the names are {{porep,snap,wpost,winning}}-{{2k,8m,512m,32g,64g}}"
)]
pub struct UnknownCircuit(String);

impl FromStr for CircuitId {
    type Err = UnknownCircuit;

    fn from_str(name: &str) -> Result<Self, UnknownCircuit> {
        Self::all()
            .find(|circuit| circuit.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| UnknownCircuit(name.into()))
    }
}

/// An upper bound on how many of a witness's `columns` values are wide, that is, neither 0 nor 1.
///
/// PoRep and SnapDeals are almost all SHA-256, whose variables are bits. The PoSt circuits are almost
/// all Poseidon, whose variables are field elements.
pub fn most_wide_values(circuit: CircuitId, columns: usize) -> usize {
    match circuit.kind {
        Kind::PoRep => columns / 48,
        Kind::Snap => columns / 16,
        Kind::WindowPoSt | Kind::WinningPoSt => columns,
    }
}
