//! Where the chunks of a key are kept: on the device, in pinned memory, or only in their file.
//!
//! The file can always serve a chunk, so a key stays usable while it moves, and whatever memory it
//! fails to get.

use std::sync::Arc;

use cuzk_ffi::DeviceSlice;

use super::memory::Allocation;
use crate::device::shared_chunks::PinnedChunk;
use crate::plan::{BaseForm, ByQuery, KeyDimensions, KeyLayout, Location};
use crate::Query;

/// The decoded chunks of a key. A move also holds those that it has taken out or will put in as this.
pub(super) struct KeyStorage {
    /// That of all chunks in memory, and the one that those from the file are given.
    pub form: BaseForm,
    /// How many of each query's first chunks are on the device, and their bases.
    pub resident: ByQuery<Option<(usize, Allocation)>>,
    pub pinned: ByQuery<Vec<Option<Arc<PinnedChunk>>>>,
}

impl KeyStorage {
    /// A key that is only in its file.
    pub fn new(key: &KeyDimensions) -> Self {
        Self {
            form: BaseForm::default(),
            resident: ByQuery::new(|_| None),
            pinned: ByQuery::new(|query| vec![None; key.chunks[query].len()]),
        }
    }

    fn resident_chunks(&self, query: Query) -> usize {
        self.resident[query].as_ref().map_or(0, |&(count, _)| count)
    }

    pub fn locations(&self) -> ByQuery<Vec<Location>> {
        ByQuery::new(|query| {
            let location = |(index, pinned): (usize, &Option<_>)| match pinned {
                _ if index < self.resident_chunks(query) => Location::Device,
                Some(_) => Location::Pinned,
                None => Location::File,
            };
            self.pinned[query]
                .iter()
                .enumerate()
                .map(location)
                .collect()
        })
    }

    /// A query's bases on the device, from its first.
    pub fn resident_bases(&self, query: Query) -> DeviceSlice<'_> {
        let resident = self.resident[query].as_ref();
        resident.map(|(_, bases)| bases.slice()).unwrap_or_default()
    }

    /// Takes out all that is not where it is wanted, or not in the wanted form. A query's resident chunks are one allocation, so
    /// all of them go if their number is to change.
    pub fn take_surplus(&mut self, key: &KeyDimensions, wanted: &KeyLayout) -> Self {
        let mut surplus = Self::new(key);
        for query in Query::PROVING {
            let changes_form = self.form.of(query) != wanted.form.of(query);
            if changes_form || self.resident_chunks(query) != wanted.resident_chunks(query) {
                surplus.resident[query] = self.resident[query].take();
            }
            for (index, &location) in wanted.locations[query].iter().enumerate() {
                if changes_form || location != Location::Pinned {
                    surplus.pinned[query][index] = self.pinned[query][index].take();
                }
            }
        }
        self.form = wanted.form;
        surplus
    }

    /// Puts in chunks that have been read.
    pub fn add(&mut self, mut read: Self) {
        for query in Query::PROVING {
            self.resident[query] = self.resident[query].take().or(read.resident[query].take());
            for (own, new) in self.pinned[query].iter_mut().zip(&mut read.pinned[query]) {
                *own = own.take().or(new.take());
            }
        }
    }
}
