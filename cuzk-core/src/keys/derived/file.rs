//! The file of a derived key: its header, its reference, and the sections G and L′.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use cuzk_gpu::{KeyShape, KeySource, Query, Reference};

use super::header::{encode_reference, Header};
use super::section::Section;
use crate::keys::{FileReader, KeyFile, NewFile};
use crate::{DeviceError, Error, KeyProblem};

/// Where the points G, which serve as the query H, and the points L′ are.
fn sections(header: &Header) -> [Section; 2] {
    let g = Section {
        name: "G",
        offset: Header::BYTES + header.reference_values,
        points: header.domain_size as usize,
        header_checksum: header.checksum(),
    };
    let l = Section {
        name: "L'",
        offset: g.end(),
        points: header.columns as usize,
        ..g
    };
    [g, l]
}

/// The length of the file that has this header.
pub(super) fn file_bytes(header: &Header) -> u64 {
    let [_, l] = sections(header);
    l.end()
}

/// Writes a whole derived key. `encode` gives a range of the points of the query H or L.
pub(super) fn write(
    file: &NewFile,
    header: &Header,
    reference: &Reference,
    encode: impl Fn(Query, Range<usize>) -> Result<Vec<u8>, Error> + Sync,
) -> Result<(), Error> {
    file.write_at(0, &header.encode())?;
    file.write_at(Header::BYTES, &encode_reference(reference))?;
    let [g, l] = sections(header);
    g.write(file, |range| encode(Query::H, range))?;
    l.write(file, |range| encode(Query::L, range))
}

/// A derived key, with the stock key that it belongs to and that has its other queries.
pub(crate) struct DerivedKey {
    pub reader: FileReader,
    g: Section,
    l: Section,
    shape: Arc<KeyShape>,
    stock: Arc<KeyFile>,
}

impl DerivedKey {
    /// Checks all but the points, whose checksums are checked whenever they are read. `shape` is the
    /// stock key's.
    pub fn open(path: &Path, stock: Arc<KeyFile>, shape: &KeyShape) -> Result<Self, Error> {
        let reader = FileReader::open(path)?;
        let header = Header::read(&reader, &stock, shape)?;
        reader.check_ends_at(file_bytes(&header))?;
        let values = reader.bytes_at(Header::BYTES, header.reference_values)?;
        if crc32fast::hash(&values) != header.reference_checksum {
            let problem = "its reference does not match its checksum";
            return Err(reader.fault(KeyProblem::Damaged(problem.into())));
        }
        let mut values = values.into_iter().map(u8::cast_signed);
        let reference = Reference::from_fn(shape.circuit(), || values.next().unwrap_or(0));
        let [g, l] = sections(&header);
        Ok(Self {
            reader,
            g,
            l,
            shape: Arc::new(shape.derived(Arc::new(reference))),
            stock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.reader.path
    }

    /// The derived shape, which has the file's reference.
    pub fn shape(&self) -> &Arc<KeyShape> {
        &self.shape
    }

    /// Reads all its points, to compare them with their checksums.
    #[cfg(feature = "filecoin")]
    pub fn check_points(&self, config: &crate::Config) -> Result<(), Error> {
        const POINTS_PER_READ: usize = 1 << 16;
        let task = config.task(
            crate::Progress::CHECKING_DERIVED,
            (self.g.points + self.l.points) as u64,
        );
        let mut bytes = Vec::new();
        for section in [self.g, self.l] {
            for first in (0..section.points).step_by(POINTS_PER_READ) {
                let count = POINTS_PER_READ.min(section.points - first);
                bytes.resize(count * Query::H.point_bytes(), 0);
                section.read(&self.reader, first, &mut bytes)?;
                task.advance(count as u64);
            }
        }
        Ok(())
    }

    /// Names the derived or the stock file in those errors of a device that are that file's.
    pub fn blame(&self, error: DeviceError) -> Error {
        match error {
            DeviceError::BadPoint {
                query: Query::H | Query::L,
                ..
            } => self.reader.fault(KeyProblem::Damaged(error.to_string())),
            DeviceError::Read(error) => {
                (error.downcast()).unwrap_or_else(|error| self.stock.reader.fault(error))
            }
            other => self.stock.blame(other),
        }
    }
}

impl KeySource for DerivedKey {
    fn read(&self, query: Query, first: usize, bytes: &mut [u8]) -> io::Result<()> {
        // The derived file's errors pass through the device whole, for `blame` to take out again.
        match query {
            Query::H => (self.g.read(&self.reader, first, bytes)).map_err(io::Error::other),
            Query::L => (self.l.read(&self.reader, first, bytes)).map_err(io::Error::other),
            _ => self.stock.read(query, first, bytes),
        }
    }
}
