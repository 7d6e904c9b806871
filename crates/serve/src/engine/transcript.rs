//! A session's transcript, for a host that lists and resumes sessions from their files.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tenon_agent::Environment;
use tenon_host::tool::blocking;
use tenon_store::{LineMaker, Transcript};
use tenon_types::{Code, Event, Fault, Recorder, async_trait, layout, lock};

const VARIABLE: &str = "GOD_CODE_TRANSCRIPT_DIR";

pub struct TranscriptFile {
    session: String,
    /// Without one, a session lasts as long as the process.
    path: Option<PathBuf>,
    line_maker: Mutex<LineMaker>,
}

impl TranscriptFile {
    pub fn new(environment: &Environment, session: &str) -> Self {
        // The host finds the file by this rule, which also keeps it in the folder.
        let name = session.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        let folder = environment.variables.iter().find(|(name, value)| name == VARIABLE && !value.is_empty());
        let path = folder.map(|(_, folder)| environment.current_dir.join(folder).join(name + ".jsonl"));
        Self { session: session.into(), path, line_maker: Mutex::default() }
    }
}

#[async_trait]
impl Recorder for TranscriptFile {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        let Some(path) = self.path.clone() else { return Ok(()) };
        let lines = lock(&self.line_maker).lines_of(events);
        let transcript = Transcript { source: self.session.clone(), title: None, lines };
        let text: String = transcript.records().map(|record| format!("{record}\n")).collect();
        if text.is_empty() {
            return Ok(());
        }
        blocking(move || {
            append(&path, &text).map_err(|error| {
                Fault::new(Code::RECORDING_FAILED, format!("{} cannot be written: {error}", path.display()))
                    .hint(format!("Check the folder that {VARIABLE} names, and its free space."))
            })
        })
        .await?
    }
}

/// All or nothing, since a torn line keeps the host from listing any session.
fn append(path: &Path, text: &str) -> io::Result<()> {
    layout::create_private_folder(path.parent().unwrap_or(path))?;
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    let length = file.metadata()?.len();
    file.write_all(text.as_bytes()).and_then(|()| file.sync_data()).or_else(|error| {
        file.set_len(length)?;
        Err(error)
    })
}
