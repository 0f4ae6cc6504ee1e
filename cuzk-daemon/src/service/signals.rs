//! SIGTERM and SIGINT, which both ask a program to stop.

use tokio::signal::unix::{signal, Signal, SignalKind};

pub struct StopSignals([Signal; 2]);

impl StopSignals {
    /// From this call on, neither signal ends the process by itself.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
