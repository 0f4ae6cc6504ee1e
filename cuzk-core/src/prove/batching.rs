//! Lets the groups of different jobs share a pass over a key's L, A and B queries.
//!
//! A group offers each witness that it has computed. A group that starts its own pass fills the batch
//! with offered witnesses, and leaves their sums with their groups. No group waits for another, or
//! fails with it: when its turn comes, it multiplies every witness whose sums have not arrived.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use blstrs::Scalar;
use cuzk_gpu::{JobToken, QueueOrder};
use cuzk_synth::Witness;
use parking_lot::Mutex;

use super::witness::{DeviceSums, PartialProof};
use crate::job::host_memory::GroupPermits;
use crate::keys::ProvingKey;
use crate::{Error, Priority};

/// The groups that share passes, in the order of their jobs.
#[derive(Default)]
pub(crate) struct SharingGroups(Mutex<Vec<(QueueOrder, Weak<GroupWitnesses>)>>);

impl SharingGroups {
    /// Starts a group of this job. The group of a high or critical job stays out of the list, so that
    /// no other job's witness is added to its work.
    pub fn start(
        &self,
        token: &JobToken,
        key: &Arc<ProvingKey>,
        permits: GroupPermits,
        may_share: bool,
    ) -> Arc<GroupWitnesses> {
        let group = Arc::new(GroupWitnesses {
            priority: token.priority(),
            has_worker: Mutex::new(false),
            computed: Mutex::default(),
            key: key.clone(),
            permits: Arc::new(permits),
        });
        if may_share && group.priority <= Priority::Normal {
            let mut groups = self.0.lock();
            groups.retain(|(_, group)| group.strong_count() > 0);
            groups.push((token.queue_order(), Arc::downgrade(&group)));
            groups.sort_by_key(|&(order, _)| order);
        }
        group
    }

    /// The other groups that have this group's key and priority, and so may share a pass with it.
    pub fn peers_of(&self, group: &Arc<GroupWitnesses>) -> Vec<Arc<GroupWitnesses>> {
        let groups = self.0.lock();
        let living = groups.iter().filter_map(|(_, group)| group.upgrade());
        living
            .filter(|other| other.priority == group.priority && Arc::ptr_eq(&other.key, &group.key))
            .filter(|other| !Arc::ptr_eq(other, group))
            .collect()
    }

    /// The witnesses that a group's peers offer, in the order in which their jobs are served.
    pub fn offers_to(&self, group: &Arc<GroupWitnesses>) -> Vec<OfferedWitness> {
        let others = self.peers_of(group);
        others.iter().flat_map(GroupWitnesses::offers).collect()
    }
}

/// The witnesses of a group, from when they are computed until its own pass starts.
pub(crate) struct GroupWitnesses {
    priority: Priority,
    key: Arc<ProvingKey>,
    /// Locked while a witness is computed ahead. A worker waits for that one, so the group never has
    /// more traces than its memory was reserved for.
    has_worker: Mutex<bool>,
    /// The witnesses that have been computed, by the index of their partition.
    computed: Mutex<BTreeMap<usize, ComputedWitness>>,
    /// Another group's pass may hold a witness after this group has ended, and so holds these too.
    pub permits: Arc<GroupPermits>,
}

struct ComputedWitness {
    proof: PartialProof,
    is_offered: bool,
    sums: Option<DeviceSums>,
}

impl GroupWitnesses {
    /// Computes a partition's witness while the group waits for its first worker. Once the group
    /// has had a worker, this computes nothing and returns false.
    pub fn compute_ahead(
        &self,
        compute: impl FnOnce() -> Result<PartialProof, Error>,
    ) -> Result<bool, Error> {
        let has_worker = self.has_worker.lock();
        if !*has_worker {
            self.offer(compute()?);
        }
        Ok(!*has_worker)
    }

    /// Gives a worker the witness of a partition, which it computes unless that has been done.
    pub fn get_or_compute(
        &self,
        partition: usize,
        compute: impl FnOnce() -> Result<PartialProof, Error>,
    ) -> Result<PartialProof, Error> {
        *self.has_worker.lock() = true;
        if let Some(computed) = self.computed.lock().get(&partition) {
            return Ok(computed.proof.clone());
        }
        let proof = compute()?;
        self.offer(proof.clone());
        Ok(proof)
    }

    /// Ends all offers, and returns by partition the sums that have arrived.
    pub fn withdraw(&self) -> BTreeMap<usize, DeviceSums> {
        let computed = std::mem::take(&mut *self.computed.lock());
        let arrived = |(partition, witness): (_, ComputedWitness)| Some((partition, witness.sums?));
        computed.into_iter().filter_map(arrived).collect()
    }

    fn offer(&self, proof: PartialProof) {
        let partition = proof.partition;
        let computed = ComputedWitness {
            proof,
            is_offered: true,
            sums: None,
        };
        self.computed.lock().insert(partition, computed);
    }

    fn offers(self: &Arc<Self>) -> Vec<OfferedWitness> {
        let computed = self.computed.lock();
        let offered = computed.values().filter(|witness| witness.is_offered);
        let offer = |ComputedWitness { proof, .. }: &_| OfferedWitness {
            witness: proof.witness.clone(),
            partition: proof.partition,
            group: self.clone(),
        };
        offered.map(offer).collect()
    }
}

/// A witness of another group.
pub(crate) struct OfferedWitness {
    // Fields drop in order, so the witness is freed before its group's permits are returned.
    pub witness: Arc<Witness<Scalar>>,
    partition: usize,
    group: Arc<GroupWitnesses>,
}

impl OfferedWitness {
    /// Takes it for one pass, unless another pass has taken it or its group has withdrawn it.
    pub fn claim(&self) -> bool {
        let mut computed = self.group.computed.lock();
        let witness = computed.get_mut(&self.partition);
        witness.is_some_and(|witness| std::mem::take(&mut witness.is_offered))
    }

    /// Leaves its sums with its group.
    pub fn deliver(self, sums: DeviceSums) {
        if let Some(witness) = self.group.computed.lock().get_mut(&self.partition) {
            witness.sums = Some(sums);
        }
    }
}
