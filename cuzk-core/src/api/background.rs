//! Runs the engine's futures for callers that block.

use std::future::Future;
use std::sync::mpsc::{channel, Receiver};
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

use crate::Error;

/// A future that runs on a runtime of the library's own. Waiting for it asks nothing of the caller's
/// thread, which may belong to another runtime or to none.
pub(super) struct Background<T>(Receiver<Result<T, Error>>);

impl<T: Send + 'static> Background<T> {
    pub fn start(
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<Self, Error> {
        static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name("cuzk").build()
        });
        let runtime = RUNTIME.as_ref();
        let runtime = runtime.map_err(|e| Error::Aborted(format!("cannot start a thread: {e}")))?;
        let (sender, receiver) = channel();
        runtime.spawn(async move { sender.send(work.await).is_ok() });
        Ok(Self(receiver))
    }

    pub fn wait(self) -> Result<T, Error> {
        let outcome = self.0.recv();
        outcome.map_err(|_| Error::Aborted("the engine panicked".into()))?
    }
}
