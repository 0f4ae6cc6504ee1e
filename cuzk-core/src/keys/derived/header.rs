//! The header of a derived key's file, in format version 1. Numbers are little-endian.
//!
//! | Bytes | Content |
//! |-|-|
//! | 16 | `cuzk derived key` |
//! | 4 | The format's version |
//! | 8, 8, 8 | The number of the reference's values, of the points G, and of the points L′ |
//! | 32, 32 | The digests of the circuit and of the stock key |
//! | 4 | The CRC-32 of the reference |
//! | 4 | The CRC-32 of the header's other bytes |

use cuzk_gpu::{KeyShape, Reference};

use super::digests::{self, Digest, DIGEST_BYTES};
use crate::keys::{FileReader, KeyFile};
use crate::{Error, KeyProblem};

const MAGIC: &[u8; 16] = b"cuzk derived key";
const VERSION: u32 = 1;

/// Everything that a derived key's points depend on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub reference_values: u64,
    pub domain_size: u64,
    pub columns: u64,
    circuit: Digest,
    stock_key: Digest,
    pub reference_checksum: u32,
}

/// The reference as a file holds it.
pub(super) fn encode_reference(reference: &Reference) -> Vec<u8> {
    reference.values().map(i8::cast_unsigned).collect()
}

impl Header {
    pub const BYTES: u64 = (MAGIC.len() + 4 + 3 * 8 + 2 * DIGEST_BYTES + 2 * 4) as u64;

    /// The header of the key that is derived from `stock` with this reference.
    pub fn new(stock: &KeyFile, shape: &KeyShape, reference: &Reference) -> Result<Self, Error> {
        Self::expected(stock, shape, crc32fast::hash(&encode_reference(reference)))
    }

    fn expected(stock: &KeyFile, shape: &KeyShape, reference_checksum: u32) -> Result<Self, Error> {
        let circuit = shape.circuit();
        let block_rows = circuit.blocks().iter().map(|block| block.rows() as u64);
        Ok(Self {
            reference_values: 2 * block_rows.sum::<u64>(),
            domain_size: circuit.domain_size() as u64,
            columns: circuit.columns() as u64,
            circuit: digests::of_circuit(circuit),
            stock_key: digests::of_stock_key(stock, shape)?,
            reference_checksum,
        })
    }

    /// Reads a file's header, and checks that it belongs to this stock key and its circuit. The
    /// counts in the result are therefore the circuit's, whatever the file holds.
    pub fn read(reader: &FileReader, stock: &KeyFile, shape: &KeyShape) -> Result<Self, Error> {
        let start = reader.bytes_at(0, reader.length.min(Self::BYTES))?;
        if !start.starts_with(MAGIC) {
            return Err(reader.fault(KeyProblem::NotDerived));
        }
        // Another version may have another header, so nothing else can be checked before this.
        let found = u32::from_le_bytes(field(&mut &reader.bytes_at(MAGIC.len() as u64, 4)?[..]));
        if found != VERSION {
            let supported = VERSION;
            return Err(reader.fault(KeyProblem::Version { found, supported }));
        }
        let damaged = |what: &str| reader.fault(KeyProblem::Damaged(what.into()));
        let bytes = reader.bytes_at(0, Self::BYTES)?;
        let header = Self::decode(&bytes[MAGIC.len() + 4..]);
        if header.encode() != bytes {
            return Err(damaged("its header does not match its checksum"));
        }
        let expected = Self::expected(stock, shape, header.reference_checksum)?;
        if header.circuit != expected.circuit {
            Err(reader.fault(KeyProblem::StaleCircuit))
        } else if header.stock_key != expected.stock_key {
            let stock = stock.path().into();
            Err(reader.fault(KeyProblem::OtherStockKey { stock }))
        } else if header != expected {
            Err(damaged("its counts are not those of its circuit"))
        } else {
            Ok(header)
        }
    }

    /// From the bytes that follow the version.
    fn decode(mut bytes: &[u8]) -> Self {
        Self {
            reference_values: u64::from_le_bytes(field(&mut bytes)),
            domain_size: u64::from_le_bytes(field(&mut bytes)),
            columns: u64::from_le_bytes(field(&mut bytes)),
            circuit: field(&mut bytes),
            stock_key: field(&mut bytes),
            reference_checksum: u32::from_le_bytes(field(&mut bytes)),
        }
    }

    fn without_checksum(&self) -> Vec<u8> {
        let fields: [&[u8]; 8] = [
            MAGIC,
            &VERSION.to_le_bytes(),
            &self.reference_values.to_le_bytes(),
            &self.domain_size.to_le_bytes(),
            &self.columns.to_le_bytes(),
            &self.circuit,
            &self.stock_key,
            &self.reference_checksum.to_le_bytes(),
        ];
        fields.concat()
    }

    pub fn checksum(&self) -> u32 {
        crc32fast::hash(&self.without_checksum())
    }

    pub fn encode(&self) -> Vec<u8> {
        [
            self.without_checksum(),
            self.checksum().to_le_bytes().into(),
        ]
        .concat()
    }
}

/// Takes the next field off `bytes`, which must hold it.
fn field<const BYTES: usize>(bytes: &mut &[u8]) -> [u8; BYTES] {
    let (field, rest) = bytes.split_at(BYTES);
    *bytes = rest;
    std::array::from_fn(|index| field[index])
}
