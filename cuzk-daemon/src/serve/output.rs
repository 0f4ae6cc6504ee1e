//! The daemon's two outputs: its log on standard output, and the timeline on standard error.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use tracing_subscriber::EnvFilter;

use crate::settings::Settings;

const WAITING_LINES: usize = 1 << 14;

enum Message {
    Text(Vec<u8>),
    Flush(mpsc::Sender<()>),
}

/// Writes on a thread of its own. A reader that stalls loses lines, and never holds up a proof.
#[derive(Clone)]
pub struct Lines(SyncSender<Message>);

impl Lines {
    pub fn to(mut output: impl Write + Send + 'static) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(WAITING_LINES);
        let write = move |message| match message {
            Message::Text(text) => _ = output.write_all(&text),
            Message::Flush(done) => _ = done.send(()),
        };
        let thread = std::thread::Builder::new().name("cuzk-output".into());
        thread.spawn(move || receiver.into_iter().for_each(write))?;
        Ok(Self(sender))
    }

    pub fn send(&self, text: Vec<u8>) {
        let _ = self.0.try_send(Message::Text(text));
    }

    /// Waits a moment for what has been sent to be written.
    pub fn flush(&self) {
        let (sender, done) = mpsc::channel();
        let _ = self.0.try_send(Message::Flush(sender));
        let _ = done.recv_timeout(Duration::from_secs(1));
    }
}

impl Write for Lines {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.send(text.into());
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_log(settings: &Settings, lines: Lines) {
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().parse_lossy(&settings.log_filter))
        .with_target(false)
        .with_writer(move || lines.clone());
    let _ = match settings.json_logs {
        true => log.json().flatten_event(true).try_init(),
        false => log.try_init(),
    };
}
