//! Decides what follows a failure. Nothing here has any effect.

use std::time::Duration;

use crate::{DeviceError, Error, KeyForm, Priority};

/// How often partitions are tried with one key while none of them is proved.
const MOST_ATTEMPTS: usize = 6;

/// What is known of a piece of work that has failed, apart from the error.
#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    pub priority: Priority,
    /// The key of the attempt.
    pub key_form: KeyForm,
    /// Whether the error is about a derived key's own file.
    pub is_about_derived_file: bool,
    /// Whether a loaded copy that had a part in the attempt has made too many wrong proofs.
    pub has_suspect_copy: bool,
    /// The earlier attempts in a row that a device may have spoilt.
    pub earlier_faults: usize,
    /// What is left of the time for which work waits for memory.
    pub memory_patience: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// Queue again. The work has given way to a more urgent job, or its key has been replaced.
    Requeue,
    /// Wait for other programs or keys to give memory back.
    WaitForMemory,
    /// Test the devices that had a part in the attempt, and try again, elsewhere if possible.
    AnotherDevice {
        /// The first retry starts at once. Later ones wait for the tests, so that they are not spent
        /// on a broken device, unless the job is critical and has no time for that.
        awaits_tests: bool,
        /// A bit may have flipped in the loaded key, so it is read from its file again.
        reloads_key: bool,
    },
    /// Go on with the stock key.
    StockKey {
        /// If not, the derived key is blamed only once the stock key has succeeded, since the device
        /// or the stock key may be at fault.
        is_derived_key_bad: bool,
    },
    Fail,
}

pub(super) fn next_step(error: &Error, situation: Situation) -> Next {
    let is_rejection = matches!(error, Error::Rejected { .. });
    let may_be_device_fault = is_rejection || matches!(error, Error::Device(DeviceError::Cuda(_)));
    match error {
        Error::Device(DeviceError::Preempted) => Next::Requeue,
        Error::MemoryTaken(_) if !situation.memory_patience.is_zero() => Next::WaitForMemory,
        _ if situation.is_about_derived_file => Next::StockKey {
            is_derived_key_bad: true,
        },
        _ if may_be_device_fault && situation.earlier_faults + 1 < MOST_ATTEMPTS => {
            Next::AnotherDevice {
                awaits_tests: situation.earlier_faults > 0
                    && situation.priority != Priority::Critical,
                reloads_key: situation.has_suspect_copy,
            }
        }
        _ if is_rejection && situation.key_form == KeyForm::Derived => Next::StockKey {
            is_derived_key_bad: false,
        },
        _ => Next::Fail,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::KeyProblem;

    const FIRST: Situation = Situation {
        priority: Priority::Normal,
        key_form: KeyForm::Stock,
        is_about_derived_file: false,
        has_suspect_copy: false,
        earlier_faults: 0,
        memory_patience: Duration::from_secs(600),
    };

    fn rejected() -> Error {
        Error::Rejected { key: "key".into() }
    }

    #[test]
    fn wrong_proofs_are_retried_six_times_and_then_with_the_stock_key() {
        for key_form in [KeyForm::Stock, KeyForm::Derived] {
            let after = |earlier_faults| {
                let situation = Situation {
                    key_form,
                    earlier_faults,
                    ..FIRST
                };
                next_step(&rejected(), situation)
            };
            for earlier_faults in 0..5 {
                let (awaits_tests, reloads_key) = (earlier_faults > 0, false);
                assert_eq!(
                    after(earlier_faults),
                    Next::AnotherDevice {
                        awaits_tests,
                        reloads_key
                    }
                );
            }
            let is_derived_key_bad = false;
            let last = [Next::Fail, Next::StockKey { is_derived_key_bad }];
            assert_eq!(after(5), last[usize::from(key_form == KeyForm::Derived)]);
        }
    }

    #[test]
    fn a_critical_job_waits_for_no_test_and_a_suspect_copy_is_reloaded() {
        let situation = Situation {
            priority: Priority::Critical,
            has_suspect_copy: true,
            earlier_faults: 3,
            ..FIRST
        };
        let (awaits_tests, reloads_key) = (false, true);
        assert_eq!(
            next_step(&rejected(), situation),
            Next::AnotherDevice {
                awaits_tests,
                reloads_key
            }
        );
    }

    #[test]
    fn only_what_can_pass_is_waited_for() {
        let shortage = || cuzk_gpu::Budget::new("memory", 0).reserve(1).unwrap_err();
        let impatient = Situation {
            memory_patience: Duration::ZERO,
            ..FIRST
        };
        let derived = Situation {
            is_about_derived_file: true,
            ..FIRST
        };
        let missing = || KeyProblem::Missing.of("key".as_ref());
        let is_derived_key_bad = true;
        for (error, situation, next) in [
            (Error::MemoryTaken(shortage()), FIRST, Next::WaitForMemory),
            (Error::MemoryTaken(shortage()), impatient, Next::Fail),
            (Error::Device(shortage()), FIRST, Next::Fail),
            (DeviceError::Preempted.into(), impatient, Next::Requeue),
            (DeviceError::Cancelled.into(), FIRST, Next::Fail),
            (Error::Unsatisfied { row: 1 }, FIRST, Next::Fail),
            (missing(), FIRST, Next::Fail),
            (missing(), derived, Next::StockKey { is_derived_key_bad }),
        ] {
            assert_eq!(next_step(&error, situation), next, "{error}");
        }
    }
}
